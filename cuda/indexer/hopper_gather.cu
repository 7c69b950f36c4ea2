// Full scores of chosen keys: a row's survivors, or all the keys of a decoding request. A warpgroup takes 64 vectors,
// so two rows of 32 heads share the union of their survivors. Several blocks to an SM hide the gather's latency.
#include "cuda/indexer/wgmma.cuh"

namespace {

constexpr int VECTORS = 64, BUFFERS = 3, BLOCKS_PER_SM = 5;

struct GatherShared {
    uint8_t vectors[VECTORS * HOPPER_DIM];
    uint8_t keys[BUFFERS][TILE_KEYS * HOPPER_DIM];
    float scales[BUFFERS][TILE_KEYS];
};

// Each warp gathers its own 16 keys of a tile and passes them through registers, so tiles need no block barrier.
template <int Heads> class GatherScorer {
    static constexpr int ROW_LANES = 4 * Heads / VECTORS;
    GatherShared &shared;
    float half_weights[VECTORS / 4];
    Dots<VECTORS> dots;

    // Eight lanes fetch one key, which makes each request a whole line.
    template <class KeyAt>
    DEVICE void request(const uint8_t *keys, const float *scales, int first, int buffer, KeyAt key_at) {
        const int warp_row = 16 * warp_id(), row = warp_row + lane_id() / 8 * 4;
        const uint32_t to = shared_address(shared.keys) + swizzled(row, lane_id() % 8);
#pragma unroll
        for (int i = 0; i < 4; i++)
            copy_async_16((to ^ 16 * i) + (buffer * TILE_KEYS + i) * HOPPER_DIM,
                          keys + size_t(key_at(first + row + i)) * HOPPER_DIM);
        if (lane_id() < 16)
            copy_async_4(shared_address(&shared.scales[buffer][warp_row + lane_id()]),
                         scales + key_at(first + warp_row + lane_id()));
    }

  public:
    static constexpr int ROWS = VECTORS / Heads;

    // Which of the block's rows this lane scores, and whether it is the one lane that reports for it.
    static DEVICE int own_row() {
        return lane_id() % 4 / ROW_LANES;
    }
    static DEVICE bool reports() {
        return lane_id() % ROW_LANES == 0;
    }

    // The block's rows are first_row, first_row + row_step and so on. A barrier must follow.
    DEVICE GatherScorer(GatherShared &memory, const RowSet &rows, int first_row, int row_step) : shared(memory) {
        Dots<VECTORS>::stage(shared.vectors,
                             [&](int i) { return vector_of(rows, first_row + i / Heads * row_step, i % Heads); });
        const size_t row = min(first_row + own_row() * row_step, rows.count - 1);
#pragma unroll
        for (int i = 0; i < VECTORS / 4; i++)
            half_weights[i] = 0.5F * __ldg(rows.weights + row * Heads + lane_id() % ROW_LANES * (VECTORS / 4) + i);
    }

    // Scores the keys base + key_at(place), where key_at is valid up to the end of the last tile. Calls
    // take(place, score) for two places of each tile, and then tile_done().
    template <class KeyAt, class Take, class Done>
    DEVICE void score(const KeySet &set, int base, int count, KeyAt key_at, Take take, Done tile_done) {
        const uint8_t *keys =
            static_cast<const uint8_t *>(set.vectors) + size_t(base) * HOPPER_DIM + lane_id() % 8 * 16;
        const float *scales = set.scales + base;
        const uint32_t fragment =
            shared_address(shared.keys) + swizzled(16 * warp_id() + lane_id() % 16, lane_id() / 16);
        const int own = 16 * warp_id() + lane_id() / 4;
        const auto request_tile = [&](int first, int buffer) {
            if (first < count) request(keys, scales, first, buffer, key_at);
            commit_copies();
        };
        __syncwarp();
#pragma unroll
        for (int buffer = 0; buffer < BUFFERS - 1; buffer++) request_tile(buffer * TILE_KEYS, buffer);
        for (int first = 0; first < count;)
#pragma unroll
            for (int buffer = 0; buffer < BUFFERS; buffer++, first += TILE_KEYS) {
                if (first >= count) break;
                await_copies<BUFFERS - 2>();
                __syncwarp();
                uint4 steps[4];
#pragma unroll
                for (int i = 0; i < 4; i++)
                    steps[i] = load_matrices((fragment ^ 32 * i) + buffer * TILE_KEYS * HOPPER_DIM);
                dots.start(steps, describe_rows(shared.vectors));
                request_tile(first + (BUFFERS - 1) * TILE_KEYS, (buffer + BUFFERS - 1) % BUFFERS);
                const float own_scales[] = {shared.scales[buffer][own], shared.scales[buffer][own + 8]};
                dots.await();
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    const float sum = lanes_sum(dots.head_sum<Heads, VECTORS / 4>(half_weights, 0, half), 1, ROW_LANES);
                    take(first + own + 8 * half, fmaf(sum, own_scales[half], 0));
                }
                tile_done();
            }
    }
};

