// The step of binarypc-tail as simple kernels, for any type, group and dimension. They follow the steps of
// engine/kernels/tail.h one by one, and leave the selection and the attention to the chosen keys to select_top.
#include "cuda/attention/attend_plain.cuh"
#include "cuda/attention/binary_query.cuh"
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/tail_keys.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int THREADS = 512, WARPS = THREADS / 32;

// Logits are in base 2 here.
struct HeadState {
    float unit, constant;
    float difference; // the constant less the log of the total
};

struct PlainTailJob {
    KvCache cache;
    TailIndex index;
    Decode decode;
    float *weights;                  // [heads, bits], whole numbers held as floats
    HeadState *heads;                // [heads]
    float *scores;                   // [lists, capacity]; in the end, how many keys each stands for in the tail
    float *outputs, *exact_log_sums; // of attention to the chosen keys alone
};

// What a block knows of the list that it works on.
struct TailList {
    const PlainTailJob &job;
    int list, kv_head, slot, sequence;
    Request request;
    FreeRange free;

    DEVICE TailList(const PlainTailJob &given, unsigned number)
        : job(given), list(int(number)), kv_head(list % job.cache.kv_heads),
          slot(slot_of(job.decode, list / job.cache.kv_heads)), sequence(slot * job.cache.kv_heads + kv_head),
          request(job.cache, job.decode, list / job.cache.kv_heads),
          free(request, tail_budget(clamp_budget(job.decode, stored_budget(job.decode, slot)), request,
                                    StoredFit(job.index, sequence))) {}

    // `member` counts within the group.
    DEVICE size_t head(int member) const {
        return size_t(list) * job.cache.group + member;
    }

    DEVICE size_t query(int member) const {
        return query_place(job.cache, job.decode, request.number, kv_head * job.cache.group + member);
    }

    // By a whole warp: the query times the row that starts at `first`.
    DEVICE float dot(int member, DType type, const void *rows, size_t first) const {
        float sum = 0;
        for (int column = lane_id(); column < job.cache.dim; column += 32)
            sum = fmaf(load_element(type, rows, first + column),
                       load_element(job.cache.type, job.decode.q, query(member) + column), sum);
        return lanes_sum(sum);
    }

    // The sums stay below 2^24, so floats hold them exactly.
    DEVICE float product(int member, int key) const {
        const Codes codes(job.index.binary);
        const int bits = job.index.binary.bits;
        float sum = 0;
        for (int bit = 0; bit < bits; bit++)
            sum = fmaf(job.weights[head(member) * bits + bit], codes.sign(sequence, key, bit), sum);
        return sum;
    }

    DEVICE float estimated_logit(int member, int key) const {
        const HeadState &state = job.heads[head(member)];
        const float logit = fmaf(state.unit, product(member, key), state.constant);
        return job.cache.softcap > 0 ? softcapped(logit, LOG2_E * job.cache.softcap) : logit;
    }

    DEVICE float *scores() const {
        return job.scores + size_t(list) * job.cache.capacity;
    }
};

DEVICE float add_logs(float a, float b) {
    return merge_means({0, a}, {0, b}).log_sum;
}

// The log of the sum of the powers of all threads' exponents. A kernel can call it once.
DEVICE float block_log_sum(float exponent) {
    __shared__ float of_warps[WARPS];
    const float own = lanes_log_sum({exponent}, 1);
    if (lane_id() == 0) of_warps[warp_id()] = own;
    __syncthreads();
    return lanes_log_sum({lane_id() < WARPS ? of_warps[lane_id()] : NO_WEIGHT}, 1);
}

// A block to a list, and a warp to a head. It also stores the queries.
__global__ __launch_bounds__(THREADS) void find_weights(const __grid_constant__ PlainTailJob job) {
    __shared__ uint32_t largest;
    const TailList own(job, blockIdx.x);
    if (own.request.end == 0) return;
    const BinaryIndex &binary = job.index.binary;
    const int bits = binary.bits, group = job.cache.group;
    const size_t dim = binary.dim, sequence = own.sequence;
    const float scale = job.cache.scale;
    if (threadIdx.x == 0) largest = 0;
    if (threadIdx.x == 0 && job.decode.slow_lists) job.decode.slow_lists[blockIdx.x] = 1;
    __syncthreads();
    for (int member = warp_id(); member < group; member += WARPS) {
        float *stored = stored_query(job.cache, job.index, own.request, own.sequence, member);
        for (size_t column = lane_id(); column < dim; column += 32)
            stored[column] = load_element(job.cache.type, job.decode.q, own.query(member) + column);
        float a = 0;
        for (size_t row = 0; row < dim; row++) {
            const float part =
                scale * own.dot(member, DTYPE_BF16, job.index.error_factor, (sequence * dim + row) * dim);
            a += part * part / 2;
        }
        for (int bit = 0; bit < bits; bit++) {
            float weight = scale * own.dot(member, DTYPE_F32, binary.scan_basis, (sequence * bits + bit) * dim);
            if (bit >= bits - ERROR_BITS) weight = a * (bit == bits - 1 ? TAIL_HIGH_BIT_SHARE : TAIL_LOW_BIT_SHARE);
            if (lane_id() > 0) continue;
            job.weights[own.head(member) * bits + bit] = weight;
            atomicMax(&largest, __float_as_uint(fabsf(weight)));
        }
        const float center = scale * own.dot(member, DTYPE_F32, binary.center, sequence * dim);
        if (lane_id() == 0) job.heads[own.head(member)].constant = LOG2_E * fmaf(TAIL_CONSTANT_SHARE, a, center);
    }
    __syncthreads();
    float *weights = job.weights + own.head(0) * bits;
    for (int i = int(threadIdx.x); i < group * bits; i += THREADS)
        weights[i] = float(quantise(weights[i], quantising_scale(__uint_as_float(largest))));
    for (int member = int(threadIdx.x); member < group; member += THREADS)
        job.heads[own.head(member)].unit = __uint_as_float(largest) * (LOG2_E / 127);
}

