// Exact scores of all visible keys or of candidates, and the selections by them. A warp scores sixteen keys at a time
// on tensor cores, or else eight in fp32 arithmetic.
#include "cuda/attention/attended_rows.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"
#include "cuda/attention/key_tiles.cuh"
#include "cuda/attention/scored_select.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int SCORE_WARPS = 8;
constexpr int RESIDENT_TILE_BLOCKS = 2, RESIDENT_PLAIN_BLOCKS = 4;

ScoredJob visible_keys(const KvCache &cache, const Decode &decode) {
    return {.cache = cache, .decode = decode, .pitch = cache.capacity, .place_keys = 1};
}

// Without candidates the heads of a sequence read its keys once, whatever the rule.
__host__ __device__ int heads_of_block(const ScoredJob &job) {
    return job.candidates ? heads_of_list(job.cache, job.decode) : job.cache.group;
}

// What one block scores: its heads against its share of their places, `WarpPlaces` at a time for each warp.
template <int WarpPlaces> struct BlockPlaces {
    int heads, first_head, kv_head;
    Request request;
    Places places;

    DEVICE explicit BlockPlaces(const ScoredJob &job)
        : heads(heads_of_block(job)), first_head(int(blockIdx.x) * heads % (job.cache.kv_heads * job.cache.group)),
          kv_head(first_head / job.cache.group),
          request(job.cache, job.decode, int(blockIdx.x) * heads / (job.cache.kv_heads * job.cache.group)),
          places(job, request) {}

    // Calls visit(first place) for each of this warp's runs.
    template <class Visit> DEVICE void for_each_run(Visit visit) const {
        for (int first = places.first + (int(blockIdx.y) * SCORE_WARPS + warp_id()) * WarpPlaces; first < places.end;
             first += int(gridDim.y) * SCORE_WARPS * WarpPlaces)
            visit(first);
    }
};

template <DType Type>
__global__ __launch_bounds__(32 * SCORE_WARPS,
                             RESIDENT_TILE_BLOCKS) void score_tiles(const __grid_constant__ ScoredJob job,
                                                                    float *scores) {
    const KvCache &cache = job.cache;
    const BlockPlaces<SCORED_ROWS> own(job);
    const ScoringHeads heads = {cache, job.decode, own.request.number, own.first_head, own.heads, scores, job.pitch};
    own.for_each_run([&](int first) {
        const KeyTile<Type> tile(cache.k, cache.dim, [&](int row) {
            const int key = own.places.key_at(int(blockIdx.x), first + row);
            return own.request.row_or_newest(cache, cache.k_strides, own.kv_head, key);
        });
        heads.score_tile(first, own.places.end, [&](auto &sums, const auto &query) { tile.add_dots(sums, query); });
    });
}

template <DType Type, int Chunks>
__global__ __launch_bounds__(32 * SCORE_WARPS,
                             RESIDENT_PLAIN_BLOCKS) void score_plainly(const __grid_constant__ ScoredJob job,
                                                                       float *scores) {
    const KvCache &cache = job.cache;
    const BlockPlaces<BATCH_KEYS> own(job);
    own.for_each_run([&](int first) {
        const int place = first + batch_slot(), key = own.places.key_at(int(blockIdx.x), place);
        const KeyBatch<Type, Chunks> batch(cache, false, own.request, own.kv_head, key);
        write_scores(job.decode.rule, own.heads, scores, job.pitch, place, place < own.places.end, [&](int head) {
            return batch.dots(load_query<Type, Chunks>(cache, job.decode, own.request.number, own.first_head + head));
        });
    });
}

Status score_places(Cuda &cuda, const ScoredJob &job, float *scores, Error *error) {
    const int columns = job.cache.sequences * job.cache.group / heads_of_block(job);
    const auto score = [&](auto kernel, int warp_places, int resident) {
        const int blocks = job.scoring_blocks(cuda, columns, SCORE_WARPS * warp_places, resident);
        return launch(cuda, error, {dim3(columns, blocks), 32 * SCORE_WARPS}, kernel, job, scores);
    };
    if (scores_on_tensor_cores(job.cache))
        TRY(score(job.cache.type == DTYPE_F16 ? score_tiles<DTYPE_F16> : score_tiles<DTYPE_BF16>, SCORED_ROWS,
                  RESIDENT_TILE_BLOCKS));
    else
        TRY(with_row_shape(job.cache.type, job.cache.dim, [&](auto type, auto chunks) {
            return score(score_plainly<type(), chunks()>, BATCH_KEYS, RESIDENT_PLAIN_BLOCKS);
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
