// Attention in fp32 arithmetic for any type and dimension. A warp takes a share of one head's keys, and a second
// kernel merges the shares.
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/key_rows.cuh"
#include "cuda/attention/softmax.cuh"

namespace {

constexpr int WARPS = 4;

struct PlainJob {
    KvCache cache;
    Decode decode;
    bool listed;
    const float *bias;
    int rows, shares;
    float *partials; // [heads, shares, dim], not yet divided by the sum
    float2 *softmax; // [heads, shares]: the largest logit, and the sum of weights relative to it
};

template <DType Type, int Chunks> __global__ __launch_bounds__(32 * WARPS) void attend_share(PlainJob job) {
    const KvCache &cache = job.cache;
    const int head = int(blockIdx.x), share = int(blockIdx.y) * WARPS + warp_id();
    const size_t list_start = size_t(head / heads_of_list(cache, job.decode)) * job.rows;
    const size_t sequence_start = size_t(head / cache.group) * cache.capacity;
    const auto query = WarpRow<Chunks>::template load<Type>(job.decode.q, head, cache.dim);
    WarpRow<Chunks> output = {};
    float top = NO_WEIGHT, sum = 0;
    for (int first = share * BATCH_KEYS; first < job.rows; first += job.shares * BATCH_KEYS) {
        const int row = first + batch_slot();
        const int key = row >= job.rows ? -1
                        : job.listed    ? job.decode.indices[list_start + row]
                                        : job.decode.first + row;
        const float dot = KeyBatch<Type, Chunks>(cache.k, sequence_start, key, cache.dim).dots(query);
        const float logit = key < 0 ? -INFINITY : logit_of(cache, dot) + (job.bias ? job.bias[list_start + row] : 0);
        const float new_top = fmaxf(top, lanes_max(logit, 4)), weight = expf(logit - new_top),
                    factor = expf(top - new_top);
        top = new_top;
        sum = fmaf(sum, factor, lanes_sum(weight, 4));
        for (float4 &part : output.parts) part = add_scaled({}, factor, part);
        KeyBatch<Type, Chunks>(cache.v, sequence_start, key, cache.dim).add_to(output, weight);
    }
    const size_t place = size_t(head) * job.shares + share;
    output.store(job.partials + place * cache.dim, cache.dim);
    if (lane_id() == 0) job.softmax[place] = {top, sum};
}

__global__ void merge_shares(PlainJob job) {
    const size_t head = blockIdx.x;
    const float2 *softmax = job.softmax + head * job.shares;
    float top = NO_WEIGHT;
    for (int share = 0; share < job.shares; share++) top = fmaxf(top, softmax[share].x);
    for (int column = int(threadIdx.x); column < job.cache.dim; column += int(blockDim.x)) {
        float sum = 0, value = 0;
        for (int share = 0; share < job.shares; share++) {
            const float factor = expf(softmax[share].x - top);
            sum = fmaf(factor, softmax[share].y, sum);
            value = fmaf(factor, job.partials[(head * job.shares + share) * job.cache.dim + column], value);
        }
        job.decode.output[head * job.cache.dim + column] = sum > 0 ? value / sum : 0;
        if (job.decode.log_sums && column == 0) job.decode.log_sums[head] = top + logf(sum);
    }
}

} // namespace

Status attend_plainly(Cuda &cuda, const KvCache &cache, const Decode &decode, bool listed, const float *bias,
                      Error *error) {
    const int heads = cache.sequences * cache.group, rows = listed ? decode.budget : decode.end - decode.first;
    const int blocks = std::clamp(CEIL_DIV(rows, 4 * WARPS * BATCH_KEYS), 1, CEIL_DIV(8 * cuda.multiprocessors, heads));
    PlainJob job = {cache, decode, listed, bias, rows, blocks * WARPS};
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        carve(job.partials, size_t(heads) * job.shares * cache.dim);
        carve(job.softmax, size_t(heads) * job.shares);
    }));
    TRY(with_row_shape(cache.type, cache.dim, [&](auto type, auto chunks) {
        return launch(cuda, error, {dim3(heads, blocks), 32 * WARPS}, attend_share<type(), chunks()>, job);
    }));
    return launch(cuda, error, {dim3(heads), 128}, merge_shares, job);
}
