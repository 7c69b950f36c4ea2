// A team samples its list's scores for a threshold, lists the keys that pass it, and agrees on the exact cut
// (team_select.cuh). Where the shape allows it, the same kernel then attends to the winners.
#include "cuda/attention/scored_select.cuh"

#include "cuda/attention/attend_winners.cuh"
#include "cuda/attention/float_scores.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/timing.cuh"

namespace {

struct SelectJob : ScoredJob {
    const float *scores;
    Teams teams;
    int attend_warps; // 0 to select only
};

struct StoredScores {
    const Places &places;
    const Team &team;
    const Request &request;
    int list;
    int free_first, free_end; // keys outside these are sink or recent
    const float *scores;
    const uint32_t *protect;

    DEVICE bool is_forced(int key) const {
        return key < free_first || key >= free_end || (protect && protect[key / 32] >> key % 32 & 1);
    }

    // A forced key comes before all others, even one that scores NaN.
    template <class Visit> DEVICE void visit_place(int place, uint32_t score, uint32_t lowest, Visit visit) const {
        const int first_key = places.key_at(list, place);
        const int end = first_key < 0 ? 0 : min(first_key + places.job.place_keys, request.end);
#pragma unroll 1
        for (int key = max(first_key, request.first); key < end; key++)
            if (const uint32_t own = is_forced(key) ? UINT32_MAX : min(score, UINT32_MAX - 1); own >= lowest)
                visit(own, key);
    }

    // A thread first notes which of a batch of its places matter, so that lanes take their few such places together.
    template <class Visit> DEVICE void for_each(uint32_t lowest, Visit visit) const {
        constexpr int BATCH = 16;
        const int stride = team.peers * TEAM_THREADS, place_keys = places.job.place_keys;
        const int unforced_first = CEIL_DIV(free_first, place_keys);
        const int unforced_end = protect || places.job.candidates ? 0 : free_end / place_keys;
        // Neighbouring places score alike, so they go to different peers, a warp's worth at a time.
        for (int first = places.first + 32 * (warp_id() * team.peers + team.peer) + lane_id(); first < places.end;
             first += BATCH * stride) {
            uint32_t wanted = 0;
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const int place = first + i * stride;
                const bool passes = ordered_bits(__ldg(scores + min(place, places.end - 1))) >= lowest;
                wanted |= uint32_t((place < places.end) & (passes | (place < unforced_first) | (place >= unforced_end)))
                          << i;
            }
            for (; wanted != 0; wanted &= wanted - 1) {
                const int place = first + (__ffs(int(wanted)) - 1) * stride;
                visit_place(place, ordered_bits(__ldg(scores + place)), lowest, visit);
            }
        }
    }
};

DEVICE void select_in_team(const SelectJob &job, Team &team) {
    extern __shared__ __align__(16) char tiles[];
    __shared__ SelectShared shared;
    __shared__ FusedAttention::Shared attend_shared;
    const KvCache &cache = job.cache;
    const Decode &decode = job.decode;
    const List list(cache, decode, team.request, team.member);
    const Heads heads = {team.request, list.kv_head, list.first_head, heads_of_list(cache, decode)};
    const StoredRequest stored_request(cache, decode, team.request);
    const int slot = slot_of(decode, team.request);
    Budget budget = stored_budget(decode, slot);
    if (job.attend_warps > 0) attend_shared.request_inputs(cache, decode, heads, slot);
    team.open_outbox(job.attend_warps > 0 ? FusedAttention::outputs(heads.count) : 0, true);
    shared.clear();
    const Request request(cache, decode, stored_request);
    const Places places(job, request);
    const int count = places.end - places.first;
    if (!team.takes_part(count)) return await_copies<0>();

    budget = clamp_budget(decode, budget);
    const int need = min(budget.keys, request.visible());
    if (job.has_open_page)
        budget.recent =
            min(max(budget.recent, request.end - (places.end - 1) * job.place_keys), budget.keys - budget.sink);
    const size_t sequence = size_t(slot) * cache.kv_heads + list.kv_head;
    const StoredScores stored = {.places = places,
                                 .team = team,
                                 .request = request,
                                 .list = list.number,
                                 .free_first = request.first + budget.sink,
                                 .free_end = request.end - budget.recent,
                                 .scores = job.scores + size_t(list.number) * job.pitch,
                                 .protect = decode.protect ? decode.protect + sequence * CEIL_DIV(cache.capacity, 32)
                                                           : nullptr};
    const CutRange range =
        range_of_sample(stored.scores + places.first, count, fminf(float(need) / float(count * job.place_keys), 1));
    await_copies<0>();
    FloatCandidates source(stored, range, {request.first, request.end});
    TeamSelect selection(team, shared, decode.indices + size_t(list.number) * decode.budget, need);
    selection.find_cut(source);
    selection.list(source);
    selection.pad(decode.budget);
    selection.settle_all_ties();
    if (job.attend_warps == 0) return;

    FusedAttention attention(cache, request, heads, attend_shared, tiles);
    const int used_warps = WinnerTiles(attention, selection, job.attend_warps).attend_to_all();
    attention.merge_warps(used_warps);
    attention.merge_peers(team, used_warps, decode, selection.has_failed() ? NAN : 0);
}

__global__ __launch_bounds__(TEAM_THREADS, 1) void select_best(const __grid_constant__ SelectJob job) {
    Team team(job.teams, [&](int number) { return Request(job.cache, job.decode, number).visible(); });
    if (team.request >= 0)
        select_in_team(job, team);
    else
        team.open_outbox(0, false);
    team.count_launch();
}

} // namespace

Status select_scored(Cuda &cuda, const ScoredJob &given, const float *scores, Error *error) {
    constexpr int STATIC_BYTES = sizeof(SelectShared) + sizeof(FusedAttention::Shared) + 1024;
    const KvCache &cache = given.cache;
    const Decode &decode = given.decode;
    SelectJob job = {given, scores};
    job.attend_warps = fused_attend_warps(cache, decode, cuda.shared_limit - STATIC_BYTES);
    TeamDemand demand = {};
    demand.requests = cache_requests(&cache);
    demand.teams_of_request = lists_of_request(cache, decode);
    demand.most_keys = job.most_places();
    // A team that attends too is long if its rows make it so.
    const size_t row_bytes = job.attend_warps > 0 ? cache_key_bytes(&cache) + cache_value_bytes(&cache) : 0;
    demand.bytes_of_key = std::max(sizeof(float), row_bytes * decode.budget / demand.most_keys);
    TRY(with_available_sms(cuda, [&] {
        LaunchGrid grid = {};
        TRY(form_teams(cuda, demand, job.teams, grid, error));
        if (job.teams.outboxes &&
            int64_t(most_keys_of_peer(job.teams, demand.most_keys)) * job.place_keys >= MOST_PEER_KEYS)
            return FAIL(error, STATUS_BAD_INPUT, "the CUDA back end cannot select from %d keys at this number of heads",
                        most_visible(cache, decode));
        grid.shared_bytes = std::max(FLOAT_LIST_BYTES, job.attend_warps * FusedAttention::TILE_BYTES);
        return launch(cuda, error, grid, select_best, job);
    }));
    TRY(mark_stage(cuda, job.attend_warps > 0 ? "select+attend" : "select", error));
    return decode.output && job.attend_warps == 0 ? cuda_attend_listed(&cuda, &cache, &decode, nullptr, error)
                                                  : STATUS_OK;
}
