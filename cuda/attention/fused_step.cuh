// What the fused steps of binarypc and binarypc-tail share: a launch's job and its plan, a block's shared memory, the
// helpers that encode new keys, and the way from the scan's candidates to a list of winners. binary_step.cu describes
// the stages. Each kernel file that includes this one has its own copy of the shared memory.
#pragma once

#include "cuda/attention/attend_winners.cuh"
#include "cuda/attention/binary_scan.cuh"
#include "cuda/attention/new_keys.cuh"
#include "cuda/timing.cuh"

enum { PROJECT, SAMPLE, SCAN, AGREE, LIST, TAIL, ATTEND, COMBINE };

// Dynamic shared memory holds every warp's ring, and then every warp's list. After the scan the warps' tiles of rows
// take their place, from the start. Sizes are in bytes.
struct WarpMemory {
    unsigned ring_pitch, list_pitch;

    // Whether a warp's tile covers only its own ring, so that it can fetch rows while the lists are still being read.
    __host__ __device__ bool keeps_lists() const {
        return ring_pitch == FusedAttention::TILE_BYTES;
    }
};

struct StepJob {
    KvCache cache;
    BinaryIndex index;
    Decode decode;
    Teams teams;
    ScorerShape shape;
    EntryFormat format;
    WarpMemory memory;
    size_t sequence_codes; // 16-byte units
    float prefetched_rows; // that a list can afford to fetch early
    int attend_warps;      // 0 to select only
    int helper_keys;       // new keys that each helper encodes
    InnerTotals *totals;
};

// What a block works on. One warp works it out while the others project, and it stays in shared memory, since the scan
// needs the registers.
struct Assignment {
    Peers team;
    Request request;
    Heads heads;
    Budget budget;
    int list;
    ScanRange range;
    int late_key; // that the range leaves out, or -1
};

struct StepShared {
    SelectShared select;
    FusedAttention::Shared attend;
    Weights weights;
    float newest_taint;
    Assignment own;
    SampleThresholds ranks;
    int2 offsets[TILE_HEADS / 2]; // of binarypc-tail's heads
    uint32_t clock;

    // The popcount scan is over before there are any ties, so its table borrows their memory.
    DEVICE PlaneTable &planes() {
        static_assert(sizeof(PlaneTable) <= sizeof select.ties, "the table must fit");
        return reinterpret_cast<PlaneTable &>(select.ties);
    }
};

extern __shared__ __align__(16) char warp_memory[];
static __shared__ StepShared shared;

DEVICE char *own_ring(const StepJob &job) {
    return warp_memory + warp_id() * job.memory.ring_pitch;
}

DEVICE int *own_list(const StepJob &job) {
    return reinterpret_cast<int *>(warp_memory + TEAM_WARPS * job.memory.ring_pitch +
                                   warp_id() * job.memory.list_pitch);
}

DEVICE const uint4 *codes_of(const StepJob &job, unsigned sequence) {
    return static_cast<const uint4 *>(job.index.codes) + sequence * job.sequence_codes;
}

DEVICE ScanRange scan_range(const StepJob &job, const Peers &team, const Request &request, const Budget &budget,
                            unsigned sequence) {
    const uint32_t *protect = job.decode.protect;
    ScanRange range = {};
    range.codes = codes_of(job, sequence);
    range.protect = protect ? protect + size_t(sequence) * CEIL_DIV(unsigned(job.cache.capacity), 32) : nullptr;
    range.first = request.first;
    range.end = request.end;
    range.free_first = request.first + budget.sink;
    range.free_end = request.end - budget.recent;
    range.deal_tiles(team.peers);
    return range;
}

static DEVICE ScanInput scan_input(const StepJob &job) {
    return ScanInput(shared.own.range, job.shape.words, shared.own.team);
}

