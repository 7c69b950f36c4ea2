// A whole BinaryPC decode step in one kernel: project, sample a threshold, scan, agree on the exact cut, then gather
// and attend. Each peer attends to the winners that it scanned itself, so no list of keys crosses between blocks.
//
// An instruction that all warps run costs 2 ns, and a short step is 10 us: so the host works out all that it can.
#include "cuda/attention/binary_scan.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/timing.cuh"

namespace {

using Attention = TeamAttend<128>;

enum { PROJECT, SAMPLE, SCAN, AGREE, LIST, ATTEND, COMBINE };
const char *const STAGE_NAMES[] = {"project", "sample", "scan", "agree", "list", "attend", "combine", nullptr};

struct StepJob {
    KvCache cache;
    BinaryIndex index;
    Decode decode;
    Mail mail;
    ScorerShape shape;
    EntryFormat format;
    SampleMarks marks;
    size_t sequence_codes;              // 16-byte units
    unsigned whole_turns, longer_warps; // the team's first `longer_warps` warps take one turn more
    int attend_warps;                   // 0 to select only
    InnerTotals *totals;
};

// Dynamic shared memory holds each warp's ring and list, and after the scan its tile of rows.
struct StepShared {
    SelectShared select;
    Attention::Shared attend;
    Weights weights;

    // The popcount scan is over before there are any ties, so its table borrows their room.
    DEVICE PlaneTable &planes() {
        static_assert(sizeof(PlaneTable) <= sizeof select.ties, "the table must fit");
        return reinterpret_cast<PlaneTable &>(select.ties);
    }
};

extern __shared__ __align__(16) char warp_memory[];
__shared__ StepShared shared;

DEVICE char *own_ring(const StepJob &job) {
    return warp_memory + warp_id() * (RING_BYTES + sizeof(int) * (job.format.room + CODE_TILE));
}

DEVICE int *own_list(const StepJob &job) {
    return reinterpret_cast<int *>(own_ring(job) + RING_BYTES);
}

DEVICE ScanInput scan_input(const StepJob &job, unsigned sequence) {
    const Decode &decode = job.decode;
    const unsigned first = decode.first, warp = uniform(warp_id()) * Team::peers() + Team::peer();
    return {static_cast<const uint4 *>(job.index.codes) + sequence * job.sequence_codes,
            decode.protect ? decode.protect + size_t(sequence) * CEIL_DIV(unsigned(job.cache.capacity), 32) : nullptr,
            unsigned(job.shape.words),
            first,
            unsigned(decode.end),
            decode.first + decode.sink,
            decode.end - decode.recent,
            first / CODE_TILE + warp,
            job.whole_turns + (warp < job.longer_warps)};
}

struct ScanAgain {
    const StepJob &job;
    const ScanInput &input;