template <int Heads>
__global__ __launch_bounds__(GROUP_THREADS, BLOCKS_PER_SM) void score_requests(RowSet rows, KeySet keys,
                                                                               float *scores) {
    __shared__ __align__(1024) GatherShared shared;
    const int2 visible = rows.visible(int(blockIdx.x), keys.count);
    const int64_t tiles = CEIL_DIV(visible.y - visible.x, TILE_KEYS);
    const int first = visible.x + int(tiles * blockIdx.y / gridDim.y) * TILE_KEYS;
    const int count = min(visible.y, visible.x + int(tiles * (blockIdx.y + 1) / gridDim.y) * TILE_KEYS) - first;
    GatherScorer<Heads> scorer(shared, rows, int(blockIdx.x), 0);
    __syncthreads();
    scorer.score(
        keys, first, count, [&](int place) { return min(place, count - 1); },
        [&](int place, float score) {
            if (lane_id() % 4 == 0 && place < count) scores[first + place] = score;
        },
        [] {});
}

// A block's range of keys is the slow grid index, so that the blocks which run together find its 4 MiB in L2.
constexpr int RANGE_KEYS = 1 << 15, THREAD_WORDS = RANGE_KEYS / 32 / GROUP_THREADS, LIST_KEYS = 2048, HELD = 6;

struct RescoreShared {
    GatherShared gather;
    uint16_t list[LIST_KEYS];
    float2 held[HELD][GROUP_THREADS]; // a thread saves up its candidates, so that few tiles wait for an atomic
    int warp_counts[GROUP_THREADS / 32];
};

// A thread's words of the bitmap, of which it moves the set bits to the block's list.
class Survivors {
    uint32_t words[THREAD_WORDS] = {};
    int place = 0;

  public:
    int total = 0;