// A block to a head.
__global__ __launch_bounds__(THREADS) void estimate_total(const __grid_constant__ PlainTailJob job) {
    const KvCache &cache = job.cache;
    const TailList own(job, blockIdx.x);
    if (own.request.end == 0) return;
    const int member = int(blockIdx.y);
    float total = NO_WEIGHT;
    for (int place = int(threadIdx.x); place < TAIL_SITES * TAIL_SITE_KEYS; place += THREADS)
        if (const int key = own.free.sampled_key(place); key >= 0)
            total = add_logs(total, own.estimated_logit(member, key) + __log2f(own.free.sample().weight));
    for (int term = warp_id(); term <= TAIL_EXACT_KEYS; term += WARPS) {
        const int key = own.free.exact_key(own.request, term);
        if (key < 0) continue;
        const float dot =
            own.dot(member, cache.type, cache.k, own.request.row_place(cache, cache.k_strides, own.kv_head, key));
        if (lane_id() == 0) total = add_logs(total, LOG2_E * logit_of(cache, dot));
    }
    if (threadIdx.x == 0 && job.decode.sink_logits)
        total = add_logs(total, LOG2_E * job.decode.sink_logits[own.kv_head * cache.group + member]);
    total = block_log_sum(total);
    HeadState &state = job.heads[own.head(member)];
    if (threadIdx.x == 0) state.difference = state.constant - total;
}

// A thread to a key. Forced keys score more than any other can.
__global__ __launch_bounds__(THREADS) void scan(const __grid_constant__ PlainTailJob job) {
    const TailList own(job, blockIdx.x);
    const HeadState *heads = job.heads + own.head(0);
    const int bits = job.index.binary.bits;
    for (int key = own.request.first + int(blockIdx.y * THREADS + threadIdx.x); key < own.request.end;
         key += int(gridDim.y) * THREADS) {
        float largest = -INFINITY, score = -INFINITY;
        for (int member = 0; member < job.cache.group; member++) largest = fmaxf(largest, heads[member].difference);
        for (int member = 0; member < job.cache.group; member++) {
            const int offset = offset_of_head(heads[member].difference, largest, heads[member].unit, bits);
            score = fmaxf(score, own.product(member, key) + float(offset));
        }
        own.scores()[key] = own.free.has(key) ? score : float(127 * bits + 1);
    }
}

// By the whole block, with a warp for each part of the sample. There is at least one free key.
DEVICE int find_threshold(const TailList &own) {
    static_assert(WARPS == TAIL_PARTS, "a warp ranks a part");
    __shared__ int parts[TAIL_PARTS][TAIL_PART_KEYS], sum;
    int *part = parts[warp_id()];
    if (threadIdx.x == 0) sum = 0;
    for (int i = lane_id(); i < TAIL_PART_KEYS; i += 32) {
        const int site = i / TAIL_SITE_KEYS * TAIL_PARTS + warp_id();
        const int key = own.free.sampled_key(site * TAIL_SITE_KEYS + i % TAIL_SITE_KEYS);
        part[i] = key < 0 ? -127 * own.job.index.binary.bits : int(own.scores()[key]);
    }
    __syncthreads();
    for (int i = lane_id(); i < TAIL_PART_KEYS; i += 32) {
        int rank = 1;
        for (int other = 0; other < TAIL_PART_KEYS; other++)
            rank += part[other] > part[i] || (part[other] == part[i] && other < i);
        if (rank == tail_rank(own.free.budget, own.free.end - own.free.first)) atomicAdd(&sum, part[i]);
    }
    __syncthreads();
    return int(floorf(float(sum) / TAIL_PARTS));
}

// A block to a list. It replaces the free keys' scores by what they count for in the tail.
__global__ __launch_bounds__(THREADS) void count_keys(const __grid_constant__ PlainTailJob job) {
    const TailList own(job, blockIdx.x);
    if (own.free.first == own.free.end) return;
    const float threshold = float(find_threshold(own));
    float *scores = own.scores();
    for (int key = own.free.first + int(threadIdx.x); key < own.free.end; key += THREADS)
        scores[key] = scores[key] >= threshold ? 1 : own.free.is_sampled(key) ? own.free.sample().weight : 0;
    __syncthreads();
    for (int place = int(threadIdx.x); place < job.decode.budget; place += THREADS)
        if (const int key = job.decode.indices[size_t(own.list) * job.decode.budget + place]; key >= 0) scores[key] = 0;
}