    DEVICE unsigned operator()(unsigned first, unsigned end, int threshold) const {
        __syncwarp();
        Scan<SparseScorer<0>> scan(input, own_ring(job), first, end);
        scan.codes.fill_ring();
        return scan.run(SparseScorer<0>(shared.weights, shared.planes(), job.shape), job.format, threshold,
                        own_list(job));
    }
};

// DRAM would idle while the peers agree, so rows that will probably win are fetched into L2 meanwhile.
DEVICE void prefetch_rows(const KvCache &cache, unsigned sequence, const Candidates<ScanAgain> &candidates,
                          int likely) {
    constexpr unsigned LINE_BYTES = 128;
    const unsigned row_bytes = 2 * cache.dim, last_line = (row_bytes - 1) / LINE_BYTES * LINE_BYTES;
    candidates.visit_list([&](uint32_t score, int key) {
        if (int(score) < likely + candidates.format.bound) return;
        const size_t offset = (size_t(sequence) * cache.capacity + key) * row_bytes;
        const char *k = static_cast<const char *>(cache.k) + offset, *v = static_cast<const char *>(cache.v) + offset;
        prefetch_line(k), prefetch_line(k + last_line), prefetch_line(v), prefetch_line(v + last_line);
    });
}

DEVICE SampleMarks mean_of_warps(SampleMarks marks) {
    const auto mean = [](int score) { return int(__reduce_add_sync(ALL_LANES, score)) >> 5; };
    return {mean(marks.candidate), mean(marks.likely), mean(marks.sure)};
}

// The first window has as few scores to a bin as will do.
DEVICE Window first_window(SampleMarks scores, int bound) {
    const unsigned spread = window_top(scores.candidate, scores.sure) - scores.candidate;
    return {uint64_t(scores.candidate + bound) << INDEX_BITS, INDEX_BITS + 32 - __clz(int(spread / BINS))};
}

// Ties are fetched before they are settled and the losers masked, which hides their exchange behind the gather. They
// come first, because they take longest.
DEVICE void attend_winners(const StepJob &job, Team &team, const TeamSelect &selection, unsigned sequence,
                           InnerClock &clock) {
    Attention attention(job.cache, shared.attend, sequence, warp_memory);
    const int tie_tiles = uniform(CEIL_DIV(unsigned(shared.select.tie_count), TILE_ROWS));
    const int tile_count = tie_tiles + uniform(CEIL_DIV(unsigned(shared.select.winner_count), TILE_ROWS));
    const int used_warps = min(tile_count, job.attend_warps), warp = uniform(warp_id());
    static_assert(TIE_BATCH == TILE_ROWS, "a tile of ties is settled at once");
#pragma unroll 1
    for (int tile = warp; tile < tile_count && warp < used_warps; tile += used_warps) {
        const bool tied = tile < tie_tiles;
        const int first = (tied ? tile : tile - tie_tiles) * TILE_ROWS, place = first + lane_id() % TILE_ROWS;
        const int key = tied ? selection.tie(place) : selection.winner(place);
        attention.request(key);
        const bool wins = tied ? selection.settle_ties(first) : key >= 0;
        attention.add(wins ? 0 : -INFINITY);
    }
    attention.merge_warps(job.shape.heads, used_warps);
    clock.end_stage(ATTEND);
    attention.merge_peers(team, Team::number() * job.shape.heads, job.shape.heads, used_warps, job.decode);
    clock.end_stage(COMBINE);
}

template <class Scorer> __global__ __launch_bounds__(TEAM_THREADS, 1) void step(const __grid_constant__ StepJob job) {
    InnerClock clock(job.totals);
    const Decode &decode = job.decode;
    const int list = Team::number(), sequence = sequence_of_list(job.cache, decode, list), heads = job.shape.heads;

    Projector projector(job.index, sequence, decode.q, list * heads, heads);
    const ScanInput input = scan_input(job, sequence);

    Team team(job.mail);
    team.prefetch();
    if (job.attend_warps > 0) shared.attend.request_queries(job.cache, decode.q, list * heads, heads);
    shared.select.clear();
    Scan<Scorer> scan(input, own_ring(job), 0, input.turns);
    const SampleCodes sample(input);
    if (!Scorer::FIXED_WORDS) sample.prefetch_later_words(input.words);
    projector.project(job.cache.type, shared.weights);

    // Any earlier, and the basis would wait in DRAM's queues behind megabytes of codes. Any more, and the copies would
    // hold up the shared-memory traffic of the next steps.
    scan.codes.template fill_ring<0, 2>();
    projector.quantise_into(shared.weights);
    Scorer::prepare(shared.weights, shared.planes(), job.shape);
    const Scorer scorer(shared.weights, shared.planes(), job.shape);
    clock.end_stage(PROJECT);
    int sample_scores[4];
    scorer.score(sample_scores, sample);
    scan.codes.template fill_ring<2, 4>();
    const SampleMarks sampled = mean_of_warps(scores_at(job.marks, sample_scores, job.format.bound));
    scan.codes.template fill_ring<4>();
    clock.end_stage(SAMPLE);

    const unsigned count = scan.run(scorer, job.format, sampled.candidate, own_list(job));
    await_copies<0>();
    if (job.totals) __syncthreads();
    clock.end_stage(SCAN);

    Candidates<ScanAgain> candidates = {input, job.format, own_list(job), count, sampled.candidate, {job, input}};
    if (job.marks.likely > 0) prefetch_rows(job.cache, sequence, candidates, sampled.likely);
    TeamSelect selection(team, shared.select, decode.indices + size_t(list) * decode.budget,
                         min(decode.budget, decode.end - decode.first));

    selection.find_cut(candidates, first_window(sampled, job.format.bound));
    clock.end_stage(AGREE);
    selection.list(candidates);
    selection.pad(decode.budget);
    if (decode.slow_lists && !candidates.complete) decode.slow_lists[list] = 1;
    clock.end_stage(LIST);

    if (job.attend_warps > 0)
        attend_winners(job, team, selection, sequence, clock);
    else
        selection.settle_all_ties();
    team.leave();
}

__global__ void mark_slow(int32_t *slow_lists) {
    slow_lists[blockIdx.x] = 1;
}

SampleMarks sample_ranks(const StepJob &job) {
    constexpr float PREFETCH_BYTES = 12 << 20;
    const float visible = float(job.decode.end - job.decode.first),
                share = std::min(float(job.decode.budget) / visible, 1.0F);
    const float affordable =
        PREFETCH_BYTES / (visible * 4 * float(job.cache.dim * decode_lists(&job.cache, job.decode.rule)));
    SampleMarks ranks = SampleMarks::ranks_for(share);
    if (job.attend_warps > 0) ranks.likely = int(WARP_SAMPLE * std::min(share, affordable) + 0.25F);
    return ranks;
}

// Fills in the rest of the job. False if its shape does not fit the kernel on this card.
bool plan_step(const Cuda &cuda, StepJob &job, Grid &grid) {
    const Codes codes(job.index);
    const int tiles = CEIL_DIV(job.decode.end, CODE_TILE) - job.decode.first / CODE_TILE,
              warps = TEAM_WARPS * job.mail.peers;
    job.sequence_codes = size_t(codes.tiles) * codes.words * 32;
    job.whole_turns = tiles / warps;
    job.longer_warps = tiles % warps;

    const int bound = 127 * job.index.bits * (job.shape.sums ? job.shape.heads : 1);
    const int warp_bytes =
        (cuda.shared_limit - ROUND_UP(int(sizeof(StepShared) + TEAM_WARPS * sizeof(SampleMarks)) + 64, 128)) /
        TEAM_WARPS / 16 * 16;
    const int place_bits = __builtin_clz(bound + 1) - 1;
    job.format = {bound, place_bits, 1 << place_bits, unsigned((warp_bytes - RING_BYTES) / sizeof(int) - CODE_TILE)};
    grid.shared_bytes = size_t(TEAM_WARPS) * warp_bytes;
    if (job.decode.output && fits_tensor_cores(job.cache, 128))
        job.attend_warps = std::min(TEAM_WARPS, int(grid.shared_bytes) / Attention::TILE_BYTES);
    job.marks = sample_ranks(job);
    const int warp_keys = CEIL_DIV(tiles, warps) * CODE_TILE;
    return job.format.room >= CODE_TILE && job.shape.heads <= TILE_HEADS && job.cache.type != DTYPE_F32 &&
           job.cache.dim % 4 == 0 && warp_keys <= std::min(job.format.place_values, MOST_PEER_KEYS / TEAM_WARPS);
}

auto choose_kernel(ScanKernel scan, ScorerShape shape) {
    if (scan == SCAN_POPCOUNT) return step<PopcountScorer>;
    if (shape.heads > 4 || shape.sums) return step<SparseScorer<0>>;
    return shape.words == 2 ? step<SparseScorer<2>> : shape.words == 1 ? step<SparseScorer<1>> : step<SparseScorer<0>>;
}

} // namespace