    DEVICE void add_row(const RescoreJob &job, int row, int first_key) {
        const int2 visible = job.rows.visible(row, job.keys.count);
        const uint32_t *bitmap = job.bitmap + (row * job.keys.pitch() + first_key) / 32 + threadIdx.x;
#pragma unroll
        for (int i = 0; i < THREAD_WORDS; i++) {
            const int block_key = first_key + (4 * i + warp_id()) * BLOCK_KEYS;
            if (max(block_key, visible.x) < min(block_key + BLOCK_KEYS, visible.y))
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

    // Lists the next LIST_KEYS survivors, none above `last`, and pads the last tile. Returns their number.
    DEVICE int fill(uint16_t *list, int last) {
#pragma unroll
        for (int i = 0; i < THREAD_WORDS; i++) {
            const int base = (4 * i + warp_id()) * BLOCK_KEYS + lane_id() / 8 * 16 + lane_id() % 8;
#pragma unroll 1
            while (words[i] != 0 && place < LIST_KEYS) {
                const int bit = __clz(int(words[i])), key = base + bit / 2 * TILE_KEYS + bit % 2 * 8;
                words[i] ^= 0x80000000U >> bit;
                list[place++] = uint16_t(key <= last ? key : RANGE_KEYS);
            }
        }
        const int listed = min(total, LIST_KEYS);
        if (listed + int(threadIdx.x) < ROUND_UP(listed, TILE_KEYS)) list[listed + threadIdx.x] = RANGE_KEYS;
        total -= LIST_KEYS;
        place -= LIST_KEYS;
        return listed;
    }
};

DEVICE void hand_in(const CandidateLists &lists, int row, const RescoreShared &shared, int &held) {
    if (held == 0) return;
    const int place = atomicAdd(&lists.counts[row], held);
#pragma unroll 1
    for (int i = 0; i < held && place + i < lists.capacity; i++) {
        lists.scores[size_t(row) * lists.capacity + place + i] = shared.held[i][threadIdx.x].x;
        lists.keys[size_t(row) * lists.capacity + place + i] = __float_as_int(shared.held[i][threadIdx.x].y);
    }
    held = 0;
}

// A listed RANGE_KEYS stands for no key: it is scored as key 0 of the range, and is visible to no row.
template <int Heads>
__global__ __launch_bounds__(GROUP_THREADS, BLOCKS_PER_SM) void rescore(const __grid_constant__ RescoreJob job) {
    using Gather = GatherScorer<Heads>;
    __shared__ __align__(1024) RescoreShared shared;
    const int first_row = int(blockIdx.x) * Gather::ROWS, first_key = int(blockIdx.y) * RANGE_KEYS;
    Survivors survivors;
#pragma unroll
    for (int i = 0; i < Gather::ROWS; i++) survivors.add_row(job, min(first_row + i, job.rows.count - 1), first_key);
    Gather scorer(shared.gather, job.rows, first_row, 1);
    const int row = min(first_row + Gather::own_row(), job.rows.count - 1);
    const float threshold =
        Gather::reports() && row == first_row + Gather::own_row() ? job.cutoffs[row].threshold : NAN;
    const int2 visible = job.rows.visible(row, job.keys.count);
    const int lowest = visible.x - first_key, end = min(visible.y - first_key, RANGE_KEYS);
    survivors.count(shared.warp_counts);

    int held = 0;
    while (survivors.total > 0) {
        const int listed = survivors.fill(shared.list, job.keys.count - 1 - first_key);
        __syncthreads();
        scorer.score(
            job.keys, first_key, listed, [&](int place) { return shared.list[place] & (RANGE_KEYS - 1); },
            [&](int place, float score) {
                const int key = shared.list[place];
                if ((score >= threshold) & (key >= lowest) & (key < end))
                    shared.held[held++][threadIdx.x] = {score, __int_as_float(first_key + key)};
            },
            [&] {
                if (__any_sync(ALL_LANES, held > HELD - 2)) hand_in(job.candidates, row, shared, held);
            });
        __syncthreads();
    }
    hand_in(job.candidates, row, shared, held);
}

} // namespace

Status hopper_rescore(Cuda &cuda, const RescoreJob &job, Error *error) {
    const dim3 blocks(CEIL_DIV(job.rows.count, VECTORS / job.rows.width), CEIL_DIV(job.keys.count, RANGE_KEYS));
    return launch(cuda, error, {blocks, GROUP_THREADS}, job.rows.width == 32 ? rescore<32> : rescore<64>, job);
}

Status hopper_score_requests(Cuda &cuda, const RowSet &rows, const KeySet &keys, float *scores, Error *error) {
    const dim3 blocks(rows.count, std::max(BLOCKS_PER_SM * cuda.multiprocessors / rows.count, 1));
    return launch(cuda, error, {blocks, GROUP_THREADS}, rows.width == 32 ? score_requests<32> : score_requests<64>,
                  rows, keys, scores);
}
