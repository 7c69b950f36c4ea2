// Encodes a decode step's new keys, where only latency counts. A block takes up to sixteen keys: all of its threads
// multiply each with its basis, and then one warp visits each key's bits.
#pragma once

#include "cuda/attention/bit_visit.cuh"
#include "cuda/attention/codes.cuh"
#include "cuda/attention/request.cuh"
#include "cuda/attention/team.cuh"
#include "cuda/elements.cuh"

// A Gram matrix in shared memory. It is symmetric, so there is a square for each pair of words, padded to be read
// either way. Bits past the code's end have zeros for their products and their rows, so they stay clear.
template <int WordCount> struct SharedGram {
    using Square = float[32][33];
    static constexpr int WORDS = WordCount, BYTES = WORDS * (WORDS + 1) / 2 * sizeof(Square);
    Square *squares;

    static constexpr int square_of(int low_word, int high_word) {
        return high_word * (high_word + 1) / 2 + low_word;
    }

    DEVICE SharedGram(char *memory, const float *, int) : squares(reinterpret_cast<Square *>(memory)) {}

    // By the whole block. The copies must be awaited, and a barrier passed.
    DEVICE void request(const float *stored, int bits) const {
#pragma unroll 1
        for (int high = 0; high < WORDS; high++)
#pragma unroll 1
            for (int low = 0; low <= high; low++)
#pragma unroll
                for (int first = 0; first < 32; first += TEAM_WARPS) {
                    const int bit = first + warp_id(), row = 32 * low + bit, column = 32 * high + lane_id();
                    const bool real = max(row, column) < bits;
                    copy_async_4(shared_address(&squares[square_of(low, high)][bit][lane_id()]),
                                 stored + (real ? row * bits + column : 0), real);
                }
        commit_copies();
    }

    DEVICE float at(int word, int bit, int other_word, int other_bit) const {
        return word <= other_word ? squares[square_of(word, other_word)][bit][other_bit]
                                  : squares[square_of(other_word, word)][other_bit][bit];
    }
};

// Calls `body` with the WordCount of the smallest SharedGram for a code, which has at most `MostWords` words.
#pragma nv_exec_check_disable
template <int MostWords, class Body> __host__ __device__ __forceinline__ auto with_shared_gram(int words, Body body) {
    if constexpr (MostWords > 4)
        if (words > 4) return body(std::integral_constant<int, MOST_WORDS>());
    if constexpr (MostWords > 2)
        if (words > 2) return body(std::integral_constant<int, 4>());
    return body(std::integral_constant<int, 2>());
}

// A Gram matrix where it lies, for a long code on a card with little shared memory.
struct GlobalGram {
    static constexpr int WORDS = MOST_WORDS, BYTES = 0;
    const float *stored;
    int bits;

    DEVICE GlobalGram(char *, const float *matrix, int size) : stored(matrix), bits(size) {}
    DEVICE void request(const float *, int) const {}

    DEVICE float at(int word, int bit, int other_word, int other_bit) const {
        const int row = 32 * word + bit, column = 32 * other_word + other_bit;
        return max(row, column) < bits ? __ldg(stored + row * bits + column) : 0;
    }
};

