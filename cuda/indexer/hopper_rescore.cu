// Scores the survivors of the scan in full, and lists those that reach their row's threshold.
//
// A block takes four rows of 32 heads, or two of 64, and a range of keys. It turns the union of their bitmaps into a
// list, and scores each listed key against all its rows. Gathering from L2 sets the pace and neighbouring rows share
// many survivors, so this is faster than scoring each row's own.
#include "cuda/indexer/gather_scorer.cuh"

namespace {

constexpr int VECTORS = 128, BLOCKS_PER_SM = 3;

// The range is the slow grid index, so that the blocks which run together find its 4 MiB in
// L2. Each thread has some words of the range's bitmap: all these, or fewer if the GPU would otherwise lack blocks.
constexpr int MOST_WORDS = 8, WORD_KEYS = 32 * GROUP_THREADS, NO_KEY = MOST_WORDS * WORD_KEYS;

constexpr int LIST_KEYS = 6144, MOST_HELD = 12;

struct RescoreShared {
    GatherShared<VECTORS> gather;
    // Keys count from the start of the range. The places after LIST_KEYS are read ahead, and never used.
    uint16_t list[LIST_KEYS + GatherShared<VECTORS>::BUFFERS * TILE_KEYS];
    float2 held[MOST_HELD][GROUP_THREADS];
    int warp_counts[GROUP_THREADS / 32];
};

// A thread's words of the bitmap, of which it moves the set bits to the block's list.
class Survivors {
    uint32_t words[MOST_WORDS] = {};
    int place = 0;

  public:
    int total = 0;

    DEVICE void add_row(const RescoreJob &job, int row, int first_key, int word_count) {
        const int2 visible = job.rows.visible(row, job.keys.count);
        const uint32_t *bitmap = job.bitmap + (row * job.keys.pitch() + first_key) / 32 + threadIdx.x;
#pragma unroll
        for (int i = 0; i < MOST_WORDS; i++) {
            const int block_key = first_key + (4 * i + warp_id()) * BLOCK_KEYS;
            if (i < word_count && max(block_key, visible.x) < min(block_key + BLOCK_KEYS, visible.y))
                words[i] |= __ldcs(bitmap + i * GROUP_THREADS);
        }
    }

    // Has a barrier.
    DEVICE void count(int *warp_counts) {
        int own = 0;
        for (const uint32_t word : words) own += __popc(word);
        const int from_here = suffix_sum(own);
        if (lane_id() == 0) warp_counts[warp_id()] = from_here;
        __syncthreads();
        place = from_here - own;
#pragma unroll
        for (int warp = 0; warp < GROUP_THREADS / 32; warp++) {
            total += warp_counts[warp];
            if (warp > warp_id()) place += warp_counts[warp];
        }
    }

    // Lists as many of the next survivors as fit, none above `last`, and pads the last tile. Returns their number.
    DEVICE int fill(uint16_t *list, int last) {
#pragma unroll
        for (int i = 0; i < MOST_WORDS; i++) {
            const int base = (4 * i + warp_id()) * BLOCK_KEYS + lane_id() / 8 * 16 + lane_id() % 8;
#pragma unroll 1
            while (words[i] != 0 && place < LIST_KEYS) {
                const int bit = __clz(int(words[i])), key = base + bit / 2 * TILE_KEYS + bit % 2 * 8;
                words[i] ^= 0x80000000U >> bit;
                list[place++] = uint16_t(key <= last ? key : NO_KEY);
            }
        }
        const int listed = min(total, LIST_KEYS);
        if (listed + int(threadIdx.x) < ROUND_UP(listed, TILE_KEYS)) list[listed + threadIdx.x] = NO_KEY;
        total -= LIST_KEYS;
        place -= LIST_KEYS;
        return listed;
    }
};

// A thread's candidates. It saves them up in shared memory, so that few tiles wait for an atomic.
class HeldCandidates {
    float2 *const start, *next;

  public:
    DEVICE explicit HeldCandidates(float2 (&memory)[MOST_HELD][GROUP_THREADS])
        : start(&memory[0][threadIdx.x]), next(start) {}

