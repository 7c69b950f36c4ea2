// Exact scores of all visible keys or of candidates, and the selections by them.
#include "cuda/attention/field.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int SCORE_WARPS = 8;

Field visible_keys(const KvCache &cache, const Decode &decode) {
    return {cache, decode, nullptr, cache.capacity, decode.first, decode.end, 1};
}

template <DType Type, int Chunks>
__global__ __launch_bounds__(32 * SCORE_WARPS) void score(Field field, float *scores) {
    const KvCache &cache = field.cache;
    const int sequence = int(blockIdx.x) / (field.candidates && field.decode.rule == GROUP_HEAD ? cache.group : 1);
    // Without candidates the heads of a sequence read its keys once, whatever the rule.
    const int heads = field.candidates ? heads_of_list(cache, field.decode) : cache.group;
    const int stride = int(gridDim.y) * SCORE_WARPS * BATCH_KEYS;
    for (int first = field.first + (int(blockIdx.y) * SCORE_WARPS + warp_id()) * BATCH_KEYS; first < field.end;
         first += stride) {
        const int place = first + batch_slot(), key = field.key_at(int(blockIdx.x), place);
        const KeyBatch<Type, Chunks> batch(cache.k, size_t(sequence) * cache.capacity, key, cache.dim);
        write_scores(field.decode.rule, heads, scores, field.pitch, place, place < field.end, [&](size_t head) {
            return batch.dots(WarpRow<Chunks>::template load<Type>(field.decode.q, head, cache.dim));
        });
    }
}

Status score_field(Cuda &cuda, const Field &field, float *scores, Error *error) {
    const int lists = field.candidates ? decode_lists(&field.cache, field.decode.rule) : field.cache.sequences;
    const int blocks = std::min(CEIL_DIV(field.end - field.first, SCORE_WARPS * BATCH_KEYS),
                                CEIL_DIV(32 * cuda.multiprocessors, lists));
    TRY(with_row_shape(field.cache.type, field.cache.dim, [&](auto type, auto chunks) {
        return launch(cuda, error, {dim3(lists, blocks), 32 * SCORE_WARPS}, score<type(), chunks()>, field, scores);
    }));
    return mark_stage(cuda, "score", error);
}

} // namespace

Status cuda_score_keys(Backend *backend, const KvCache *cache, const Decode *decode, float *scores, Error *error) {
    return score_field(cuda_of(backend), visible_keys(*cache, *decode), scores, error);
}

Status cuda_select_top(Backend *backend, const KvCache *cache, const Decode *decode, const float *scores,
                       Error *error) {
    return select_field(cuda_of(backend), visible_keys(*cache, *decode), scores, error);
}

Status cuda_rerank(Backend *backend, const KvCache *cache, const Decode *decode, const int32_t *candidates, int count,
                   Error *error) {
    Cuda &cuda = cuda_of(backend);
    float *scores = nullptr;
    TRY(carve_scratch(cuda, error,
                      [&](Carver &carve) { carve(scores, size_t(decode_lists(cache, decode->rule)) * count); }));
    const Field field = {*cache, *decode, candidates, count, 0, count, 1};
    TRY(score_field(cuda, field, scores, error));
    return select_field(cuda, field, scores, error);
}
