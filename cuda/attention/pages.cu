// Quest. A page's score, the sum over channels of max(q * minimum, q * maximum), is the product of the query's
// negative part with the minima plus that of its positive part with the maxima.
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"
#include "cuda/attention/key_tiles.cuh"
#include "cuda/attention/scored_select.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int WARPS = 4;

// Where the bounds of a sequence of the batch start, in rows.
DEVICE size_t first_bound(const KvCache &cache, const Decode &decode, const PageIndex &index, int sequence) {
    const size_t slot = slot_of(decode, sequence / cache.kv_heads);
    return (slot * cache.kv_heads + sequence % cache.kv_heads) * index.pages * 2;
}

// A block bounds the page that lies `back` before the last full one, if a new key completed it.
template <DType Type>
DEVICE void bound_page(const KvCache &cache, const Decode &decode, const PageIndex &index, int sequence, int back) {
    constexpr int BATCH = 16;
    const Request request(cache, decode, sequence / cache.kv_heads);
    const int page = request.end / index.page_keys - 1 - back, first = page * index.page_keys;
    if (page < 0 || first + index.page_keys <= request.end - decode.new_keys) return;
    const size_t dim = cache.dim, place = (first_bound(cache, decode, index, sequence) + 2 * size_t(page)) * dim;
    for (size_t column = threadIdx.x; column - lane_id() < dim; column += blockDim.x) {
        float low = INFINITY, high = -INFINITY, nan = 0;
#pragma unroll 1
        for (int done = 0; done < index.page_keys; done += BATCH) {
            // Each lane locates one key, so that no branch lies between the loads and all are in flight at once.
            const int key = first + min(done + lane_id(), index.page_keys - 1);
            const size_t row = request.row_place(cache, cache.k_strides, sequence % cache.kv_heads, key);
            float elements[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                elements[i] = load_element(Type, cache.k, __shfl_sync(ALL_LANES, row, i) + min(column, dim - 1));
            for (const float element : elements) {
                low = fminf(low, element);
                high = fmaxf(high, element);
                if (isnan(element)) nan = element;
            }
        }
        if (column >= dim) return;
        store_element(Type, index.bounds, place + column, low + nan);
        store_element(Type, index.bounds, place + dim + column, high + nan);
    }
}

template <DType Type>
__global__ void bound_pages(const __grid_constant__ KvCache cache, const __grid_constant__ Decode decode,
                            PageIndex index) {
    bound_page<Type>(cache, decode, index, int(blockIdx.y), int(blockIdx.x));
}

// Scores a run of pages on tensor cores. An SM has room for one more block, which may be one that bounds a page.
template <DType Type> struct PageTile {
    static constexpr DType TYPE = Type;
    static constexpr int PAGES = SCORED_ROWS, RESIDENT_BLOCKS = 2;

    // The sequence's bounds start at row `start`.
    static DEVICE void score(const ScoringHeads &heads, const void *bounds, size_t start, int first, int end) {
        const int dim = heads.cache.dim;
        const auto minima_of = [&](int row) { return (start + 2 * size_t(min(first + row, end - 1))) * dim; };
        const KeyTile<Type> minima(bounds, dim, minima_of),
            maxima(bounds, dim, [&](int row) { return minima_of(row) + dim; });
        heads.score_tile(first, end, [&](auto &sums, const QuarterRow &query) {
            minima.add_dots(sums, query.of_sign(true));
            maxima.add_dots(sums, query.of_sign(false));
        });
    }
};

// The same in fp32 arithmetic.
template <DType Type, int Chunks> struct PageBatch {
    static constexpr DType TYPE = Type;
    static constexpr int PAGES = BATCH_KEYS, RESIDENT_BLOCKS = 4;

    static DEVICE void score(const ScoringHeads &heads, const void *bounds, size_t start, int first, int end) {
        const KvCache &cache = heads.cache;
        const int page = first + batch_slot(), row = 2 * min(page, end - 1);
        const KeyBatch<Type, Chunks> minima(bounds, start, row, cache.dim), maxima(bounds, start, row + 1, cache.dim);
        write_scores(heads.decode.rule, heads.count, heads.scores, heads.pitch, page, page < end, [&](int head) {
            WarpRow<Chunks> below = load_query<Type, Chunks>(cache, heads.decode, heads.request, heads.first + head),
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
};

// A page that a step's one new key completes is the last, whose score does not matter. So the first block of each
// sequence bounds it while the others score.
template <class Run>
__global__ __launch_bounds__(32 * WARPS) void score_pages(const __grid_constant__ ScoredJob job, PageIndex index,
                                                          float *scores) {
    const KvCache &cache = job.cache;
    const int sequence = int(blockIdx.x);
    if (blockIdx.y == 0) return bound_page<Run::TYPE>(cache, job.decode, index, sequence, 0);
    const Request request(cache, job.decode, sequence / cache.kv_heads);
    const Places pages(job, request);
    const size_t start = first_bound(cache, job.decode, index, sequence);
    const int first_head = sequence % cache.kv_heads * cache.group, stride = int(gridDim.y - 1) * WARPS * Run::PAGES;
    const ScoringHeads heads = {cache, job.decode, request.number, first_head, cache.group, scores, job.pitch};
    for (int first = pages.first + (int(blockIdx.y - 1) * WARPS + warp_id()) * Run::PAGES; first < pages.end;
         first += stride)
        Run::score(heads, index.bounds, start, first, pages.end);
}

template <class Run>
Status launch_scoring(Cuda &cuda, const ScoredJob &job, const PageIndex &index, float *scores, Error *error) {
    const int blocks = job.scoring_blocks(cuda, job.cache.sequences, WARPS * Run::PAGES, Run::RESIDENT_BLOCKS);
    return launch(cuda, error, {dim3(job.cache.sequences, 1 + blocks), 32 * WARPS}, score_pages<Run>, job, index,
                  scores);
}

Status bound_new_pages(Cuda &cuda, const KvCache &cache, const Decode &decode, const PageIndex &index, Error *error) {
    const LaunchGrid grid = {dim3(CEIL_DIV(decode.new_keys, index.page_keys), cache.sequences), 128};
    return with_cache_type(
        cache.type, [&](auto type) { return launch(cuda, error, grid, bound_pages<type()>, cache, decode, index); });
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
    if (!scores_on_tensor_cores(*cache))
        TRY(with_row_shape(cache->type, cache->dim, [&](auto type, auto chunks) {
            return launch_scoring<PageBatch<type(), chunks()>>(cuda, job, *index, scores, error);
        }));
    else if (cache->type == DTYPE_F16)
        TRY(launch_scoring<PageTile<DTYPE_F16>>(cuda, job, *index, scores, error));
    else
        TRY(launch_scoring<PageTile<DTYPE_BF16>>(cuda, job, *index, scores, error));
    TRY(mark_stage(cuda, "scan", error));
    return select_scored(cuda, job, scores, error);
}
