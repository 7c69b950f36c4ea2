// Scores or bounds of all pairs. One thread feeds keys through TMA to two warpgroups, each with rows of its own. They
// are not synchronised, so one's sums overlap the other's products. A lane owns whole rows: no sum needs a shuffle.
#include <cuda.h>

#include "cuda/indexer/wgmma.cuh"

namespace {

constexpr int STAGES = 4, STAGE_KEYS = BLOCK_KEYS / STAGES, GROUPS = 2, THREADS = (GROUPS + 1) * GROUP_THREADS;

// Rows that a lane owns. wgmma's widest product gives it 64 vectors; with narrow rows their cutoffs need registers too.
template <int Width> constexpr int LANE_ROWS = Width == 8 ? 6 : 64 / Width;
template <int Width> constexpr int GROUP_ROWS = 4 * LANE_ROWS<Width>;

struct Barrier {
    uint64_t state;

    DEVICE void start(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }
    DEVICE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }
    DEVICE void expect_bytes(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }
    // Waits for the end of the phase with this number; -1 has always ended.
    DEVICE void await(int phase) {
        asm volatile("{\n.reg .pred ended;\nretry:\nmbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
                     "@!ended bra retry;\n}" ::"r"(shared_address(this)),
                     "r"(phase & 1)
                     : "memory");
    }
};

struct ScanShared {
    uint8_t keys[STAGES][STAGE_KEYS * HOPPER_DIM];
    uint8_t vectors[GROUPS][256 * HOPPER_DIM];
    KeyStats stats[STAGES][STAGE_KEYS];
    Barrier filled[STAGES], drained[STAGES];
};

// What one thread block scans: its rows, by their places among those taken, and some blocks of keys.
struct Share {
    int first_place, taken;
    int first, end;

    // Places past the last repeat it.
    DEVICE int row_at(const RowSet &rows, int place) const {
        return rows.row_at(min(place, taken - 1));
    }
};

// Consecutive thread blocks take the same keys for different rows, so those that run together share their keys in L2.
// The grid is divided here because only the device knows how many rows a list has. Key blocks that none of the rows
// sees are left out.
DEVICE Share own_share(const ScanJob &job, int block_rows) {
    Share share = {};
    share.taken = job.rows.taken();
    if (share.taken <= 0) return share;
    const unsigned row_blocks = CEIL_DIV(share.taken, block_rows);
    const unsigned segment = blockIdx.x / row_blocks, segments = gridDim.x / row_blocks;
    share.first_place = int(blockIdx.x % row_blocks) * block_rows;
    int first = INT32_MAX, end = 0;
    for (int i = lane_id(); i < block_rows; i += 32) {
        const int2 visible = job.rows.visible(share.row_at(job.rows, share.first_place + i), job.keys.count);
        if (visible.x == visible.y) continue;
        first = min(first, visible.x);
        end = max(end, visible.y);
    }
    const int64_t all = CEIL_DIV(job.keys.count, BLOCK_KEYS);
    share.first = max(__reduce_min_sync(ALL_LANES, first) / BLOCK_KEYS, int(all * segment / segments));
    share.end = min(CEIL_DIV(__reduce_max_sync(ALL_LANES, end), BLOCK_KEYS), int(all * (segment + 1) / segments));
    return share;
}

// Keys past the end arrive as zeros.
DEVICE void feed_keys(ScanShared &shared, const CUtensorMap &map, const KeyStats *stats, Share share) {
    for (int block = share.first; block < share.end; block++)
        for (int stage = 0; stage < STAGES; stage++) {
            const int key = block * BLOCK_KEYS + stage * STAGE_KEYS;
            const uint32_t filled = shared_address(&shared.filled[stage]);
            shared.drained[stage].await(block - share.first - 1);
            shared.filled[stage].expect_bytes(sizeof shared.keys[0] + sizeof shared.stats[0]);
            asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, "
                         "%2}], [%3];" ::"r"(shared_address(shared.keys[stage])),
                         "l"(&map), "r"(key), "r"(filled)
                         : "memory");
            asm volatile(
                "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                    shared_address(shared.stats[stage])),
                "l"(stats + key), "n"(sizeof shared.stats[0]), "r"(filled)
                : "memory");
        }
}

