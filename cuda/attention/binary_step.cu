// A whole BinaryPC decode step in one kernel: project, sample a threshold, scan, agree on the exact cut, then gather
// and attend. Each peer attends to the winners that it scanned itself, so no list of keys crosses between blocks.
#include "cuda/attention/binary_sample.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/timing.cuh"

namespace {

using Attention = TeamAttend<128>;

enum { PROJECT, SAMPLE, SCAN, AGREE, LIST, ATTEND, COMBINE };
const char *const STAGE_NAMES[] = {"project", "sample", "scan", "agree", "list", "attend", "combine", nullptr};

// Places in the sample, from its best key down.
struct SampleMarks {
    int candidate; // the last winner is almost surely above this one
    int sure;      // and almost surely below this one
    int likely;    // keys above this one are worth fetching early
};

struct StepJob {
    KvCache cache;
    BinaryIndex index;
    Decode decode;
    Mail mail;
    SampleMarks marks;
    int table_bytes;
    int lane_room;    // entries in a lane's list, less the four spare ones
    int attend_warps; // 0 to select only
    InnerTotals *totals;
};

struct StepShared {
    SelectShared select;
    AttendShared attend;
    int sample_histogram[BINS];
    uint32_t largest_projection;
    int magnitudes[TILE_HEADS];
};

// Dynamic shared memory: the scorer's table, the rings and the lists. The projection borrows the lists before the scan,
// and attention takes over rings and lists after it.
struct StepMemory {
    uint4 *table;
    Ring *rings;
    int *lists;

