// Quest. A page's score, the sum over channels of max(q * minimum, q * maximum), is the product of the query's
// negative part with the minima plus that of its positive part with the maxima. A warp scores eight pages at a time.
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"
#include "cuda/attention/scored_select.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int WARPS = 8;

// Where the bounds of a sequence of the batch start, in rows.
DEVICE size_t first_bound(const KvCache &cache, const Decode &decode, const PageIndex &index, int sequence) {
    const size_t slot = slot_of(decode, sequence / cache.kv_heads);
    return (slot * cache.kv_heads + sequence % cache.kv_heads) * index.pages * 2;
}

// A block bounds the page that lies `back` before the last full one, if a new key completed it.
DEVICE void bound_page(const KvCache &cache, const Decode &decode, const PageIndex &index, int sequence, int back) {
    const Request request(cache, decode, sequence / cache.kv_heads);
    const int page = request.end / index.page_keys - 1 - back, first = page * index.page_keys;
    if (page < 0 || first + index.page_keys <= request.end - decode.new_keys) return;
    const size_t dim = cache.dim, place = (first_bound(cache, decode, index, sequence) + 2 * size_t(page)) * dim;
    for (size_t column = threadIdx.x; column < dim; column += blockDim.x) {
        float low = INFINITY, high = -INFINITY, nan = 0;
#pragma unroll 16
        for (int i = 0; i < index.page_keys; i++) {
            const size_t row = request.row_place(cache, cache.k_strides, sequence % cache.kv_heads, first + i);
            const float element = load_element(cache.type, cache.k, row + column);
            low = fminf(low, element);
            high = fmaxf(high, element);
            if (isnan(element)) nan = element;
        }
        store_element(cache.type, index.bounds, place + column, low + nan);
        store_element(cache.type, index.bounds, place + dim + column, high + nan);
    }
}

__global__ void bound_pages(const __grid_constant__ KvCache cache, const __grid_constant__ Decode decode,
                            PageIndex index) {
    bound_page(cache, decode, index, int(blockIdx.y), int(blockIdx.x));
}

// A page that a step's one new key completes is the last, whose score does not matter. So the first block of each
// sequence bounds it while the others score.
template <DType Type, int Chunks>
__global__ __launch_bounds__(32 * WARPS) void score_pages(const __grid_constant__ ScoredJob job, PageIndex index,
                                                          float *scores) {
    const KvCache &cache = job.cache;
    const int sequence = int(blockIdx.x);
    if (blockIdx.y == 0) return bound_page(cache, job.decode, index, sequence, 0);
    const Request request(cache, job.decode, sequence / cache.kv_heads);
    const Places pages(job, request);
    const size_t start = first_bound(cache, job.decode, index, sequence);
    const int first_head = sequence % cache.kv_heads * cache.group, stride = int(gridDim.y - 1) * WARPS * BATCH_KEYS;
    for (int first = pages.first + (int(blockIdx.y - 1) * WARPS + warp_id()) * BATCH_KEYS; first < pages.end;
         first += stride) {
        const int page = first + batch_slot(), row = 2 * min(page, pages.end - 1);
        const KeyBatch<Type, Chunks> minima(index.bounds, start, row, cache.dim),
            maxima(index.bounds, start, row + 1, cache.dim);
        write_scores(job.decode.rule, cache.group, scores, job.pitch, page, page < pages.end, [&](int head) {
            WarpRow<Chunks> below = load_query<Type, Chunks>(cache, job.decode, request.number, first_head + head),
                            above = {};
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

Status bound_new_pages(Cuda &cuda, const KvCache &cache, const Decode &decode, const PageIndex &index, Error *error) {
    const LaunchGrid grid = {dim3(CEIL_DIV(decode.new_keys, index.page_keys), cache.sequences), 128};
    return launch(cuda, error, grid, bound_pages, cache, decode, index);
}

} // namespace

Status cuda_page_bounds(Backend *backend, const KvCache *cache, const PageIndex *index, int first, int end,
                        Error *error) {
    Decode decode = {};
    decode.end = end;
    decode.new_keys = end - first;
    return bound_new_pages(cuda_of(backend), *cache, decode, *index, error);
}

Status cuda_page_step(Backend *backend, const KvCache *cache, const PageIndex *index, const Decode *decode,
                      Error *error) {
    Cuda &cuda = cuda_of(backend);
    ScoredJob job = {.cache = *cache,
                     .decode = *decode,
                     .pitch = index->pages,
                     .place_keys = index->page_keys,
                     .has_open_page = true};
    if (decode->new_keys > 1) {
        TRY(bound_new_pages(cuda, *cache, *decode, *index, error));
        TRY(mark_stage(cuda, "append", error));
        job.decode.new_keys = 0;
    }
    float *scores = nullptr;
    TRY(carve_scratch(cuda, error,
                      [&](Carver &carve) { carve(scores, size_t(decode_lists(cache, decode->rule)) * index->pages); }));
    const int blocks = std::min(CEIL_DIV(job.most_places(), WARPS * BATCH_KEYS),
                                CEIL_DIV(32 * cuda.multiprocessors, cache->sequences));
    TRY(with_row_shape(cache->type, cache->dim, [&](auto type, auto chunks) {
        return launch(cuda, error, {dim3(cache->sequences, 1 + blocks), 32 * WARPS}, score_pages<type(), chunks()>, job,
                      *index, scores);
    }));
    TRY(mark_stage(cuda, "scan", error));
    return select_scored(cuda, job, scores, error);
}