// A Rescan for Candidates, in a kernel whose codes have `FixedWords` words, or any number if that is 0. A selection
// `WithOffsets` is by scores that include the heads' offsets in shared memory.
template <int FixedWords, bool WithOffsets> struct ScanAgain {
    using Scorer = SparseScorer<FixedWords>;
    const StepJob &job;

    DEVICE unsigned operator()(unsigned first, unsigned end, int threshold) const {
        return run(job, first, end, threshold);
    }

    // Inlined, it would lie in the way of every step, and a jump over it waits for the instructions behind it.
    static __device__ __noinline__ unsigned run(const StepJob &job, unsigned first, unsigned end, int threshold) {
        __syncwarp();
        const ScanInput input = scan_input(job);
        Scan<Scorer> scan(input, own_ring(job), first, end);
        scan.codes.fill_ring();
        Scorer scorer(shared.weights, shared.planes(), job.shape);
        if (WithOffsets) scorer.set_offsets(shared.offsets[lane_id() % 4]);
        return scan.run(scorer, job.format, threshold, own_list(job));
    }
};

// DRAM would idle while the peers agree, so rows that will probably win are fetched into L2 meanwhile.
template <class Source> static DEVICE void prefetch_rows(const StepJob &job, const Source &candidates, int likely) {
    constexpr unsigned LINE = 64; // elements
    const KvCache &cache = job.cache;
    const Request request = shared.own.request;
    const int kv_head = shared.own.heads.kv_head;
    candidates.visit_list([&](uint32_t score, int key) {
        if (int(score) < likely + job.format.bound) return;
        const TokenPlace token = request.locate(cache, key);
        const auto prefetch = [&](const void *rows, const Strides &strides, unsigned dim) {
            const uint16_t *row = static_cast<const uint16_t *>(rows) + token.row(strides, kv_head);
            prefetch_line(row);
            prefetch_line(row + (dim - 1) / LINE * LINE);
        };
        prefetch(cache.k, cache.k_strides, cache.dim);
        prefetch(cache.v, cache.v_strides, cache.value_dim);
    });
}

// One warp of each peer brings the request's part of the page table into L2, long before anything is looked up in it.
DEVICE void prefetch_page_table(const KvCache &cache, const Team &team, const Request &request) {
    constexpr int LINE = 32; // entries
    if (!cache.page_table) return;
    const int32_t *table = cache.page_table + size_t(request.number) * cache.table_stride;
    for (int entry = (lane_id() * team.peers + team.peer) * LINE;
         int64_t(entry) * cache.page_keys < request.first_token + request.end; entry += 32 * LINE * team.peers)
        prefetch_line(table + entry);
}

// The sample is not used at all where there are hardly any keys, since it could then hold the one being encoded.
DEVICE SampleThresholds sample_ranks(const StepJob &job, int visible, int budget) {
    const float each = __fdividef(1, float(visible)), share = visible <= 8 ? 1 : fminf(float(budget) * each, 1);
    SampleThresholds ranks = SampleThresholds::ranks_for(share);
    ranks.likely = int(WARP_SAMPLE * fminf(share, job.prefetched_rows * each) + 0.25F);
    return ranks;
}

DEVICE SampleThresholds mean_of_warps(SampleThresholds scores) {
    const auto mean = [](int score) { return int(__reduce_add_sync(ALL_LANES, score)) >> 5; };
    return {mean(scores.candidate), mean(scores.likely), mean(scores.sure)};
}

// The first window has as few scores to a bin as will do.
DEVICE Window first_window(SampleThresholds scores, int bound) {
    const unsigned spread = window_top(scores.candidate, scores.sure) - scores.candidate;
    return {uint64_t(scores.candidate + bound) << INDEX_BITS, INDEX_BITS + bit_width(spread / BINS)};
}

// Asks for the block's inputs that do not depend on the request's length, and clears what it will count in.
static DEVICE void keep_house(const StepJob &job, const Team &team, const Heads &heads, int slot) {
    if (!is_keeper()) return;
    if (job.attend_warps > 0) shared.attend.request_inputs(job.cache, job.decode, heads, slot);
    team.open_outbox(job.attend_warps > 0 ? FusedAttention::outputs(heads.count) : 0, true);
    shared.select.clear();
    if (threadIdx.x == KEEPERS) shared.newest_taint = 0;
}