// The weights and cutoffs of a lane's rows, in registers.
template <int Width, Formula F, bool Dense> struct LaneRows {
    static constexpr int COUNT = LANE_ROWS<Width>;
    using Products = Dots<4 * COUNT * Width>;
    float weights[COUNT * Width];
    Cutoff cutoffs[COUNT];

    DEVICE LaneRows(const ScanJob &job, const Share &share, int first_place) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const size_t row = share.row_at(job.rows, first_place + i);
#pragma unroll
            for (int j = 0; j < Width; j++)
                weights[i * Width + j] = job.rows.weights[row * Width + j] * (F == SCORE ? 0.5F : 1.0F);
            cutoffs[i] = F == SCORE && Dense ? Cutoff{} : job.cutoffs[row];
            if (!Dense) cutoffs[i].constant = cutoffs[i].margin_constant();
        }
    }

    // The score or bound if Dense, and otherwise its margin over the threshold. |d| is a free operand modifier, so the
    // absolute-value form costs one instruction for each vector.
    DEVICE float value(const Products &dots, int row, int half, const KeyStats &key) const {
        const Cutoff &cutoff = cutoffs[row];
        if constexpr (F == SCORE) {
            return fmaf(dots.template head_sum<Width, Width>(weights, row * Width, half), key.scale, cutoff.constant);
        } else {
            const int auxiliary = (row + 1) * Width - AUXILIARY_ROWS;
            float sum = F == BOUND_ABS ? cutoff.per_size * key.size : 0;
#pragma unroll
            for (int i = auxiliary; i < auxiliary + AUXILIARY_ROWS; i++) sum = fmaf(weights[i], dots.at(i, half), sum);
            if (F == BOUND_RELU) sum = fmaf(cutoff.per_size, key.size, fminf(sum, cutoff.auxiliary_cap));
#pragma unroll
            for (int i = row * Width; i < auxiliary; i++) {
                const float dot = dots.at(i, half);
                sum = fmaf(weights[i], F == BOUND_ABS ? fabsf(dot) : fabsf(dot) + dot, sum);
            }
            return fmaf(sum, key.scale, fmaf(cutoff.per_distance, key.distance, cutoff.constant));
        }
    }
};

template <int Width, Formula F, bool Dense>
DEVICE void consume_keys(ScanShared &shared, const ScanJob &job, int group, Share share) {
    using Rows = LaneRows<Width, F, Dense>;
    const int group_row = share.first_place + group * GROUP_ROWS<Width>,
              first_row = group_row + lane_id() % 4 * Rows::COUNT;
    const int own_key = warp_id() % 4 * 16 + lane_id() / 4, real_rows = share.taken - first_row;
    const size_t pitch = job.keys.pitch();
    Rows::Products::stage(shared.vectors[group], [&](int i) {
        return vector_of(job.rows, share.row_at(job.rows, group_row + i / Width), i % Width);
    });
    const Rows rows(job, share, first_row);
    typename Rows::Products dots;
    asm volatile("bar.sync 1, %0;" ::"n"(GROUPS * GROUP_THREADS) : "memory");

    for (int block = share.first; block < share.end; block++) {
        uint32_t rejected[Rows::COUNT] = {};
#pragma unroll 1
        for (int stage = 0; stage < STAGES; stage++) {
            float *dense = job.dense + first_row * pitch + block * BLOCK_KEYS + stage * STAGE_KEYS + own_key;
            shared.filled[stage].await(block - share.first);
#pragma unroll
            for (int tile = 0; tile < STAGE_KEYS; tile += TILE_KEYS) {
                const uint64_t keys = describe_rows(shared.keys[stage]) + tile * HOPPER_DIM / 16;
                const uint64_t steps[] = {keys, keys + 2, keys + 4, keys + 6};
                dots.start(steps, describe_rows(shared.vectors[group]));
                const KeyStats stats[] = {shared.stats[stage][tile + own_key], shared.stats[stage][tile + own_key + 8]};
                dots.await();
#pragma unroll
                for (int i = 0; i < 2 * Rows::COUNT; i++) {
                    const int row = i / 2, half = i % 2;
                    const float value = rows.value(dots, row, half, stats[half]);
                    if (!Dense) rejected[row] = __funnelshift_l(__float_as_uint(value), rejected[row], 1); // its sign
                    if (Dense && row < real_rows) dense[row * pitch + tile + 8 * half] = value;
                }
            }
            __syncwarp();
            if (lane_id() == 0) shared.drained[stage].arrive();
        }
#pragma unroll
        for (int row = 0; row < Rows::COUNT; row++)
            if (!Dense && row < real_rows)
                job.bitmap[(first_row + row) * (pitch / 32) + block * 32 + threadIdx.x % GROUP_THREADS / 4] =
                    ~rejected[row];
    }
}

