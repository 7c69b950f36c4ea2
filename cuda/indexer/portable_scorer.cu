// The scorer for GPUs without wgmma, and for inputs that wgmma does not take. Warps work alone, 32 keys at a time.
#include "cuda/indexer/request_job.cuh"
#include "cuda/indexer/warp_keys.cuh"

namespace {

constexpr int WARPS = 8, THREADS = 32 * WARPS, SCAN_ROWS = 64, RANGE_KEYS = 16 * BLOCK_KEYS;

// A warp keeps its keys and walks SCAN_ROWS rows. It covers every key of a block that a row sees any of.
template <class Keys> __global__ __launch_bounds__(THREADS) void scan(const __grid_constant__ ScanJob job) {
    const int first = int(blockIdx.y) * SCAN_ROWS, end = min(first + SCAN_ROWS, job.rows.taken());
    if (first >= end) return;
    const int key = int(blockIdx.x * THREADS + threadIdx.x), block_key = key / BLOCK_KEYS * BLOCK_KEYS;
    const Keys keys(job.keys, min(key, job.keys.count - 1));
    const KeyStats stats = job.keys.stats[key];
    for (int i = first; i < end; i++) {
        const int row = job.rows.row_at(i);
        const int2 visible = job.rows.visible(row, job.keys.count);
        if (max(block_key, visible.x) >= min(block_key + BLOCK_KEYS, visible.y)) continue;
        const Cutoff cutoff = job.cutoffs ? job.cutoffs[row] : Cutoff{};
        const float sum =
            keys.sum(job.rows, row, job.formula, job.formula == BOUND_ABS ? INFINITY : cutoff.auxiliary_cap);
        const float constant = job.dense ? cutoff.constant : cutoff.margin_constant();
        const float value = job.formula == SCORE ? fmaf(sum, stats.scale, constant)
                                                 : fmaf(fmaf(cutoff.per_size, stats.size, sum), stats.scale,
                                                        fmaf(cutoff.per_distance, stats.distance, constant));
        const size_t place = i * job.keys.pitch() + key;
        if (job.dense)
            job.dense[place] = value;
        else if (const uint32_t passed = __ballot_sync(ALL_LANES, !(value < 0)); lane_id() == 0)
            job.bitmap[place / 32] = passed;
    }
}

template <class Keys> DEVICE float score_of(const RowSet &rows, int row, const KeySet &keys, int key) {
    return fmaf(Keys(keys, key).sum(rows, row, SCORE, 0), keys.scales[key], 0);
}

// The first `count` lanes hold a key each.
template <class Keys> DEVICE void rescore_keys(const RescoreJob &job, int row, const int *list, int count) {
    const int key = list[min(lane_id(), count - 1)];
    const float score = score_of<Keys>(job.rows, row, job.keys, key);
    if (lane_id() >= count || !(score >= job.cutoffs[row].threshold)) return;
    const CandidateLists &lists = job.candidates;
    const int place = atomicAdd(&lists.counts[row], 1);
    if (place < lists.capacity) lists.ranks[size_t(row) * lists.capacity + place] = pair_rank(score, key);
}

// A warp takes one row and a range of keys, and scores whenever it has found 32 survivors.
template <class Keys> __global__ __launch_bounds__(THREADS) void rescore(const __grid_constant__ RescoreJob job) {
    __shared__ int lists[WARPS][BLOCK_KEYS + 32];
    int *list = lists[warp_id()], count = 0;
    const int row = int(blockIdx.x) * WARPS + warp_id();
    if (row >= job.rows.count) return;
    const int2 visible = job.rows.visible(row, job.keys.count);
    const int first = max(visible.x, int(blockIdx.y) * RANGE_KEYS),
              end = min(visible.y, int(blockIdx.y + 1) * RANGE_KEYS);
    for (int block_key = first / BLOCK_KEYS * BLOCK_KEYS; block_key < end && first < end; block_key += BLOCK_KEYS) {
        const int base = block_key + 32 * lane_id();
        const auto below = [&](int key) { return uint32_t((uint64_t(1) << min(max(key - base, 0), 32)) - 1); };
        uint32_t word = job.bitmap[(row * job.keys.pitch() + base) / 32] & below(end) & ~below(first);
        const int from_here = suffix_sum(__popc(word));
        for (int place = count + from_here; word != 0; word &= word - 1) list[--place] = base + __ffs(int(word)) - 1;
        __syncwarp();
        const int wanted = block_key + BLOCK_KEYS < end ? 32 : 1;
        for (count += uniform(from_here); count >= wanted; count = max(count - 32, 0))
            rescore_keys<Keys>(job, row, list + max(count - 32, 0), min(count, 32));
        __syncwarp();
    }
}

// A warp's 32 keys lie in one page.
template <class Keys>
__global__ __launch_bounds__(THREADS) void score_requests(const __grid_constant__ RequestJob job) {
    job.for_each_stretch<THREADS>([&](int row, int first, int count) {
        const int end = first + count;
        for (int warp_key = first + 32 * warp_id(); warp_key < end; warp_key += THREADS) {
            const int key = warp_key + lane_id();
            const float score =
                score_of<Keys>(job.rows, row, job.keys_in(job.page_of(row, warp_key), warp_key), min(key, end - 1));
            if (key < end) job.scores[row * job.score_pitch + key] = score;
        }
    });
    job.clear_outboxes();
}

int padded_width(int vectors) {
    return ROUND_UP(vectors, VECTOR_BATCH);
}

template <class Keys> Scorer scorer_of(DType vector_type) {
    Scorer scorer = {vector_type, false, padded_width, padded_width};
    scorer.scan = [](Cuda &cuda, const ScanJob &job, Error *error) {
        const dim3 blocks(job.keys.pitch() / THREADS, CEIL_DIV(job.rows.count, SCAN_ROWS));
        return launch(cuda, error, {blocks, THREADS}, scan<Keys>, job);
    };
    scorer.rescore = [](Cuda &cuda, const RescoreJob &job, Error *error) {
        const dim3 blocks(CEIL_DIV(job.rows.count, WARPS), CEIL_DIV(job.keys.count, RANGE_KEYS));
        return launch(cuda, error, {blocks, THREADS}, rescore<Keys>, job);
    };
    scorer.score_requests = [](Cuda &cuda, const RequestJob &job, Error *error) {
        return launch(cuda, error, {dim3(16 * cuda.multiprocessors), THREADS}, score_requests<Keys>, job);
    };
    return scorer;
}

} // namespace

Scorer portable_scorer(DType key_type, int dim) {
    if (!TensorKeys<DTYPE_F16>::fits(key_type, dim)) return scorer_of<PlainKeys>(DTYPE_F32);
    return key_type == DTYPE_BF16 ? scorer_of<TensorKeys<DTYPE_BF16>>(DTYPE_BF16)
                                  : scorer_of<TensorKeys<DTYPE_F16>>(DTYPE_F16);
}
