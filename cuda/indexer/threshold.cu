// Chooses the keys that are scored in full first, and takes each row's threshold from their scores.
#include "cuda/indexer/block_select.cuh"
#include "cuda/indexer/stages.cuh"

namespace {

constexpr int THREADS = 256, MAXIMA = 4 * THREADS;

DEVICE uint32_t scramble(uint32_t x) {
    x = (x + 1) * 0x9E3779B1U;
    x = (x ^ x >> 15) * 0x85EBCA77U;
    return x ^ x >> 13;
}

__global__ void place_sample(Pool pool) {
    const int i = int(blockIdx.x * THREADS + threadIdx.x);
    if (i < pool.count) pool.keys[i] = i * pool.stride + int(scramble(i) % pool.stride);
}

// Chance takes eight bits, so that the votes add up exactly in any order.
__global__ void start_claims(const int32_t *end, int recent, int keys, float *claims) {
    const int key = int(blockIdx.x * THREADS + threadIdx.x);
    if (key < keys) claims[key] = float(key < *end && key >= *end - recent) + float(scramble(key) >> 24) / 256;
}

__global__ void add_votes(const int32_t *ids, int count, float *claims) {
    const int i = int(blockIdx.x * THREADS + threadIdx.x);
    if (i < count && ids[i] >= 0) atomicAdd(&claims[ids[i]], 2.0F);
}

__global__ void set_known(ScanJob job, BitOrder order, const int32_t *known, int known_count, RowChoice choice,
                          Cutoff *cutoffs) {
    const size_t row = blockIdx.x;
    const int2 visible = job.rows.visible(int(row), job.keys.count);
    for (int i = int(threadIdx.x); i < known_count; i += THREADS) {
        const int key = known[size_t(choice.at(int(row))) * known_count + i];
        if (key >= visible.x && key < visible.y)
            atomicOr(&job.bitmap[row * job.keys.pitch() / 32 + order.word_of(key)], order.mask_of(key));
    }
    if (threadIdx.x == 0) cutoffs[row] = {-INFINITY};
}

// The n-th best of the maxima of MAXIMA groups is at most the sample's n-th best, and takes only one pass over it.
DEVICE void find_maxima(const Pool &pool, const float *scores, int2 visible, uint64_t *maxima) {
    const int first = CEIL_DIV(visible.x, pool.stride), end = visible.y / pool.stride;
    float best[4] = {};
    int places[] = {-1, -1, -1, -1};
#pragma unroll 4
    for (int place = first / 4 * 4 + 4 * int(threadIdx.x); place < end; place += MAXIMA) {
        const float4 four = __ldcs(reinterpret_cast<const float4 *>(scores + place));
        const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (place + i >= first && place + i < end && (places[i] < 0 || values[i] > best[i]))
                best[i] = values[i], places[i] = place + i;
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        maxima[i * THREADS + threadIdx.x] = places[i] < 0 ? 0 : pair_rank(best[i], pool.keys[places[i]]);
}

__global__ __launch_bounds__(THREADS) void find_threshold(Pool pool, RowSet rows, int rank, Cutoff *cutoffs,
                                                          int32_t *probes) {
    __shared__ uint64_t maxima[MAXIMA];
    const size_t row = blockIdx.x;
    const int2 visible = {rows.ks[row], rows.ke[row]};
    const float *scores = pool.scores + row * pool.pitch;
    const int32_t *keys = pool.keys + (pool.counts ? row * pool.pitch : 0);
    if (pool.stride > 0) find_maxima(pool, scores, visible, maxima);
    const int count = pool.stride > 0 ? MAXIMA : pool.counts ? pool.counts[row] : pool.count;
    const auto load = [&](int i) {
        if (pool.stride > 0) return maxima[i];
        return keys[i] >= visible.x && keys[i] < visible.y ? pair_rank(scores[i], keys[i]) : 0;
    };
    auto best = best_ranks<THREADS>(count, rank, load);
    const float threshold = best.found == rank ? best.lowest_score() : -INFINITY;
    if (threadIdx.x == 0) cutoffs[row] = {threshold};
    if (probes) best_ranks<THREADS>(count, BEST_PROBES, load).list(probes + row * BEST_PROBES, BEST_PROBES);
}

Grid thread_for_each(int count) {
    return {dim3(CEIL_DIV(count, THREADS)), THREADS};
}

} // namespace

Status draw_sample(Cuda &cuda, const Pool &pool, Error *error) {
    return launch(cuda, error, thread_for_each(pool.count), place_sample, pool);
}

Status rank_seeds(Cuda &cuda, const int32_t *ids, int id_count, const int32_t *end, int recent, int keys, float *claims,
                  Error *error) {
    TRY(launch(cuda, error, thread_for_each(keys), start_claims, end, recent, keys, claims));
    return launch(cuda, error, thread_for_each(id_count), add_votes, ids, id_count, claims);
}

Status mark_known(Cuda &cuda, const ScanJob &job, BitOrder order, const int32_t *known, int known_count,
                  RowChoice choice, Cutoff *cutoffs, Error *error) {
    CUDA_TRY(cudaMemsetAsync(job.bitmap, 0, job.rows.count * job.keys.pitch() / 8, cuda.stream));
    return launch(cuda, error, {dim3(job.rows.count), THREADS}, set_known, job, order, known, known_count, choice,
                  cutoffs);
}

Status find_thresholds(Cuda &cuda, const Pool &pool, const RowSet &rows, int top_k, Cutoff *cutoffs, int32_t *probes,
                       Error *error) {
    const int rank = pool.stride > 0 ? sample_rank(float(top_k) / float(pool.stride)) : top_k;
    return launch(cuda, error, {dim3(rows.count), THREADS}, find_threshold, pool, rows, rank, cutoffs, probes);
}