template <int Width, Formula F, bool Dense>
__global__ __launch_bounds__(THREADS, 1) void scan(const __grid_constant__ CUtensorMap map,
                                                   const __grid_constant__ ScanJob job) {
    extern __shared__ __align__(1024) uint8_t memory[];
    ScanShared &shared = *reinterpret_cast<ScanShared *>(memory);
    const Share share = own_share(job, GROUPS * GROUP_ROWS<Width>);
    if (share.first >= share.end) return;
    if (threadIdx.x < STAGES) {
        shared.filled[threadIdx.x].start(1);
        shared.drained[threadIdx.x].start(GROUPS * GROUP_THREADS / 32);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    const int group = uniform(int(threadIdx.x / GROUP_THREADS));
    if (group == GROUPS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
        if (threadIdx.x == GROUPS * GROUP_THREADS) feed_keys(shared, map, job.keys.stats, share);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
        consume_keys<Width, F, Dense>(shared, job, group, share);
    }
}

// The driver's function is looked up, so that the program starts without libcuda.
Status map_keys(const KeySet &keys, CUtensorMap &map, Error *error) {
    void *function = nullptr;
    CUDA_TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    const cuuint64_t shape[] = {HOPPER_DIM, cuuint64_t(keys.count)}, row_bytes = HOPPER_DIM;
    const cuuint32_t box[] = {HOPPER_DIM, STAGE_KEYS}, strides[] = {1, 1};
    const CUresult result = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
        &map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, const_cast<void *>(keys.vectors), shape, &row_bytes, box, strides,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return result == CUDA_SUCCESS ? STATUS_OK
                                  : FAIL(error, STATUS_FAILED, "the driver refused a tensor map: error %d", result);
}

// Into how many parts the keys are cut. Many parts even out ragged rows, but each has to load the rows again. So it
// takes the number, down to half the usual one, that wastes least in loading and in the last wave.
int count_segments(const Cuda &cuda, int row_blocks, int key_blocks) {
    constexpr int WAVES = 32, SEGMENT_BLOCKS = 16;
    constexpr double LOADING = 0.4; // in the time of a block of keys
    const int one_wave = std::clamp(cuda.multiprocessors / row_blocks, 1, key_blocks);
    const int usual =
        std::max(one_wave, std::min(key_blocks / SEGMENT_BLOCKS, CEIL_DIV(WAVES * cuda.multiprocessors, row_blocks)));
    const auto time_of = [&](int segments) {
        const int waves = CEIL_DIV(row_blocks * segments, cuda.multiprocessors);
        return waves * (double(key_blocks) / segments + LOADING);
    };
    int best = usual;
    for (int segments = std::max(one_wave, CEIL_DIV(usual, 2)); segments < usual; segments++)
        if (time_of(segments) < time_of(best)) best = segments;
    return best;
}

template <int Width, Formula F> Status launch_scan(Cuda &cuda, const ScanJob &job, Error *error) {
    const int row_blocks = CEIL_DIV(job.rows.count, GROUPS * GROUP_ROWS<Width>);
    const int segments = count_segments(cuda, row_blocks, CEIL_DIV(job.keys.count, BLOCK_KEYS));
    CUtensorMap map;
    TRY(map_keys(job.keys, map, error));
    // A list is usually empty, and then one wave of blocks ends soonest.
    const int blocks = job.rows.list.rows ? std::max(cuda.multiprocessors, row_blocks) : row_blocks * segments;
    const LaunchGrid grid = {dim3(blocks), THREADS, sizeof(ScanShared)};
    return launch(cuda, error, grid, job.dense ? scan<Width, F, true> : scan<Width, F, false>, map, job);
}

template <int... Widths> struct BoundWidths {
    static int at_least(int vectors) {
        for (const int width : {Widths...})
            if (width >= vectors) return width;
        return 0;
    }
    template <Formula F> static Status launch_fitting(Cuda &cuda, const ScanJob &job, Error *error) {
        Status status = STATUS_FAILED;
        ((status = job.rows.width == Widths ? launch_scan<Widths, F>(cuda, job, error) : status), ...);
        return status;
    }
};
using Widths = BoundWidths<8, 14, 16, 24, 28, 32, 48, 64>;

} // namespace

int hopper_bound_width(int vectors) {
    return Widths::at_least(vectors);
}

Status hopper_scan(Cuda &cuda, const ScanJob &job, Error *error) {
    if (job.formula == BOUND_ABS) return Widths::launch_fitting<BOUND_ABS>(cuda, job, error);
    if (job.formula == BOUND_RELU) return Widths::launch_fitting<BOUND_RELU>(cuda, job, error);
    return job.rows.width == 32 ? launch_scan<32, SCORE>(cuda, job, error) : launch_scan<64, SCORE>(cuda, job, error);
}
