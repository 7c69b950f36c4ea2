// The host's side of a fused step: whether a shape fits the kernel, and how the launch is laid out.
#include "cuda/attention/fused_step.cuh"

namespace {

// More than this many keys would keep a helper busy for longer than a launch of their own takes.
constexpr int MOST_HELPER_KEYS = 8;

// Fills in what does not depend on the teams. False if the shape does not fit the kernel on this card.
bool plan_step(const Cuda &cuda, StepJob &job, SharedDemand more, size_t &shared_bytes) {
    constexpr float PREFETCH_BYTES = 11 << 20;
    const KvCache &cache = job.cache;
    const Codes codes(job.index);
    job.shape = {codes.words, heads_of_list(cache, job.decode), job.decode.rule == GROUP_SUM};
    job.sequence_codes = size_t(codes.tiles) * codes.words * 32;

    const size_t declared_bytes = sizeof(StepShared) + TEAM_WARPS * sizeof(SampleThresholds) + more.static_bytes;
    const int static_bytes = ROUND_UP(int(declared_bytes) + 64, 128);
    const int each_warp = (cuda.shared_limit - static_bytes) / TEAM_WARPS / 16 * 16;
    job.format.bound = 127 * job.index.bits * (job.shape.sums ? job.shape.heads : 1);
    job.format.place_bits = __builtin_clz(job.format.bound + 1) - 1;
    job.format.place_values = 1 << job.format.place_bits;
    const bool keeps_lists = more.keeps_lists && each_warp >= FusedAttention::TILE_BYTES + int(RING_BYTES);
    job.memory.ring_pitch = keeps_lists ? FusedAttention::TILE_BYTES : RING_BYTES;
    job.memory.list_pitch = each_warp - job.memory.ring_pitch;
    job.format.capacity = unsigned(job.memory.list_pitch / sizeof(int) - CODE_TILE);
    shared_bytes = size_t(TEAM_WARPS) * each_warp;
    job.attend_warps = fused_attend_warps(cache, job.decode, shared_bytes);
    const size_t row_bytes = cache_key_bytes(&cache) + cache_value_bytes(&cache);
    if (job.attend_warps > 0)
        job.prefetched_rows = PREFETCH_BYTES / float(row_bytes * decode_lists(&cache, job.decode.rule));
    return job.format.capacity >= CODE_TILE && job.shape.heads <= TILE_HEADS && cache.type != DTYPE_F32 &&
           cache.dim % 4 == 0;
}

TeamDemand demand_of(const StepJob &job, size_t shared_bytes) {
    const KvCache &cache = job.cache;
    TeamDemand demand = {};
    demand.requests = cache_requests(&cache);
    demand.teams_of_request = lists_of_request(cache, job.decode);
    demand.most_keys = most_visible(cache, job.decode);
    demand.bytes_of_key = sizeof(uint32_t) * job.shape.words;
    const int key_bytes = with_shared_gram<MOST_WORDS>(
        job.shape.words, [&](auto words) { return NewKeys<SharedGram<words()>>::bytes_of_key(cache.dim); });
    const int helper_keys = std::min(MOST_HELPER_KEYS, int(shared_bytes) / key_bytes);
    if (job.decode.new_keys == 1 && helper_keys > 0) demand.helpers_at_least = CEIL_DIV(cache.sequences, helper_keys);
    return demand;
}

// Whether an entry of a warp's list can name any of the warp's keys, and a count fits its word.
bool fits_entries(const StepJob &job, int most_keys) {
    const int warp_keys = (CEIL_DIV(most_keys_of_peer(job.teams, most_keys), TEAM_WARPS * CODE_TILE) + 1) * CODE_TILE;
    return warp_keys <= std::min(job.format.place_values, MOST_PEER_KEYS / TEAM_WARPS);
}

} // namespace

Status plan_fused_step(Cuda &cuda, StepJob &job, SharedDemand more, LaunchGrid &grid, bool &is_fused, Error *error) {
    size_t shared_bytes = 0;
    is_fused = plan_step(cuda, job, more, shared_bytes);
    if (!is_fused) return STATUS_OK;
    const TeamDemand demand = demand_of(job, shared_bytes);
    TRY(form_teams(cuda, demand, job.teams, grid, error));
    grid.shared_bytes = shared_bytes;
    is_fused = fits_entries(job, demand.most_keys);
    return STATUS_OK;
}

Status see_to_new_keys(Cuda &cuda, StepJob &job, bool is_fused, Error *error) {
    if (is_fused && job.teams.helpers > 0)
        job.helper_keys = CEIL_DIV(job.cache.sequences, job.teams.helpers);
    else if (job.decode.new_keys > 0)
        TRY(encode_new_keys(cuda, job.cache, job.index, job.decode, error));
    return STATUS_OK;
}

InnerTotals *fused_stages(Cuda &cuda) {
    static const char *const NAMES[] = {"project", "sample", "scan",    "agree", "list",
                                        "tail",    "attend", "combine", nullptr};
    return inner_stages(cuda, NAMES);
}