// The head's mean code over a tail of this mass, by the whole block. A warp takes 32 keys at a time, and then each lane
// adds their signs for one bit of each word.
DEVICE void find_mean_code(const TailList &own, int member, float log_mass, float (&mean_code)[MOST_BITS]) {
    __shared__ float of_warps[WARPS][MOST_BITS];
    const Codes codes(own.job.index.binary);
    float *sums = of_warps[warp_id()];
    for (int bit = lane_id(); bit < MOST_BITS; bit += 32) sums[bit] = 0;
    for (int first = own.free.first + 32 * warp_id(); first < own.free.end; first += THREADS) {
        const int key = first + lane_id();
        const float count = key < own.free.end ? own.scores()[key] : 0;
        const float own_share = count > 0 ? count * power_of_two(own.estimated_logit(member, key) - log_mass) : 0;
        for (uint32_t left = __ballot_sync(ALL_LANES, count > 0); left; left &= left - 1) {
            const int lane = __ffs(int(left)) - 1;
            const float share = __shfl_sync(ALL_LANES, own_share, lane);
            for (int bit = lane_id(); bit < 32 * codes.words; bit += 32)
                sums[bit] = fmaf(share, codes.sign(own.sequence, first + lane, bit), sums[bit]);
        }
    }
    __syncthreads();
    for (int bit = int(threadIdx.x); bit < MOST_BITS; bit += THREADS) {
        mean_code[bit] = 0;
        for (const float(&of_warp)[MOST_BITS] : of_warps) mean_code[bit] += of_warp[bit];
    }
    __syncthreads();
}

// A block to a head.
__global__ __launch_bounds__(THREADS) void add_tail(const __grid_constant__ PlainTailJob job) {
    __shared__ float mean_code[MOST_BITS];
    const TailList own(job, blockIdx.x);
    if (own.request.end == 0) return;
    const int member = int(blockIdx.y), bits = job.index.binary.bits;
    float log_mass = NO_WEIGHT;
    for (int key = own.free.first + int(threadIdx.x); key < own.free.end; key += THREADS)
        if (const float count = own.scores()[key]; count > 0)
            log_mass = add_logs(log_mass, own.estimated_logit(member, key) + __log2f(count));
    log_mass = block_log_sum(log_mass);
    find_mean_code(own, member, log_mass, mean_code);

    const size_t dim = job.index.value_dim, first_row = size_t(own.sequence) * (bits + 1), head = own.head(member);
    for (unsigned column = threadIdx.x; column < dim; column += THREADS) {
        float value = load_element(DTYPE_BF16, job.index.value_rows, (first_row + bits) * dim + column);
        for (int bit = 0; bit < bits; bit++)
            value = fmaf(mean_code[bit],
                         load_element(DTYPE_BF16, job.index.value_rows, (first_row + bit) * dim + column), value);
        const WeighedMean exact = {job.outputs[head * dim + column], LOG2_E * job.exact_log_sums[head]};
        write_output(job.cache, job.decode, unsigned(head), column, merge_means(exact, {value, log_mass}));
    }
}

} // namespace

Status tail_step_plainly(Cuda &cuda, const KvCache &cache, const TailIndex &index, const Decode &decode, Error *error) {
    const size_t heads = size_t(cache.sequences) * cache.group;
    PlainTailJob job = {cache, index, decode};
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        char *left_to_attention = nullptr;
        carve(left_to_attention, most_attention_scratch(cuda, cache));
        carve(job.weights, heads * index.binary.bits);
        carve(job.heads, heads);
        carve(job.scores, size_t(cache.sequences) * cache.capacity);
        carve(job.outputs, heads * cache.value_dim);
        carve(job.exact_log_sums, heads);
    }));
    const LaunchGrid each_list = {dim3(cache.sequences), THREADS},
                     each_head = {dim3(cache.sequences, cache.group), THREADS};
    TRY(launch(cuda, error, each_list, find_weights, job));
    TRY(mark_stage(cuda, "project", error));
    TRY(launch(cuda, error, each_head, estimate_total, job));
    TRY(mark_stage(cuda, "sample", error));
    const int blocks = std::min(CEIL_DIV(most_visible(cache, decode), THREADS), 16 * cuda.multiprocessors);
    TRY(launch(cuda, error, {dim3(cache.sequences, blocks), THREADS}, scan, job));
    TRY(mark_stage(cuda, "scan", error));

    Decode exact = decode;
    exact.output = job.outputs;
    exact.output_type = DTYPE_F32;
    exact.log_sums = job.exact_log_sums;
    TRY(cuda_select_top(&cuda, &cache, &exact, job.scores, error));
    TRY(launch(cuda, error, each_list, count_keys, job));
    TRY(launch(cuda, error, each_head, add_tail, job));
    return mark_stage(cuda, "tail", error);
}
