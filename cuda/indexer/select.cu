// The final selection, a block to a row: from its candidates, or from all its scores.
#include <cfloat>

#include "cuda/indexer/block_select.cuh"
#include "cuda/indexer/stages.cuh"

namespace {

constexpr int THREADS = 256, HELD_CANDIDATES = 14; // of a thread; enough for most rows at a top-k of 2,048

// Finding as many keys that reach the threshold as the row needs proves that threshold.
__global__ __launch_bounds__(THREADS, 4) void select_listed(RowSet rows, int keys, CandidateLists lists, int top_k,
                                                            int32_t *ids, int32_t *failures, int *failure_count) {
    const size_t row = blockIdx.x, start = row * lists.capacity;
    const int count = lists.counts[row];
    const int2 visible = rows.visible(int(row), keys);
    if (count < min(top_k, visible.y - visible.x) || count > lists.capacity) {
        if (threadIdx.x == 0) failures[atomicAdd(failure_count, 1)] = int(row);
        return;
    }
    if (!ids) return;
    const auto load = [&](int i) { return lists.ranks[start + i]; };
    best_ranks<THREADS, HELD_CANDIDATES>(count, top_k, load).list_in_order(ids + row * top_k, top_k, visible);
}

constexpr int DENSE_THREADS = 512, DENSE_ROOM = 8192;

// A row's visible scores, read four at a time.
struct ScoreRow {
    const float *scores;
    int2 visible;

    // Calls visit(score, key) for the scores of every `stride`-th group of four, the groups shared among the block.
    template <class Visit> DEVICE void for_each(int stride, Visit visit) const {
        constexpr int BATCH = 4;
        const int64_t step = int64_t(4) * stride * DENSE_THREADS;
        for (int64_t first = visible.x / 4 * 4 + int64_t(4) * stride * threadIdx.x; first < visible.y;
             first += BATCH * step) {
            float4 fours[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                fours[i] = first + i * step < visible.y
                               ? __ldcs(reinterpret_cast<const float4 *>(scores + first + i * step))
                               : float4{-INFINITY, -INFINITY, -INFINITY, -INFINITY};
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const int key = int(first + i * step);
                visit(fours[i].x, key);
                visit(fours[i].y, key + 1);
                visit(fours[i].z, key + 2);
                visit(fours[i].w, key + 3);
            }
        }
    }
    DEVICE bool sees(int key) const {
        return key >= visible.x && key < visible.y;
    }
};

// A score that somewhat more than top_k of the row's almost surely reach, from the threads' maxima over a sample.
DEVICE float guess_threshold(const ScoreRow &row, int top_k, uint64_t *maxima) {
    // A short row is sampled more densely, since a thread with no part of the sample has no maximum.
    const int stride = min(max(CEIL_DIV(top_k, 64), 16), CEIL_DIV(row.visible.y - row.visible.x, 4 * DENSE_THREADS));
    const int rank = sample_rank(float(top_k) / float(stride));
    float largest = -INFINITY;
    row.for_each(stride, [&](float score, int key) { largest = row.sees(key) ? fmaxf(largest, score) : largest; });
    maxima[threadIdx.x] = pair_rank(largest, int(threadIdx.x));
    return best_ranks<DENSE_THREADS>(DENSE_THREADS, rank, [&](int i) { return maxima[i]; }).lowest_score();
}

// One pass gathers the scores that reach a sampled threshold. If they are too few or too many, the whole row is ranked.
__global__ __launch_bounds__(DENSE_THREADS, 2) void select_row(RowSet rows, KeySet keys, const float *scores, int top_k,
                                                               int32_t *ids) {
    extern __shared__ uint64_t passed[];
    __shared__ int count;
    if (int(blockIdx.x) >= rows.taken()) return;
    const int number = rows.row_at(int(blockIdx.x));
    const ScoreRow row = {scores + blockIdx.x * keys.pitch(), rows.visible(number, keys.count)};
    const int visible = row.visible.y - row.visible.x;
    if (threadIdx.x == 0) count = 0;
    const float threshold = fmaxf(visible > DENSE_ROOM ? guess_threshold(row, top_k, passed) : -INFINITY, -FLT_MAX);
    __syncthreads();
    row.for_each(1, [&](float score, int key) {
        if (!(score >= threshold) || !row.sees(key)) return;
        if (const int place = atomicAdd(&count, 1); place < DENSE_ROOM) passed[place] = pair_rank(score, key);
    });
    __syncthreads();
    const bool complete = count >= min(top_k, visible) && count <= DENSE_ROOM;
    const auto load = [&](int i) {
        return complete ? passed[i] : pair_rank(row.scores[row.visible.x + i], row.visible.x + i);
    };
    best_ranks<DENSE_THREADS>(complete ? count : visible, top_k, load)
        .list_in_order(ids + size_t(number) * top_k, top_k, row.visible);
}

__global__ __launch_bounds__(1024) void spread_row(CandidateLists lists, int first, size_t pitch, float *scores) {
    float *row = scores + blockIdx.x * pitch;
    for (size_t i = threadIdx.x; i < pitch / 4; i += blockDim.x)
        reinterpret_cast<float4 *>(row)[i] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
    __syncthreads();
    const size_t start = size_t(first + blockIdx.x) * lists.capacity;
    for (int i = int(threadIdx.x); i < min(lists.counts[first + blockIdx.x], lists.capacity); i += int(blockDim.x))
        row[rank_key(lists.ranks[start + i])] = rank_score(lists.ranks[start + i]);
}

} // namespace

Status select_candidates(Cuda &cuda, const RowSet &rows, int keys, const CandidateLists &candidates, int top_k,
                         int32_t *ids, int32_t *failures, int *failure_count, Error *error) {
    return launch(cuda, error, {dim3(rows.count), THREADS}, select_listed, rows, keys, candidates, top_k, ids, failures,
                  failure_count);
}

Status select_dense(Cuda &cuda, const RowSet &rows, const KeySet &keys, const float *scores, int top_k, int32_t *ids,
                    Error *error) {
    return launch(cuda, error, {dim3(rows.count), DENSE_THREADS, DENSE_ROOM * sizeof(uint64_t)}, select_row, rows, keys,
                  scores, top_k, ids);
}

Status spread_candidates(Cuda &cuda, const CandidateLists &candidates, int first, int count, size_t pitch,
                         float *scores, Error *error) {
    return launch(cuda, error, {dim3(count), 1024}, spread_row, candidates, first, pitch, scores);
}