    DEVICE void add(float score, int key) {
        *next = {score, __int_as_float(key)};
        next += GROUP_THREADS;
    }
    DEVICE bool lacks_space_for_two() const {
        return shared_address(next) > shared_address(start) + (MOST_HELD - 2) * GROUP_THREADS * sizeof(float2);
    }
    DEVICE void hand_in(const CandidateLists &lists, int row, int first_key) {
        const int count = int((shared_address(next) - shared_address(start)) / (GROUP_THREADS * sizeof(float2)));
        if (count == 0) return;
        const int place = atomicAdd(&lists.counts[row], count), kept = min(count, lists.capacity - place);
        uint64_t *ranks = lists.ranks + size_t(row) * lists.capacity + place;
#pragma unroll 2
        for (int i = 0; i < kept; i++) {
            const float2 pair = start[i * GROUP_THREADS];
            ranks[i] = pair_rank(pair.x, first_key + __float_as_int(pair.y));
        }
        next = start;
    }
};

// A listed NO_KEY is scored as key 0 of the range, and is visible to no row.
template <int Heads>
__global__ __launch_bounds__(GROUP_THREADS, BLOCKS_PER_SM) void rescore(const __grid_constant__ RescoreJob job,
                                                                        int word_count) {
    using Gather = GatherScorer<Heads, VECTORS, false>;
    constexpr int ROWS = VECTORS / Heads;
    extern __shared__ __align__(1024) uint8_t memory[];
    RescoreShared &shared = *reinterpret_cast<RescoreShared *>(memory);
    const int first_row = int(blockIdx.x) * ROWS, first_key = int(blockIdx.y) * word_count * WORD_KEYS;
    Survivors survivors;
#pragma unroll
    for (int i = 0; i < ROWS; i++)
        survivors.add_row(job, min(first_row + i, job.rows.count - 1), first_key, word_count);
    Gather scorer(shared.gather, job.rows, first_row, 1);
    const int row = min(first_row + Gather::own_row(), job.rows.count - 1);
    const float threshold =
        Gather::reports() && row == first_row + Gather::own_row() ? job.cutoffs[row].threshold : NAN;
    const int2 visible = job.rows.visible(row, job.keys.count);
    const int lowest = visible.x - first_key, end = min(visible.y - first_key, NO_KEY);
    survivors.count(shared.warp_counts);

    // Unless its origin is hidden, the compiler works a pointer out afresh for every tile.
    Fetch range = Fetch::from(job.keys, first_key);
    asm volatile("" : "+l"(range.vectors), "+l"(range.scales));
    const auto fetch_at = [&](int tile) {
        constexpr uint32_t MASK = NO_KEY - 1;
        const uint2 four = *reinterpret_cast<const uint2 *>(&shared.list[tile + Fetch::four_place()]);
        return Fetch{range.vectors,
                     range.scales,
                     {four.x & MASK, four.x >> 16 & MASK, four.y & MASK, four.y >> 16 & MASK},
                     shared.list[tile + Fetch::scale_place()] & MASK};
    };
    HeldCandidates held(shared.held);
    const auto take = [&](int key, float score) {
        if ((score >= threshold) & (key >= lowest) & (key < end)) held.add(score, key);
    };
    const auto tile_done = [&] {
        if (__any_sync(ALL_LANES, held.lacks_space_for_two())) held.hand_in(job.candidates, row, first_key);
    };
    while (survivors.total > 0) {
        const int listed = survivors.fill(shared.list, job.keys.count - 1 - first_key);
        __syncthreads();
        scorer.score(
            uniform(listed), fetch_at, [&](int place) { return int(shared.list[place]); }, take, tile_done);
        __syncthreads();
    }
    held.hand_in(job.candidates, row, first_key);
}

} // namespace

Status hopper_rescore(Cuda &cuda, const RescoreJob &job, Error *error) {
    const int row_blocks = CEIL_DIV(job.rows.count, VECTORS / job.rows.width);
    constexpr int64_t WAVES = 3;
    const int64_t wanted = WAVES * BLOCKS_PER_SM * cuda.multiprocessors;
    const auto ranges = [&](int words) { return CEIL_DIV(job.keys.count, words * WORD_KEYS); };
    int words = MOST_WORDS;
    while (words > 1 && int64_t(row_blocks) * ranges(words) < wanted) words /= 2;
    const LaunchGrid grid = {dim3(row_blocks, ranges(words)), GROUP_THREADS, sizeof(RescoreShared)};
    return launch(cuda, error, grid, job.rows.width == 32 ? rescore<32> : rescore<64>, job, words);
}