// Turns the threads' scores of the sample into thresholds, whose `likely` is above any score if no row is worth
// fetching early. Has a barrier.
static DEVICE SampleThresholds find_thresholds(const StepJob &job, int (&scores)[4]) {
    const SampleThresholds ranks = shared.ranks;
    SampleThresholds sampled = mean_of_warps(scores_at(ranks, scores, job.format.bound));
    if (ranks.likely == 0) sampled.likely = INT32_MAX;
    return sampled;
}

// The scan needs nearly all the registers, so whatever follows it is read from shared memory again.
template <class Rescan>
static DEVICE Candidates<Rescan> listed_candidates(const StepJob &job, unsigned count, int threshold) {
    await_copies<0>();
    if (job.totals) __syncthreads();
    InnerClock(job.totals, shared.clock).end_stage(SCAN);
    return {scan_input(job), job.format, own_list(job), count, threshold, {job}};
}

// From the warps' lists of candidates to the selection, whose ties the last warps may still be settling when the others
// return. TeamSelect::find_cut describes `meanwhile`.
template <class Source, class Meanwhile>
static DEVICE TeamSelect select_winners(const StepJob &job, Source &candidates, SampleThresholds sampled,
                                        Meanwhile meanwhile) {
    const Decode &decode = job.decode;
    const Assignment &own = shared.own;
    const InnerClock clock(job.totals, shared.clock);
    if (sampled.likely <= job.format.bound) prefetch_rows(job, candidates, sampled.likely);
    TeamSelect selection(own.team, shared.select, decode.indices + size_t(own.list) * decode.budget,
                         min(own.budget.keys, own.request.visible()), own.late_key);
    selection.find_cut(candidates, first_window(sampled, job.format.bound), meanwhile);
    clock.end_stage(AGREE);
    selection.list(candidates);
    selection.settle_all_ties();
    selection.pad(decode.budget);
    if (decode.slow_lists && !candidates.complete) decode.slow_lists[own.list] = 1;
    clock.end_stage(LIST);
    return selection;
}

template <class Gram> static DEVICE void encode_as_helper(const StepJob &job, const Team &team) {
    const int first = team.helper() * job.helper_keys, count = min(job.helper_keys, job.cache.sequences - first);
    if (count <= 0) return;
    NewKeys<Gram>(job.cache, job.decode, job.index, warp_memory, first, count)
        .encode(0, [&](int sequence, uint32_t word) {
            if (lane_id() <= TAINT_WORD) send(job.teams.outboxes[sequence].new_code[lane_id()], word, team.tag());
        });
}

// The whole launch for a block that has no team, in a kernel whose codes have at most `MostWords` words.
template <int MostWords> static DEVICE void step_without_team(const StepJob &job, const Team &team) {
    team.open_outbox(0, false);
    if (team.helper() >= 0)
        with_shared_gram<MostWords>(job.shape.words,
                                    [&](auto words) { encode_as_helper<SharedGram<words()>>(job, team); });
    team.count_launch();
}

// Whether this block should ask for the matrices of the sequence with its own number as soon as it starts. They then
// come from DRAM while the blocks find their teams.
DEVICE bool prefetches_sequence(const StepJob &job) {
    return !job.decode.ragged.slots && int(blockIdx.x) < job.cache.sequences;
}

DEVICE void prefetch_basis(const BinaryIndex &index, unsigned sequence) {
    const unsigned floats = index.bits * index.dim;
    prefetch_span(index.scan_basis + size_t(sequence) * floats, sizeof(float) * floats);
}

// What a kernel asks of shared memory besides StepShared.
struct SharedDemand {
    size_t static_bytes;
    bool keeps_lists; // if the card has room; see WarpMemory
};

// Completes a job that has its cache, index and decode. `is_fused` becomes false if the shape does not fit the kernel
// on this card.
Status plan_fused_step(Cuda &cuda, StepJob &job, SharedDemand more, LaunchGrid &grid, bool &is_fused, Error *error);

// Leaves the decode's new keys to the helpers if the fused kernel will run and has any, and otherwise encodes them now.
Status see_to_new_keys(Cuda &cuda, StepJob &job, bool is_fused, Error *error);

// The totals that the kernel's clock adds to, or NULL unless stages are being timed.
InnerTotals *fused_stages(Cuda &cuda);
