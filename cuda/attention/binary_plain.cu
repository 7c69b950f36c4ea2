// BinaryPC's step as simple kernels, for any type, group and dimension: project, score every key, and then select.
#include "cuda/attention/binary_query.cuh"
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int THREADS = 256;

struct PlainBinaryJob {
    KvCache cache;
    BinaryIndex index;
    Decode decode;
    float *weights; // [lists, heads of a list, bits], whole numbers held as floats
    float *scores;  // [lists, capacity]
};

// The list of block `blockIdx.x`.
struct BinaryList {
    int request;
    List list;
    int sequence; // in the index

    DEVICE explicit BinaryList(const PlainBinaryJob &job)
        : request(int(blockIdx.x) / lists_of_request(job.cache, job.decode)),
          list(job.cache, job.decode, request, int(blockIdx.x) % lists_of_request(job.cache, job.decode)),
          sequence(slot_of(job.decode, request) * job.cache.kv_heads + list.kv_head) {}
};

// A block to a list.
__global__ __launch_bounds__(THREADS) void project(const __grid_constant__ PlainBinaryJob job) {
    __shared__ uint32_t largest;
    const KvCache &cache = job.cache;
    const BinaryList own(job);
    const int bits = job.index.bits, count = heads_of_list(cache, job.decode) * bits;
    float *weights = job.weights + size_t(blockIdx.x) * count;
    if (threadIdx.x == 0) largest = 0;
    if (threadIdx.x == 0 && job.decode.slow_lists) job.decode.slow_lists[blockIdx.x] = 1;
    __syncthreads();
    for (int i = warp_id(); i < count; i += THREADS / 32) {
        const float *row = job.index.scan_basis + (size_t(own.sequence) * bits + i % bits) * cache.dim;
        const size_t query = query_place(cache, job.decode, own.request, own.list.first_head + i / bits);
        float sum = 0;
        for (int column = lane_id(); column < cache.dim; column += 32)
            sum = fmaf(row[column], load_element(cache.type, job.decode.q, query + column), sum);
        sum = lanes_sum(sum);
        if (lane_id() > 0) continue;
        weights[i] = sum;
        atomicMax(&largest, __float_as_uint(fabsf(sum)));
    }
    __syncthreads();
    for (int i = int(threadIdx.x); i < count; i += THREADS)
        weights[i] = float(quantise(weights[i], quantising_scale(__uint_as_float(largest))));
}

// A thread to a key. The sums stay below 2^24, so floats hold them exactly.
__global__ __launch_bounds__(THREADS) void scan(const __grid_constant__ PlainBinaryJob job) {
    const BinaryList own(job);
    const Request request(job.cache, job.decode, own.request);
    const Codes codes(job.index);
    const int heads = heads_of_list(job.cache, job.decode), bits = job.index.bits;
    for (int key = request.first + int(blockIdx.y * THREADS + threadIdx.x); key < request.end;
         key += int(gridDim.y) * THREADS) {
        float score = 0;
        for (int head = 0; head < heads; head++) {
            const float *row = job.weights + (size_t(blockIdx.x) * heads + head) * bits;
            float sum = 0;
            for (int bit = 0; bit < bits; bit++) sum = fmaf(row[bit], codes.sign(own.sequence, key, bit), sum);
            score = head == 0 ? sum : job.decode.rule == GROUP_SUM ? score + sum : fmaxf(score, sum);
        }
        job.scores[size_t(blockIdx.x) * job.cache.capacity + key] = score;
    }
}

} // namespace

Status binary_step_plainly(Cuda &cuda, const KvCache &cache, const BinaryIndex &index, const Decode &decode,
                           Error *error) {
    const int lists = decode_lists(&cache, decode.rule);
    PlainBinaryJob job = {cache, index, decode};
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        carve(job.weights, size_t(cache.sequences) * cache.group * index.bits);
        carve(job.scores, size_t(lists) * cache.capacity);
    }));
    TRY(launch(cuda, error, {dim3(lists), THREADS}, project, job));
    TRY(mark_stage(cuda, "project", error));
    const int blocks = std::min(CEIL_DIV(most_visible(cache, decode), THREADS), 32 * cuda.multiprocessors);
    TRY(launch(cuda, error, {dim3(lists, blocks), THREADS}, scan, job));
    TRY(mark_stage(cuda, "scan", error));
    return cuda_select_top(&cuda, &cache, &decode, job.scores, error);
}