    DEVICE StepMemory(char *memory, const StepJob &job)
        : table(reinterpret_cast<uint4 *>(memory)), rings(reinterpret_cast<Ring *>(memory + job.table_bytes)),
          lists(reinterpret_cast<int *>(rings + TEAM_WARPS)) {}
};

DEVICE ScanInput scan_input(const StepJob &job, int stream) {
    const Decode &decode = job.decode;
    const Codes codes(job.index);
    const int first_tile = decode.first / CODE_TILE + uniform(warp_id()) * Team::peers() + Team::peer();
    return {reinterpret_cast<const uint4 *>(&codes.at(stream, 0, 0)),
            decode.protect ? decode.protect + size_t(stream) * CEIL_DIV(job.cache.capacity, 32) : nullptr,
            codes.words,
            decode.first,
            decode.end,
            decode.first + decode.sink,
            decode.end - decode.recent,
            first_tile,
            CEIL_DIV(CEIL_DIV(decode.end, CODE_TILE) - first_tile, ScanInput::tile_stride())};
}

// Builds the scorer's table and returns a bound on the magnitude of a score. Ends with a barrier.
template <class Scorer>
DEVICE int prepare_scorer(const Weights &weights, ScorerShape shape, uint4 *table, StepShared &shared) {
    Scorer::build(weights, shape, table);
    if (const int head = TEAM_WARPS - 1 - warp_id(); head < TILE_HEADS) {
        int magnitude = 0;
        for (int bit = lane_id(); bit < weights.bits; bit += 32) magnitude += abs(weights.at(head, bit));
        magnitude = __reduce_add_sync(ALL_LANES, magnitude);
        if (lane_id() == 0) shared.magnitudes[head] = magnitude;
    }
    __syncthreads();
    const int magnitude = lane_id() < TILE_HEADS ? shared.magnitudes[lane_id()] : 0;
    return shape.sums ? __reduce_add_sync(ALL_LANES, magnitude) : __reduce_max_sync(ALL_LANES, magnitude);
}

// DRAM would idle while the peers agree, so rows that will probably win are fetched into L2 meanwhile.
template <class Scorer> struct Prefetching : Candidates<Scorer> {
    const StepJob &job;
    int stream, likely;

    DEVICE void meanwhile() const {
        if (job.attend_warps == 0 || job.marks.likely == 0) return;
        const int row_bytes = 2 * job.cache.dim;
        this->for_each_above(likely, [&](int key) {
            const size_t offset = (size_t(stream) * job.cache.capacity + key) * row_bytes;
            prefetch_bytes(static_cast<const char *>(job.cache.k) + offset, row_bytes);
            prefetch_bytes(static_cast<const char *>(job.cache.v) + offset, row_bytes);
        });
    }
};

// The first window runs from the candidate mark to the sure one, with as few scores to a bin as will do.
DEVICE Window first_window(int lowest, int sure, int bound) {
    return {uint64_t(lowest + bound) << INDEX_BITS, INDEX_BITS + 32 - __clz(max(sure - lowest, 0) / (BINS - 1))};
}

// Ties are fetched before they are settled and the losers masked, which hides their exchange behind the gather.
DEVICE void attend_winners(const StepJob &job, Team &team, const TeamSelect &selection, StepShared &shared, char *tiles,
                           InnerClock &clock) {
    const int heads = heads_of_list(job.cache, job.decode), warp = uniform(warp_id());
    Attention attention(job.cache, job.decode.q, Team::number() * heads, heads, tiles);
    const int sure_tiles = uniform(CEIL_DIV(shared.select.winner_count, TILE_ROWS));
    const int tile_count = sure_tiles + uniform(CEIL_DIV(shared.select.tie_count, TILE_ROWS));
    static_assert(TIE_BATCH == TILE_ROWS, "a tile of ties is settled at once");
#pragma unroll 1
    for (int tile = warp; tile < tile_count && warp < job.attend_warps; tile += job.attend_warps) {
        const bool tied = tile >= sure_tiles;
        const int first = (tied ? tile - sure_tiles : tile) * TILE_ROWS, place = first + lane_id() % TILE_ROWS;
        const int key = tied ? selection.tie(place) : selection.winner(place);
        attention.request(key);
        const bool wins = tied ? selection.settle_ties(first) : key >= 0;
        attention.add(wins ? 0 : -INFINITY);
    }
    const int used_warps = min(tile_count, job.attend_warps);
    attention.merge_warps(shared.attend, used_warps);
    clock.end_stage(ATTEND);
    attention.merge_peers(team, shared.attend, used_warps, job.decode);
    clock.end_stage(COMBINE);
}

template <class Scorer> __global__ __launch_bounds__(TEAM_THREADS, 1) void step(const __grid_constant__ StepJob job) {
    extern __shared__ __align__(16) char dynamic_memory[];
    __shared__ StepShared shared;
    InnerClock clock(job.totals);
    const StepMemory memory(dynamic_memory, job);
    const Decode &decode = job.decode;
    const int list = Team::number(), stream = stream_of_list(job.cache, decode, list),
              heads = heads_of_list(job.cache, decode);

    Projector projector(job.index, stream, job.cache.type, decode.q, list * heads, heads);
    const ScanInput input = scan_input(job, stream);
    const Sample sample(input);
    Team team(job.mail);
    team.prefetch();
    shared.select.clear();
    if (threadIdx.x < BINS) shared.sample_histogram[threadIdx.x] = 0;
    if (threadIdx.x == 0) shared.largest_projection = 0;
    __syncthreads(); // keeps those small loads ahead of the code stream, which then runs during the projection
    CodeStream<Scorer::FIXED_WORDS> codes(input, memory.rings[warp_id()], 0, input.tiles);

    const ScorerShape shape = {input.words, heads, decode.rule == GROUP_SUM};
    const Weights weights = projector.project(job.cache.type, decode.q, list * heads, heads,
                                              reinterpret_cast<float *>(memory.lists), shared.largest_projection);
    const int bound = prepare_scorer<Scorer>(weights, shape, memory.table, shared);
    const Scorer scorer(memory.table, shape);
    clock.end_stage(PROJECT);

    int sample_scores[4];
    scorer.score(sample_scores, [&](int word) { return sample.word(word); });
    const SampleRanks ranks(sample_scores, bound, shared.sample_histogram);
    const int lowest = ranks.score_at(job.marks.candidate), sure = ranks.score_at(job.marks.sure);
    int *warp_lists = memory.lists + warp_id() * 32 * (job.lane_room + 4);
    Prefetching<Scorer> candidates = {
        {input, scorer, memory.rings[warp_id()], warp_lists, job.lane_room, bound, lowest},
        job,
        stream,
        ranks.score_at(job.marks.likely)};
    clock.end_stage(SAMPLE);

    candidates.scan(codes);
    if (job.totals) __syncthreads();
    clock.end_stage(SCAN);

    TeamSelect selection(team, shared.select, decode.indices + size_t(list) * decode.budget,
                         min(decode.budget, decode.end - decode.first));
    selection.find_cut(candidates, first_window(lowest, sure, bound));
    clock.end_stage(AGREE);
    selection.list(candidates);
    selection.pad(decode.budget);
    clock.end_stage(LIST);

    if (job.attend_warps > 0)
        attend_winners(job, team, selection, shared, reinterpret_cast<char *>(memory.rings), clock);
    else
        selection.settle_all_ties();
    team.leave();
}

// Neighbouring keys score alike, so the sample counts as one draw for each thread, not four.
SampleMarks sample_marks(const KvCache &cache, const Decode &decode) {
    constexpr double DEVIATIONS = 4, PREFETCH_BYTES = 12 << 20;
    const double visible = decode.end - decode.first, share = std::min(decode.budget / visible, 1.0);
    const double expected = share * TEAM_THREADS, margin = DEVIATIONS * std::sqrt(expected * (1 - share));
    const double affordable = PREFETCH_BYTES / (4.0 * cache.dim * decode_lists(&cache, decode.rule) * visible);
    return {int(4 * (expected + margin + 2)), int(std::max(4 * (expected - margin / 2), 1.0)),
            int(SAMPLE_KEYS * std::min(0.8 * share, affordable))};
}

// Divides up shared memory. False if the shape does not fit the kernel on this card.
template <class Scorer> bool plan_memory(const Cuda &cuda, StepJob &job, Grid &grid) {
    const int heads = heads_of_list(job.cache, job.decode);
    const int tiles = CEIL_DIV(job.decode.end, CODE_TILE) - job.decode.first / CODE_TILE;
    job.table_bytes = Scorer::table_bytes(heads, Codes(job.index).words);
    const int free_bytes = cuda.shared_limit - ROUND_UP(int(sizeof(StepShared)), 128) - job.table_bytes;
    const int list_bytes = free_bytes - TEAM_WARPS * int(sizeof(Ring));
    job.lane_room = list_bytes / (TEAM_THREADS * int(sizeof(int))) - 4;
    const bool attends = job.decode.output && fits_tensor_cores(job.cache, 128);
    job.attend_warps = attends ? std::min(TEAM_WARPS, free_bytes / Attention::TILE_BYTES) : 0;
    grid.shared_bytes = job.table_bytes + free_bytes;
    return heads <= TILE_HEADS && job.cache.dim % 4 == 0 && job.lane_room >= 4 &&
           Projector::scratch_bytes(heads, job.cache.dim) <= list_bytes &&
           tiles <= MOST_WARP_TILES * TEAM_WARPS * job.mail.peers;
}

template <class Scorer> Status run_step(Cuda &cuda, StepJob job, Error *error) {
    const KvCache &cache = job.cache;
    const Decode &decode = job.decode;
    Grid grid = {};
    TRY(form_teams(cuda, decode_lists(&cache, decode.rule), decode.end - decode.first,
                   std::min(heads_of_list(cache, decode), TILE_HEADS) * cache.dim, job.mail, grid, error));
    if (plan_memory<Scorer>(cuda, job, grid)) {
        job.marks = sample_marks(cache, decode);
        job.totals = inner_stages(cuda, STAGE_NAMES);
        TRY(launch(cuda, error, grid, step<Scorer>, job));
        TRY(mark_stage(cuda, nullptr, error));
        if (job.attend_warps > 0) return STATUS_OK;
    } else {
        TRY(binary_select_plainly(cuda, cache, job.index, decode, error));
    }
    return decode.output ? cuda_attend_listed(&cuda, &cache, &decode, nullptr, error) : STATUS_OK;
}

} // namespace

Status cuda_binary_step(Backend *backend, const KvCache *cache, const BinaryIndex *index, const Decode *decode,
                        ScanKernel scan, Error *error) {
    Cuda &cuda = cuda_of(backend);
    const StepJob job = {*cache, *index, *decode};
    if (scan == SCAN_POPCOUNT) return run_step<PopcountScorer>(cuda, job, error);
    if (Codes(*index).words == 2 && heads_of_list(*cache, *decode) <= 4 && decode->rule != GROUP_SUM)
        return run_step<SparseScorer<2>>(cuda, job, error);
    return run_step<SparseScorer<0>>(cuda, job, error);
}
