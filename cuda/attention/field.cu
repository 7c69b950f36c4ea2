#include "cuda/attention/field.cuh"

#include "cuda/attention/float_scores.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/timing.cuh"

namespace {

struct StoredScores {
    const Field &field;
    const float *scores;
    const uint32_t *protect;

    DEVICE bool is_forced(int key) const {
        const Decode &decode = field.decode;
        return key < decode.first + decode.sink || key >= decode.end - decode.recent ||
               (protect && protect[key / 32] >> key % 32 & 1);
    }

    template <class Visit> DEVICE void visit_place(int place, uint32_t score, uint32_t lowest, Visit visit) const {
        const int first_key = field.key_at(Team::number(), place);
        const int end = first_key < 0 ? 0 : min(first_key + field.place_keys, field.decode.end);
#pragma unroll 1
        for (int key = max(first_key, field.decode.first); key < end; key++)
            if (const uint32_t own = is_forced(key) ? UINT32_MAX : score; own >= lowest) visit(own, key);
    }

    // A thread first notes which of a batch of its places matter, so that lanes take their few such places together.
    template <class Visit> DEVICE void for_each(uint32_t lowest, Visit visit) const {
        constexpr int BATCH = 16;
        const Decode &decode = field.decode;
        const int stride = Team::peers() * TEAM_THREADS,
                  free_first = CEIL_DIV(decode.first + decode.sink, field.place_keys);
        const int free_end = protect || field.candidates ? 0 : (decode.end - decode.recent) / field.place_keys;
        // Neighbouring places score alike, so they go to different peers, a warp's worth at a time.
        for (int first = field.first + 32 * (warp_id() * Team::peers() + Team::peer()) + lane_id(); first < field.end;
             first += BATCH * stride) {
            uint32_t wanted = 0;
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const int place = first + i * stride;
                const bool passes = ordered_bits(__ldg(scores + min(place, field.end - 1))) >= lowest;
                wanted |= uint32_t((place < field.end) & (passes | (place < free_first) | (place >= free_end))) << i;
            }
            for (; wanted != 0; wanted &= wanted - 1) {
                const int place = first + (__ffs(int(wanted)) - 1) * stride;
                visit_place(place, ordered_bits(__ldg(scores + place)), lowest, visit);
            }
        }
    }
};

__global__ __launch_bounds__(TEAM_THREADS, 1) void select_best(const __grid_constant__ Field field, const float *scores,
                                                               const __grid_constant__ Mail mail) {
    __shared__ SelectShared shared;
    Team team(mail);
    team.prefetch();
    shared.clear();
    const Decode &decode = field.decode;
    const int need = min(decode.budget, decode.end - decode.first);
    const size_t list = Team::number(), sequence = sequence_of_list(field.cache, decode, Team::number());
    const uint32_t *protect = decode.protect ? decode.protect + sequence * CEIL_DIV(field.cache.capacity, 32) : nullptr;
    scores += list * field.pitch;
    const int places = field.end - field.first;
    const ScoreRange range =
        range_of_sample(scores + field.first, places, fminf(float(need) / float(places * field.place_keys), 1));
    const StoredScores stored = {field, scores, protect};
    FloatCandidates source(stored, range.lowest);
    TeamSelect selection(team, shared, decode.indices + list * decode.budget, need);
    selection.find_cut(source, range.window());
    selection.list(source);
    selection.settle_all_ties();
    selection.pad(decode.budget);
    team.leave();
}

} // namespace

Status select_field(Cuda &cuda, const Field &field, const float *scores, Error *error) {
    Mail mail = {};
    Grid grid = {};
    TRY(form_teams(cuda, decode_lists(&field.cache, field.decode.rule), sizeof(float) * (field.end - field.first), 0,
                   mail, grid, error));
    if ((field.decode.end - field.decode.first) / mail.peers >= MOST_PEER_KEYS)
        return FAIL(error, STATUS_BAD_INPUT, "the CUDA back end selects from at most %d keys at this number of heads",
                    MOST_PEER_KEYS * mail.peers);
    grid.shared_bytes = FLOAT_LIST_BYTES;
    TRY(launch(cuda, error, grid, select_best, field, scores, mail));
    return mark_stage(cuda, "select", error);
}