// All lanes hold the key's code and error, and each lane one product for each word.
template <class Gram> struct OneKey {
    static constexpr int WORDS = Gram::WORDS;
    Gram gram;
    float error, products[WORDS];
    uint32_t code[WORDS];

    DEVICE void apply(int word, int bit, float change) {
#pragma unroll
        for (int other = 0; other < WORDS; other++)
            products[other] = fmaf(-change, gram.at(word, bit, other, lane_id()), products[other]);
    }

    // A few bits share one round of shuffles, whose latency would otherwise be most of the time.
    DEVICE void choose(int bits) {
        constexpr int RUN = 4;
#pragma unroll
        for (int word = 0; word < WORDS; word++)
#pragma unroll 1
            for (int first = 0; first < min(32, bits - 32 * word); first += RUN) {
                float run[RUN];
#pragma unroll
                for (int i = 0; i < RUN; i++) run[i] = __shfl_sync(ALL_LANES, products[word], first + i);
#pragma unroll
                for (int i = 0; i < RUN; i++) {
                    const int bit = first + i;
                    bool negative = false;
                    const float change = visit_bit(CHOOSE, run[i], gram.at(word, bit, word, bit), negative, error);
                    code[word] |= uint32_t(negative) << bit;
#pragma unroll
                    for (int later = i + 1; later < RUN; later++)
                        run[later] = fmaf(-change, gram.at(word, bit, word, first + later), run[later]);
                    apply(word, bit, change);
                }
            }
    }

    // Few bits flip, so each lane tries its own and the warp skips to the first that does.
    DEVICE void sweep() {
#pragma unroll
        for (int word = 0; word < WORDS; word++) {
            const float norm = gram.at(word, lane_id(), word, lane_id());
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

// By the whole block: products[row] = matrix[row] . key, and 0 from `rows` up to `padded_rows`. Eight lanes share a
// row.
DEVICE void multiply_rows(const float *matrix, int rows, int padded_rows, const float *key, int dim, float *products) {
    constexpr int ROW_LANES = 8;
    const int own = lane_id() % ROW_LANES;
#pragma unroll 1
    for (int first = 0; first < padded_rows; first += TEAM_THREADS / ROW_LANES) {
        const int row = first + int(threadIdx.x) / ROW_LANES;
        const float *elements = matrix + min(row, rows - 1) * dim;
        float sum = 0;
        if (dim % 4 == 0) {
#pragma unroll 4
            for (int column = 4 * own; column < dim; column += 4 * ROW_LANES)
                sum = add_dot(sum, *reinterpret_cast<const float4 *>(key + column),
                              load_aligned_four<DTYPE_F32>(elements, column));
        } else {
#pragma unroll 1
            for (int column = own; column < dim; column += ROW_LANES)
                sum = fmaf(key[column], __ldg(elements + column), sum);
        }
        sum = lanes_sum(sum, 1, ROW_LANES);
        if (own == 0 && row < padded_rows) products[row] = row < rows ? sum : 0;
    }
}

// A code as a helper block hands it to the team that needs it in the same launch: lane i sends word i, and the lane
// after the last word sends what the key adds to the sequence's taint.
constexpr int TAINT_WORD = MOST_WORDS;

template <class Gram> class NewKeys {
    const KvCache &cache;
    const Decode &decode;
    const BinaryIndex &index;
    char *memory;
    int first_sequence, count;

    // For each key, shared memory holds the Gram matrix, the key, the key once whitened, and the products.
    static __host__ __device__ int key_floats(int dim) {
        return ROUND_UP(dim, 4);
    }
    DEVICE float *key_of(int item, int copy) const {
        return reinterpret_cast<float *>(memory + item * bytes_of_key(index.dim) + Gram::BYTES) +
               copy * key_floats(index.dim);
    }
    DEVICE size_t indexed(int item) const {
        const int sequence = first_sequence + item;
        return size_t(slot_of(decode, sequence / cache.kv_heads)) * cache.kv_heads + sequence % cache.kv_heads;
    }
    DEVICE Gram gram_of(int item) const {
        return Gram(memory + item * bytes_of_key(index.dim), index.gram + indexed(item) * index.bits * index.bits,
                    index.bits);
    }

    DEVICE void request_matrices(int item) const {
        const size_t sequence = indexed(item), dim = index.dim, bits = index.bits;
        prefetch_lines(index.basis + sequence * bits * dim, unsigned(sizeof(float) * bits * dim));
        if (index.whitening)
            prefetch_lines(index.whitening + sequence * dim * dim, unsigned(sizeof(float) * dim * dim));
        if (index.error_steps && threadIdx.x == 0) prefetch_line(index.error_steps + sequence);
        gram_of(item).request(index.gram + sequence * bits * bits, index.bits);
    }

    // By the 2^warps_log warps that share the key.
    DEVICE void stage_key(int item, const Request &request, int key, int warps_log) const {
        const size_t row =
            key < 0 ? 0 : request.row_place(cache, cache.k_strides, (first_sequence + item) % cache.kv_heads, key);
        const float *center = index.center ? index.center + indexed(item) * index.dim : nullptr;
#pragma unroll 1
        for (int column = int(threadIdx.x) & ((32 << warps_log) - 1); column < index.dim; column += 32 << warps_log)
            key_of(item, 0)[column] =
                key < 0 ? 0 : load_element(cache.type, cache.k, row + column) - (center ? center[column] : 0);
    }

    DEVICE void multiply_keys() const {
        const int dim = index.dim, whitened = index.whitening != nullptr;
#pragma unroll 1
        for (int whitens = whitened; whitens >= 0; whitens--) {
            const int rows = whitens ? dim : index.bits, from = whitens ? 0 : whitened;
#pragma unroll 1
            for (int item = 0; item < count; item++)
                multiply_rows((whitens ? index.whitening : index.basis) + indexed(item) * rows * dim, rows,
                              whitens ? dim : 32 * Gram::WORDS, key_of(item, from), dim, key_of(item, 2 - whitens));
            if (whitens) __syncthreads();
        }
    }

    // Returns the lane's word of what TAINT_WORD describes.
    DEVICE uint32_t finish_key(int item, int key) const {
        const float *elements = key_of(item, index.whitening != nullptr);
        OneKey<Gram> coded = {gram_of(item)};
#pragma unroll 1
        for (int column = lane_id(); column < index.dim; column += 32)
            coded.error = fmaf(elements[column], elements[column], coded.error);
        coded.error = lanes_sum(coded.error);
#pragma unroll
        for (int word = 0; word < Gram::WORDS; word++) coded.products[word] = key_of(item, 2)[32 * word + lane_id()];
        coded.choose(index.bits);
#pragma unroll 1
        for (int sweep = 0; sweep < index.sweeps; sweep++) coded.sweep();

        const int sequence = int(indexed(item));
        uint32_t own = __float_as_uint(isfinite(coded.error) ? 0 : NAN);
#pragma unroll
        for (int word = 0; word < Gram::WORDS; word++)
            if (lane_id() == word) own = coded.code[word];
        if (32 * lane_id() < index.bits)
            Codes(index).at(sequence, key, lane_id()) = with_error_bits(index, sequence, coded.error, lane_id(), own);
        if (lane_id() == 0) store_error(index, sequence, key, coded.error);
        return own;
    }

  public:
    static __host__ __device__ int bytes_of_key(int dim) {
        return Gram::BYTES + int(sizeof(float)) * (2 * key_floats(dim) + 32 * Gram::WORDS);
    }

    // The block takes one key of each of the batch's sequences [first, first + how_many), in `shared` memory.
    DEVICE NewKeys(const KvCache &kv, const Decode &step, const BinaryIndex &codes, char *shared, int first,
                   int how_many)
        : cache(kv), decode(step), index(codes), memory(shared), first_sequence(first), count(how_many) {}

    // Encodes the keys that lie `back` before their requests' newest, and calls publish(sequence, the lane's word).
    template <class Publish> DEVICE void encode(int back, Publish publish) const {
        const int warps_log = __clz(count - 1) - __clz(TEAM_WARPS - 1), item = uniform(warp_id() >> warps_log);
        const Request request(cache, decode, (first_sequence + min(item, count - 1)) / cache.kv_heads);
#pragma unroll 1
        for (int i = 0; i < count; i++) request_matrices(i);
        const int key = request.end - 1 - back;
        if (item < count) stage_key(item, request, key, warps_log);
        __syncthreads();
        multiply_keys();
        await_copies<0>();
        __syncthreads();
        // The warps that go on have different schedulers.
        const bool finishes = ((uniform(warp_id()) ^ item) & ((1 << warps_log) - 1)) == 0;
        if (finishes && item < count && key >= 0) publish(first_sequence + item, finish_key(item, key));
    }
};

// Encodes the decode's new keys in a launch of its own.
Status encode_new_keys(Cuda &cuda, const KvCache &cache, const BinaryIndex &index, const Decode &decode, Error *error);
