// Sorts the lists that are too long for selection to leave in order, a block to a row. Each -1 stands last already, and
// stays there.
#include "cuda/indexer/ascending.cuh"
#include "cuda/indexer/stages.cuh"

namespace {

constexpr int THREADS = 512, ITEMS = 8;

// The list has at most ITEMS * THREADS places.
__global__ __launch_bounds__(THREADS) void sort_by_bits(RowSet rows, int key_count, int top_k, int32_t *ids) {
    int32_t *list = ids + size_t(blockIdx.x) * top_k;
    int keys[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        const int place = i * THREADS + int(threadIdx.x);
        keys[i] = place < top_k ? list[place] : -1;
    }
    write_ascending<THREADS, ITEMS * THREADS>(list, top_k, rows.visible(int(blockIdx.x), key_count), [&](auto visit) {
#pragma unroll
        for (const int key : keys) visit(key);
    });
}

// A bitonic network whose comparisons all point one way, so it takes any length. Without its sign, -1 is the largest.
__global__ __launch_bounds__(THREADS) void sort_by_network(int top_k, int32_t *ids) {
    uint32_t *list = reinterpret_cast<uint32_t *>(ids) + size_t(blockIdx.x) * top_k;
    for (int run = 1; run < top_k; run *= 2)
        for (int distance = run; distance > 0; distance /= 2) {
            for (int low = int(threadIdx.x); low < top_k; low += THREADS) {
                const int high = low ^ (distance == run ? 2 * run - 1 : distance);
                if (high < low || high >= top_k) continue;
                const uint32_t first = list[low], second = list[high];
                list[low] = min(first, second);
                list[high] = max(first, second);
            }
            __syncthreads();
        }
}

} // namespace

Status sort_lists(Cuda &cuda, const IndexerChunk &chunk, int32_t *ids, Error *error) {
    const LaunchGrid grid = {dim3(chunk.rows), THREADS};
    if (chunk.top_k > ITEMS * THREADS) return launch(cuda, error, grid, sort_by_network, chunk.top_k, ids);
    RowSet rows = {};
    rows.ks = chunk.ks;
    rows.ke = chunk.ke;
    return launch(cuda, error, grid, sort_by_bits, rows, chunk.keys, chunk.top_k, ids);
}
