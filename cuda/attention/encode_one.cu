// Encodes a decode step's one key, where only latency counts: a block takes the products, and one warp visits the bits.
#include "cuda/attention/bit_visit.cuh"
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/elements.cuh"

namespace {

constexpr int THREADS = 512, ROW_LANES = 8, ROWS_AT_ONCE = THREADS / ROW_LANES;

extern __shared__ __align__(16) float held_gram[];

// Bits past the code's end have zeros for their products and their rows of the Gram matrix, so they stay clear.
template <int Words> struct Gram {
    static constexpr int BITS = 32 * Words;
    static constexpr bool HELD = Words <= 4; // a larger one does not fit in shared memory, and is read from L2
    const float *stored;
    int bits;

    // The copies must be awaited, and a barrier passed.
    DEVICE void request() const {
        if constexpr (HELD) {
#pragma unroll 8
            for (unsigned i = threadIdx.x; i < BITS * BITS; i += THREADS) {
                const bool real = int(max(i / BITS, i % BITS)) < bits;
                copy_async_4(shared_address(held_gram + i), stored + (real ? i / BITS * bits + i % BITS : 0), real);
            }
        } else {
            for (int i = 16 * int(threadIdx.x); i < bits * bits; i += 16 * THREADS) prefetch_line(stored + i);
        }
        commit_copies();
    }

    DEVICE float operator()(int row, int column) const {
        if constexpr (HELD) return held_gram[row * BITS + column];
        return max(row, column) < bits ? __ldg(stored + row * bits + column) : 0;
    }
};

// All lanes hold the key's code and error, and each lane one product for each word.
template <int Words> struct OneKey {
    Gram<Words> gram;
    float error, products[Words];
    uint32_t code[Words];

    DEVICE void apply(int bit, float change) {
#pragma unroll
        for (int word = 0; word < Words; word++)
            products[word] = fmaf(-change, gram(bit, 32 * word + lane_id()), products[word]);
    }

    // A few bits share one round of shuffles, whose latency would otherwise be most of the time.
    DEVICE void choose() {
        constexpr int RUN = 4;
#pragma unroll
        for (int word = 0; word < Words; word++)
#pragma unroll(Words == 2 ? 4 : 1)
            for (int first = 0; first < min(32, gram.bits - 32 * word); first += RUN) {
                float run[RUN];
#pragma unroll
                for (int i = 0; i < RUN; i++) run[i] = __shfl_sync(ALL_LANES, products[word], first + i);
#pragma unroll
                for (int i = 0; i < RUN; i++) {
                    const int bit = 32 * word + first + i;
                    bool negative = false;
                    const float change = visit_bit(CHOOSE, run[i], gram(bit, bit), negative, error);
                    code[word] |= uint32_t(negative) << (first + i);
#pragma unroll
                    for (int later = i + 1; later < RUN; later++)
                        run[later] = fmaf(-change, gram(bit, bit + later - i), run[later]);
                    apply(bit, change);
                }
            }
    }

    // Few bits flip, so each lane tries its own and the warp skips to the first that does.
    DEVICE void sweep() {
#pragma unroll
        for (int word = 0; word < Words; word++) {
            const float norm = gram(32 * word + lane_id(), 32 * word + lane_id());
            for (uint32_t ahead = ALL_LANES;;) {
                bool negative = code[word] >> lane_id() & 1;
                float own_error = error;
                const float change = visit_bit(SWEEP, products[word], norm, negative, own_error);
                const int bit = __ffs(int(__ballot_sync(ALL_LANES, change != 0) & ahead)) - 1;
                if (bit < 0) break;
                error = __shfl_sync(ALL_LANES, own_error, bit);
                code[word] ^= 1U << bit;
                ahead = ~1U << bit;
                apply(32 * word + bit, __shfl_sync(ALL_LANES, change, bit));
            }
        }
    }
};

// Writes the key's product with each row of the basis, and returns its squared norm.
template <DType Type, int Bits>
DEVICE float find_products(const KeyRange &keys, const BinaryIndex &index, float (&products)[Bits]) {
    constexpr int ROWS = Bits / ROWS_AT_ONCE;
    const int first_row = int(threadIdx.x) / ROW_LANES, dim = keys.dim;
    const size_t key_row = size_t(blockIdx.x) * keys.pitch * dim;
    const float *basis = index.basis + size_t(blockIdx.x) * index.bits * dim;
    float sums[ROWS] = {}, square = 0;
    for (int start = 0; start < dim; start += 16 * ROW_LANES)
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int wanted = start + 4 * (i * ROW_LANES + lane_id() % ROW_LANES), column = min(wanted, dim - 4);
            const float4 key =
                add_scaled({}, float(column == wanted), load_aligned_four<Type>(keys.rows, key_row + column));
            square = add_dot(square, key, key);
#pragma unroll
            for (int j = 0; j < ROWS; j++) {
                const int row = min(first_row + j * ROWS_AT_ONCE, index.bits - 1);
                sums[j] = add_dot(sums[j], key, load_aligned_four<DTYPE_F32>(basis, row * dim + column));
            }
        }
#pragma unroll
    for (int j = 0; j < ROWS; j++) {
        const int row = first_row + j * ROWS_AT_ONCE;
        const float product = lanes_sum(sums[j], 1, ROW_LANES);
        if (threadIdx.x % ROW_LANES == 0) products[row] = row < index.bits ? product : 0;
    }
    return lanes_sum(square, 1, ROW_LANES);
}

template <DType Type, int Words>
__global__ __launch_bounds__(THREADS, 1) void encode(KeyRange keys, BinaryIndex index, int sweeps) {
    __shared__ float products[32 * Words];
    const int stream = int(blockIdx.x), bits = index.bits;
    OneKey<Words> key = {{index.gram + size_t(stream) * bits * bits, bits}};
    key.gram.request();
    key.error = find_products<Type>(keys, index, products);
    await_copies<0>();
    __syncthreads();
    if (warp_id() > 0) return;

#pragma unroll
    for (int word = 0; word < Words; word++) key.products[word] = products[32 * word + lane_id()];
    key.choose();
    for (int sweep = 0; sweep < sweeps; sweep++) key.sweep();
    if (lane_id() > 0) return;
#pragma unroll
    for (int word = 0; word < Words; word++)
        if (32 * word < bits) Codes(index).at(stream, keys.first, word) = key.code[word];
    index.errors[size_t(stream) * index.capacity + keys.first] = fmaxf(key.error, 0);
}

template <int Words>
Status launch_encode(Cuda &cuda, const KeyRange &keys, const BinaryIndex &index, int sweeps, Error *error) {
    using Own = Gram<Words>;
    const Grid grid = {dim3(keys.streams), THREADS, Own::HELD ? sizeof(float) * Own::BITS * Own::BITS : 0};
    return with_cache_type(
        keys.type, [&](auto type) { return launch(cuda, error, grid, encode<type(), Words>, keys, index, sweeps); });
}

} // namespace

Status encode_one(Cuda &cuda, const KeyRange &keys, const BinaryIndex &index, int sweeps, Error *error) {
    const auto launcher = index.bits <= 64 ? launch_encode<2> : index.bits <= 128 ? launch_encode<4> : launch_encode<8>;
    return launcher(cuda, keys, index, sweeps, error);
}
