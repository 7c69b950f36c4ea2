// Exact scores of all visible keys or of candidates, and the selections by them. A warp scores eight keys at a time, in
// fp32 arithmetic.
#include "cuda/attention/attended_rows.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"
#include "cuda/attention/scored_select.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int SCORE_WARPS = 8;

ScoredJob visible_keys(const KvCache &cache, const Decode &decode) {
    return {.cache = cache, .decode = decode, .pitch = cache.capacity, .place_keys = 1};
}

// Without candidates the heads of a sequence read its keys once, whatever the rule.
__host__ __device__ int heads_of_block(const ScoredJob &job) {
    return job.candidates ? heads_of_list(job.cache, job.decode) : job.cache.group;
}

template <DType Type, int Chunks>
__global__ __launch_bounds__(32 * SCORE_WARPS,
                             Type == DTYPE_BF16 ? 5 : 4) void score(const __grid_constant__ ScoredJob job,
                                                                    float *scores) {
    const KvCache &cache = job.cache;
    const int heads = heads_of_block(job), request_heads = cache.kv_heads * cache.group;
    const Request request(cache, job.decode, int(blockIdx.x) * heads / request_heads);
    const int first_head = int(blockIdx.x) * heads % request_heads, kv_head = first_head / cache.group;
    const Places places(job, request);
    const int stride = int(gridDim.y) * SCORE_WARPS * BATCH_KEYS;
    for (int first = places.first + (int(blockIdx.y) * SCORE_WARPS + warp_id()) * BATCH_KEYS; first < places.end;
         first += stride) {
        const int place = first + batch_slot();
        const KeyBatch<Type, Chunks> batch(cache, false, request, kv_head, places.key_at(int(blockIdx.x), place));
        write_scores(job.decode.rule, heads, scores, job.pitch, place, place < places.end, [&](int head) {
            return batch.dots(load_query<Type, Chunks>(cache, job.decode, request.number, first_head + head));
        });
    }
}

Status score_places(Cuda &cuda, const ScoredJob &job, float *scores, Error *error) {
    const int columns = job.cache.sequences * job.cache.group / heads_of_block(job);
    const int blocks =
        std::min(CEIL_DIV(job.most_places(), SCORE_WARPS * BATCH_KEYS), CEIL_DIV(32 * cuda.multiprocessors, columns));
    TRY(with_row_shape(job.cache.type, job.cache.dim, [&](auto type, auto chunks) {
        return launch(cuda, error, {dim3(columns, blocks), 32 * SCORE_WARPS}, score<type(), chunks()>, job, scores);
    }));
    return mark_stage(cuda, "score", error);
}

} // namespace

Status cuda_score_keys(Backend *backend, const KvCache *cache, const Decode *decode, float *scores, Error *error) {
    if (decode->rule == GROUP_MASS) return score_by_mass(cuda_of(backend), *cache, *decode, scores, error);
    return score_places(cuda_of(backend), visible_keys(*cache, *decode), scores, error);
}

Status cuda_select_top(Backend *backend, const KvCache *cache, const Decode *decode, const float *scores,
                       Error *error) {
    if (!scores) return attend_rows(cuda_of(backend), {*cache, *decode, FORCED, nullptr}, error);
    return select_scored(cuda_of(backend), visible_keys(*cache, *decode), scores, error);
}

Status cuda_rerank(Backend *backend, const KvCache *cache, const Decode *decode, const int32_t *candidates, int count,
                   Error *error) {
    Cuda &cuda = cuda_of(backend);
    float *scores = nullptr;
    TRY(carve_scratch(cuda, error,
                      [&](Carver &carve) { carve(scores, size_t(decode_lists(cache, decode->rule)) * count); }));
    const ScoredJob job = {
        .cache = *cache, .decode = *decode, .candidates = candidates, .pitch = count, .place_keys = 1};
    TRY(score_places(cuda, job, scores, error));
    return select_scored(cuda, job, scores, error);
}
