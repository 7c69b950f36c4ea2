// BinaryPC's selection as three simple kernels, for any group and dimension.
#include "cuda/attention/binary_query.cuh"
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int THREADS = 256;

// A block to a list. Weights are [heads, bits], whole numbers held as floats.
__global__ __launch_bounds__(THREADS) void project(KvCache cache, BinaryIndex index, Decode decode, float *weights) {
    __shared__ uint32_t largest;
    const int heads = heads_of_list(cache, decode), count = heads * index.bits;
    const size_t first_head = size_t(blockIdx.x) * heads, sequence = sequence_of_list(cache, decode, int(blockIdx.x));
    float *own = weights + first_head * index.bits;
    if (threadIdx.x == 0) largest = 0;
    __syncthreads();
    for (int i = warp_id(); i < count; i += THREADS / 32) {
        const float *row = index.basis + (sequence * index.bits + i % index.bits) * cache.dim;
        float sum = 0;
        for (int column = lane_id(); column < cache.dim; column += 32)
            sum = fmaf(row[column],
                       load_element(cache.type, decode.q, (first_head + i / index.bits) * cache.dim + column), sum);
        sum = lanes_sum(sum);
        if (lane_id() > 0) continue;
        own[i] = sum;
        atomicMax(&largest, __float_as_uint(fabsf(sum)));
    }
    __syncthreads();
    for (int i = int(threadIdx.x); i < count; i += THREADS)
        own[i] = float(quantise(own[i], quantising_scale(__uint_as_float(largest))));
}

// A thread to a key. The sums stay below 2^24, so floats hold them exactly.
__global__ void scan(KvCache cache, BinaryIndex index, Decode decode, const float *weights, float *scores) {
    const int list = int(blockIdx.y), key = decode.first + int(blockIdx.x * THREADS + threadIdx.x);
    if (key >= decode.end) return;
    const Codes codes(index);
    const int heads = heads_of_list(cache, decode), sequence = sequence_of_list(cache, decode, list);
    float score = 0;
    for (int head = 0; head < heads; head++) {
        const float *row = weights + (size_t(list) * heads + head) * index.bits;
        float sum = 0;
        for (int bit = 0; bit < index.bits; bit++) sum = fmaf(row[bit], codes.sign(sequence, key, bit), sum);
        score = head == 0 ? sum : decode.rule == GROUP_SUM ? score + sum : fmaxf(score, sum);
    }
    scores[size_t(list) * cache.capacity + key] = score;
}

} // namespace

Status binary_select_plainly(Cuda &cuda, const KvCache &cache, const BinaryIndex &index, const Decode &decode,
                             Error *error) {
    const int lists = decode_lists(&cache, decode.rule);
    float *weights = nullptr, *scores = nullptr;
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        carve(weights, size_t(cache.sequences) * cache.group * index.bits);
        carve(scores, size_t(lists) * cache.capacity);
    }));
    TRY(launch(cuda, error, {dim3(lists), THREADS}, project, cache, index, decode, weights));
    TRY(mark_stage(cuda, "project", error));
    const Grid grid = {dim3(CEIL_DIV(decode.end - decode.first, THREADS), lists), THREADS};
    TRY(launch(cuda, error, grid, scan, cache, index, decode, weights, scores));
    TRY(mark_stage(cuda, "scan", error));
    return cuda_select_top(&cuda, &cache, &decode, scores, error);
}
