// score_keys under GROUP_MASS. Each head's own scores go to scratch memory. One kernel then finds the log of each
// head's softmax denominator, and a second adds up each key's probabilities over its group.
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/request.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int TOTAL_THREADS = 1024, SUM_THREADS = 256;

struct MassJob {
    KvCache cache;
    Decode decode;
    float *of_heads; // [heads, capacity]
    float *log_sums; // [heads]

    DEVICE float logit(int head, int key) const {
        const float scaled = cache.scale * of_heads[size_t(head) * cache.capacity + key];
        return cache.softcap > 0 ? cache.softcap * tanhf(scaled / cache.softcap) : scaled;
    }
};

// A block takes a head. A NaN stays out of the total, so that its key alone has it.
__global__ __launch_bounds__(TOTAL_THREADS) void find_log_sums(const __grid_constant__ MassJob job) {
    __shared__ float tops[TOTAL_THREADS / 32], sums[TOTAL_THREADS / 32];
    const int head = int(blockIdx.x), request_heads = job.cache.kv_heads * job.cache.group;
    const Request request(job.cache, job.decode, head / request_heads);
    const float sink = job.decode.sink_logits ? job.decode.sink_logits[head % request_heads] : -INFINITY;
    float top = sink, sum = 0;
    for (int key = request.first + int(threadIdx.x); key < request.end; key += TOTAL_THREADS)
        top = fmaxf(top, job.logit(head, key));
    top = lanes_max(top);
    if (lane_id() == 0) tops[warp_id()] = top;
    __syncthreads();
    top = lanes_max(tops[lane_id()]);
    for (int key = request.first + int(threadIdx.x); key < request.end; key += TOTAL_THREADS)
        sum += fmaxf(expf(job.logit(head, key) - top), 0);
    sum = lanes_sum(sum);
    if (lane_id() == 0) sums[warp_id()] = sum;
    __syncthreads();
    sum = lanes_sum(sums[lane_id()]);
    if (threadIdx.x == 0) job.log_sums[head] = top + logf(sum + expf(sink - top));
}

__global__ void add_probabilities(const __grid_constant__ MassJob job, float *scores) {
    const int sequence = int(blockIdx.y), group = job.cache.group;
    const Request request(job.cache, job.decode, sequence / job.cache.kv_heads);
    const int key = request.first + int(blockIdx.x) * SUM_THREADS + int(threadIdx.x);
    if (key >= request.end) return;
    float sum = 0;
    for (int head = sequence * group; head < (sequence + 1) * group; head++)
        sum += expf(job.logit(head, key) - job.log_sums[head]);
    scores[size_t(sequence) * job.cache.capacity + key] = sum;
}

} // namespace

Status score_by_mass(Cuda &cuda, const KvCache &cache, const Decode &decode, float *scores, Error *error) {
    const int heads = cache.sequences * cache.group;
    MassJob job = {cache, decode};
    job.decode.rule = GROUP_HEAD;
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        carve(job.of_heads, size_t(heads) * cache.capacity);
        carve(job.log_sums, heads);
    }));
    TRY(cuda_score_keys(&cuda, &cache, &job.decode, job.of_heads, error));
    TRY(launch(cuda, error, {dim3(heads), TOTAL_THREADS}, find_log_sums, job));
    const dim3 blocks(CEIL_DIV(most_visible(cache, decode), SUM_THREADS), cache.sequences);
    TRY(launch(cuda, error, {blocks, SUM_THREADS}, add_probabilities, job, scores));
    return mark_stage(cuda, "softmax", error);
}
