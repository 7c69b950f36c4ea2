// Dense and listed attention in fp32 arithmetic, for any type and dimension. A warp takes a share of one head's keys,
// eight at a time and with a running softmax. A second kernel merges the shares.
#include "cuda/attention/attend_plain.cuh"

#include "cuda/attention/key_rows.cuh"
#include "cuda/attention/softmax.cuh"

namespace {

constexpr int WARPS = 4;

struct ShareJob : AttendJob {
    int shares;
    float *partials; // [heads, shares, value_dim], not yet divided by the sum
    float2 *softmax; // [heads, shares]: the largest logit, and the sum of weights relative to it
};

template <DType Type, int Chunks>
__global__ __launch_bounds__(32 * WARPS) void attend_share(const __grid_constant__ ShareJob job) {
    const KvCache &cache = job.cache;
    const int heads = cache.kv_heads * cache.group, head = int(blockIdx.x) % heads;
    const int share = int(blockIdx.y) * WARPS + warp_id();
    const Request request(cache, job.decode, int(blockIdx.x) / heads);
    const List list(cache, job.decode, request.number, head / heads_of_list(cache, job.decode));
    const AttendedRows rows(job, request, slot_of(job.decode, request.number), list.number);
    const auto query = load_query<Type, Chunks>(cache, job.decode, request.number, head);
    WarpRow<Chunks> output = {};
    float top = NO_WEIGHT, sum = 0;
    for (int first = share * BATCH_KEYS; first < rows.count; first += job.shares * BATCH_KEYS) {
        const int row = first + batch_slot(), key = rows.key_at(row);
        const float dot = KeyBatch<Type, Chunks>(cache, false, request, list.kv_head, key).dots(query);
        const float logit = key < 0 ? -INFINITY : logit_of(cache, dot) + rows.bias_at(row, key);
        const float new_top = fmaxf(top, lanes_max(logit, 4)), weight = expf(logit - new_top),
                    factor = expf(top - new_top);
        top = new_top;
        sum = fmaf(sum, factor, lanes_sum(weight, 4));
        for (float4 &part : output.parts) part = add_scaled({}, factor, part);
        KeyBatch<Type, Chunks>(cache, true, request, list.kv_head, key).add_to(output, weight);
    }
    const size_t place = size_t(blockIdx.x) * job.shares + share;
    output.store(job.partials + place * cache.value_dim, cache.value_dim);
    if (lane_id() == 0) job.softmax[place] = {top, sum};
}

__global__ void merge_shares(const __grid_constant__ ShareJob job) {
    const KvCache &cache = job.cache;
    const Decode &decode = job.decode;
    const int heads = cache.kv_heads * cache.group, request = int(blockIdx.x) / heads, head = int(blockIdx.x) % heads;
    if (Request(cache, decode, request).end == 0) return;
    const size_t first_share = size_t(blockIdx.x) * job.shares;
    const float2 *softmax = job.softmax + first_share;
    const float sink = decode.sink_logits ? decode.sink_logits[head] : -INFINITY;
    const float taint =
        decode.taints ? decode.taints[slot_of(decode, request) * cache.kv_heads + head / cache.group] : 0;
    float top = fmaxf(NO_WEIGHT, sink);
    for (int share = 0; share < job.shares; share++) top = fmaxf(top, softmax[share].x);
    for (int column = int(threadIdx.x); column < cache.value_dim; column += int(blockDim.x)) {
        float sum = expf(sink - top) + taint, value = 0;
        for (int share = 0; share < job.shares; share++) {
            const float factor = expf(softmax[share].x - top);
            sum = fmaf(factor, softmax[share].y, sum);
            value = fmaf(factor, job.partials[(first_share + share) * cache.value_dim + column], value);
        }
        write_output(cache, decode, blockIdx.x, column, {sum == 0 ? 0 : value / sum, (top + logf(sum)) * LOG2_E});
    }
}

int most_blocks_of_head(const Cuda &cuda, const KvCache &cache) {
    return CEIL_DIV(8 * cuda.multiprocessors, cache.sequences * cache.group);
}

} // namespace

size_t most_attention_scratch(const Cuda &cuda, const KvCache &cache) {
    const size_t shares = size_t(cache.sequences) * cache.group * most_blocks_of_head(cuda, cache) * WARPS;
    return shares * (sizeof(float) * cache.value_dim + sizeof(float2)) + 2 * SCRATCH_ALIGNMENT;
}

Status attend_plainly(Cuda &cuda, const AttendJob &given, Error *error) {
    const KvCache &cache = given.cache;
    const int heads = cache.sequences * cache.group;
    const int blocks =
        std::clamp(CEIL_DIV(given.most_rows(), 4 * WARPS * BATCH_KEYS), 1, most_blocks_of_head(cuda, cache));
    ShareJob job = {given, blocks * WARPS};
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        carve(job.partials, size_t(heads) * job.shares * cache.value_dim);
        carve(job.softmax, size_t(heads) * job.shares);
    }));
    // Keys and values share one form of row, which must suit both.
    const int dim = cache.dim % 4 != 0         ? cache.dim
                    : cache.value_dim % 4 != 0 ? cache.value_dim
                                               : std::max(cache.dim, cache.value_dim);
    TRY(with_row_shape(cache.type, dim, [&](auto type, auto chunks) {
        return launch(cuda, error, {dim3(heads, blocks), 32 * WARPS}, attend_share<type(), chunks()>, job);
    }));
    return launch(cuda, error, {dim3(heads), 128}, merge_shares, job);
}