Status cuda_binary_step(Backend *backend, const KvCache *cache, const BinaryIndex *index, const Decode *decode,
                        ScanKernel scan, Error *error) {
    Cuda &cuda = cuda_of(backend);
    StepJob job = {*cache, *index, *decode};
    job.shape = {Codes(*index).words, heads_of_list(*cache, *decode), decode->rule == GROUP_SUM};
    Grid grid = {};
    TRY(form_teams(cuda, decode_lists(cache, decode->rule),
                   sizeof(uint32_t) * job.shape.words * (decode->end - decode->first),
                   Attention::outputs(job.shape.heads), job.mail, grid, error));
    if (plan_step(cuda, job, grid)) {
        job.totals = inner_stages(cuda, STAGE_NAMES);
        TRY(launch(cuda, error, grid, choose_kernel(scan, job.shape), job));
        TRY(mark_stage(cuda, nullptr, error));
        if (job.attend_warps > 0) return STATUS_OK;
    } else {
        if (decode->slow_lists) TRY(launch(cuda, error, {dim3(grid.blocks.x), 1}, mark_slow, decode->slow_lists));
        TRY(binary_select_plainly(cuda, *cache, *index, *decode, error));
    }
    return decode->output ? cuda_attend_listed(backend, cache, decode, nullptr, error) : STATUS_OK;
}
