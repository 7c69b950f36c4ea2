// Encodes a decode step's one key, where only latency counts: a block takes the products, and one warp visits the bits.
#include "cuda/attention/bit_visit.cuh"
#include "cuda/attention/codes.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/elements.cuh"

namespace {

constexpr int THREADS = 512, ROW_LANES = 8, ROWS_AT_ONCE = THREADS / ROW_LANES;

// The Gram matrix is symmetric, so shared memory holds a square for each pair of words, padded to be read either way.
// Bits past the code's end have zeros for their products and their rows, so they stay clear.
using Square = float[32][33];
extern __shared__ Square squares[];

constexpr int square_of(int low_word, int high_word) {
    return high_word * (high_word + 1) / 2 + low_word;
}

DEVICE float gram(int word, int bit, int other_word, int other_bit) {
    return word <= other_word ? squares[square_of(word, other_word)][bit][other_bit]
                              : squares[square_of(other_word, word)][other_bit][bit];
}

// The copies must be awaited, and a barrier passed.
template <int Words> DEVICE void request_gram(const float *stored, int bits) {
#pragma unroll
    for (int high = 0; high < Words; high++)
#pragma unroll
        for (int low = 0; low <= high; low++)
#pragma unroll
            for (int first = 0; first < 32; first += THREADS / 32) {
                const int bit = first + warp_id(), row = 32 * low + bit, column = 32 * high + lane_id();
                const bool real = max(row, column) < bits;
                copy_async_4(shared_address(&squares[square_of(low, high)][bit][lane_id()]),
                             stored + (real ? row * bits + column : 0), real);
            }
    commit_copies();
}

// All lanes hold the key's code and error, and each lane one product for each word.
template <int Words> struct OneKey {
    float error, products[Words];
    uint32_t code[Words];

    DEVICE void apply(int word, int bit, float change) {
#pragma unroll
        for (int other = 0; other < Words; other++)
            products[other] = fmaf(-change, gram(word, bit, other, lane_id()), products[other]);
    }

    // A few bits share one round of shuffles, whose latency would otherwise be most of the time.
    DEVICE void choose(int bits) {
        constexpr int RUN = 4, UNROLLED = Words == 2 ? 4 : 1;
#pragma unroll
        for (int word = 0; word < Words; word++)
#pragma unroll UNROLLED
            for (int first = 0; first < min(32, bits - 32 * word); first += RUN) {
                float run[RUN];
#pragma unroll
                for (int i = 0; i < RUN; i++) run[i] = __shfl_sync(ALL_LANES, products[word], first + i);
#pragma unroll
                for (int i = 0; i < RUN; i++) {
                    const int bit = first + i;
                    bool negative = false;
                    const float change = visit_bit(CHOOSE, run[i], gram(word, bit, word, bit), negative, error);
                    code[word] |= uint32_t(negative) << bit;
#pragma unroll
                    for (int later = i + 1; later < RUN; later++)
                        run[later] = fmaf(-change, gram(word, bit, word, first + later), run[later]);
                    apply(word, bit, change);
                }
            }
    }

    // Few bits flip, so each lane tries its own and the warp skips to the first that does.
    DEVICE void sweep() {
#pragma unroll
        for (int word = 0; word < Words; word++) {
            const float norm = gram(word, lane_id(), word, lane_id());
            for (uint32_t ahead = ALL_LANES;;) {
                bool negative = code[word] >> lane_id() & 1;
                float own_error = error;
                const float change = visit_bit(SWEEP, products[word], norm, negative, own_error);
                const int bit = __ffs(int(__ballot_sync(ALL_LANES, change != 0) & ahead)) - 1;
                if (bit < 0) break;
                error = __shfl_sync(ALL_LANES, own_error, bit);
                code[word] ^= 1U << bit;
                ahead = ~1U << bit;
                apply(word, bit, __shfl_sync(ALL_LANES, change, bit));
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
    for (int start = 0; start < dim; start += 16 * ROW_LANES) {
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
    const int sequence = int(blockIdx.x), bits = index.bits;
    request_gram<Words>(index.gram + size_t(sequence) * bits * bits, bits);
    OneKey<Words> key = {find_products<Type>(keys, index, products)};
    await_copies<0>();
    __syncthreads();
    if (warp_id() > 0) return;

#pragma unroll
    for (int word = 0; word < Words; word++) key.products[word] = products[32 * word + lane_id()];
    key.choose(bits);
    for (int sweep = 0; sweep < sweeps; sweep++) key.sweep();
    if (lane_id() > 0) return;
#pragma unroll
    for (int word = 0; word < Words; word++)
        if (32 * word < bits) Codes(index).at(sequence, keys.first, word) = key.code[word];
    index.errors[size_t(sequence) * index.capacity + keys.first] = fmaxf(key.error, 0);
}

int words_for(int bits) {
    return bits <= 64 ? 2 : bits <= 128 ? 4 : 8;
}

int gram_bytes(int bits) {
    return square_of(0, words_for(bits)) * int(sizeof(Square));
}

} // namespace

bool can_encode_one(const Cuda &cuda, const BinaryIndex &index) {
    return index.dim % 4 == 0 && gram_bytes(index.bits) + int(sizeof(float)) * MOST_BITS <= cuda.shared_limit;
}

Status encode_one(Cuda &cuda, const KeyRange &keys, const BinaryIndex &index, int sweeps, Error *error) {
    const int words = words_for(index.bits);
    return with_cache_type(keys.type, [&](auto type) {
        const auto kernel = words == 2 ? encode<type(), 2> : words == 4 ? encode<type(), 4> : encode<type(), 8>;
        return launch(cuda, error, {dim3(keys.sequences), THREADS, size_t(gram_bytes(index.bits))}, kernel, keys, index,
                      sweeps);
    });
}
