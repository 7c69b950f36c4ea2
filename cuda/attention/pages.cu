// Quest. A page's score, the sum over channels of max(q * minimum, q * maximum), is the product of the query's
// negative part with the minima plus that of its positive part with the maxima.
#include "cuda/attention/field.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int WARPS = 8;

// A block to a page.
__global__ void bound_page(KvCache cache, PageIndex index, int first_page, int end) {
    const size_t sequence = blockIdx.y, dim = cache.dim;
    const int page = first_page + int(blockIdx.x);
    for (size_t column = threadIdx.x; column < dim; column += blockDim.x) {
        float low = INFINITY, high = -INFINITY;
#pragma unroll 16
        for (int i = 0; i < index.page_keys; i++) {
            const int key = min(page * index.page_keys + i, end - 1);
            const float element = load_element(cache.type, cache.k, (sequence * cache.capacity + key) * dim + column);
            low = fminf(low, element), high = fmaxf(high, element);
        }
        const size_t place = (sequence * index.pages + page) * 2 * dim + column;
        store_element(cache.type, index.bounds, place, low);
        store_element(cache.type, index.bounds, place + dim, high);
    }
}

template <DType Type, int Chunks>
__global__ __launch_bounds__(32 * WARPS) void score_pages(Field field, PageIndex index, float *scores) {
    const KvCache &cache = field.cache;
    const size_t start = size_t(blockIdx.x) * index.pages * 2;
    const int stride = int(gridDim.y) * WARPS * BATCH_KEYS;
    for (int first = field.first + (int(blockIdx.y) * WARPS + warp_id()) * BATCH_KEYS; first < field.end;
         first += stride) {
        const int page = first + batch_slot(), row = 2 * min(page, field.end - 1);
        const KeyBatch<Type, Chunks> minima(index.bounds, start, row, cache.dim),
            maxima(index.bounds, start, row + 1, cache.dim);
        write_scores(field.decode.rule, cache.group, scores, field.pitch, page, page < field.end, [&](size_t head) {
            WarpRow<Chunks> below = WarpRow<Chunks>::template load<Type>(field.decode.q, head, cache.dim), above = {};
            for (int i = 0; i < Chunks; i++) {
                const float4 q = below.parts[i];
                above.parts[i] = {fmaxf(q.x, 0), fmaxf(q.y, 0), fmaxf(q.z, 0), fmaxf(q.w, 0)};
                below.parts[i] = add_scaled(q, -1, above.parts[i]);
            }
            float sums[BATCH_KEYS] = {};
            minima.add_dots(sums, below);
            maxima.add_dots(sums, above);
            return sum_by_slot(sums);
        });
    }
}

} // namespace

Status cuda_page_bounds(Backend *backend, const KvCache *cache, const PageIndex *index, int first, int end,
                        Error *error) {
    const int first_page = first / index->page_keys;
    const Grid grid = {dim3(CEIL_DIV(end, index->page_keys) - first_page, cache->sequences), 128};
    return launch(cuda_of(backend), error, grid, bound_page, *cache, *index, first_page, end);
}

Status cuda_page_step(Backend *backend, const KvCache *cache, const PageIndex *index, const Decode *decode,
                      Error *error) {
    Cuda &cuda = cuda_of(backend);
    const Field field = {*cache,
                         *decode,
                         nullptr,
                         index->pages,
                         decode->first / index->page_keys,
                         CEIL_DIV(decode->end, index->page_keys),
                         index->page_keys};
    float *scores = nullptr;
    TRY(carve_scratch(cuda, error,
                      [&](Carver &carve) { carve(scores, size_t(decode_lists(cache, decode->rule)) * index->pages); }));
    const int blocks = std::min(CEIL_DIV(field.end - field.first, WARPS * BATCH_KEYS),
                                CEIL_DIV(32 * cuda.multiprocessors, cache->sequences));
    TRY(with_row_shape(cache->type, cache->dim, [&](auto type, auto chunks) {
        return launch(cuda, error, {dim3(cache->sequences, blocks), 32 * WARPS}, score_pages<type(), chunks()>, field,
                      *index, scores);
    }));
    TRY(mark_stage(cuda, "scan", error));
    TRY(select_field(cuda, field, scores, error));
    return cuda_attend_listed(backend, cache, decode, nullptr, error);
}
