// Integer scores of codes: for each head the sum over bits of weight * sign, then the heads' maximum or sum.
//
// A warp scores a tile at a time, and each lane supplies and receives four keys. A scorer offers:
//   table_bytes(heads, words), build(weights, words, table)  its form of the weights, made by the whole block
//   score(fetch)  where fetch(word) returns that word of the lane's four codes, and is called once for each, in order
#pragma once

#include "cuda/attention/binary_query.cuh"
#include "cuda/attention/codes.cuh"

struct ScorerShape {
    int words, heads;
    bool sums;
};

// The sparse tensor-core product, with the codes as its sparsity pattern.
//
// Of every four columns of a sparse matrix, a nibble of the pattern picks two. Here the matrix is all ones, the dense
// operand holds (+a, -a, +b, -b) for two weights a and b, and two bits of a code pick the signs. Half of a word becomes
// a pattern with one logic instruction, where a dense product would need its bits spread into bytes.
//
// A lane's pattern covers one half of one row. The dense operand is block diagonal, four heads for each half, so that
// each lane's key is scored on its own. With Words above zero that is the number of words, there are at most four
// heads, the rule is the maximum, and the weights stay in registers.
template <int Words> class SparseScorer {
    static constexpr int PASS_HEADS = 4, PASSES = Words ? 1 : TILE_HEADS / PASS_HEADS;
    const uint4 *table; // [pass][word][even or odd bits][lane]
    ScorerShape shape;
    uint4 held[Words ? Words : 1][2];

    static DEVICE void mma(int (&sums)[4], uint32_t bits, uint4 weights) {
        const uint32_t ones = 0x01010101, pattern = (bits & 0x55555555) | 0x88888888;
        asm("mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.s32.s8.s8.s32 "
            "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%5, %6, %7, %8}, {%0, %1, %2, %3}, %9, 0;"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(ones), "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(pattern));
    }

    static DEVICE void add_word(int (&sums)[4][4], uint4 word, uint4 even, uint4 odd) {
        const uint32_t codes[] = {word.x, word.y, word.z, word.w};
#pragma unroll
        for (int key = 0; key < 4; key++) mma(sums[key], codes[key], even);
#pragma unroll
        for (int key = 0; key < 4; key++) mma(sums[key], codes[key] >> 1, odd);
    }

    DEVICE int combine(int a, int b) const {
        return !Words && shape.sums ? a + b : max(a, b);
    }

    DEVICE uint4 weights_at(int pass, int word, int odd) const {
        return table[((pass * words() + word) * 2 + odd) * 32 + lane_id()];
    }

  public:
    static __host__ __device__ int table_bytes(int heads, int words) {
        return CEIL_DIV(heads, PASS_HEADS) * words * 2 * 32 * int(sizeof(uint4));
    }

    static DEVICE void build(const Weights &weights, ScorerShape shape, uint4 *table) {
        for (int i = int(threadIdx.x); i < table_bytes(shape.heads, shape.words) / int(sizeof(uint4));
             i += TEAM_THREADS) {
            const int column = lane_id() / 4, word = i / 64 % shape.words;
            int head = i / 64 / shape.words * PASS_HEADS + column % PASS_HEADS;
            if (!shape.sums) head = min(head, shape.heads - 1); // a repeat leaves a maximum alone, as zeros do a sum
            const auto choices = [&](int nibble) {
                const int bit = 32 * word + 4 * nibble + i / 32 % 2, a = weights.at(head, bit),
                          b = weights.at(head, bit + 2);
                return uint32_t(a & 0xFF) | uint32_t(-a & 0xFF) << 8 | uint32_t(b & 0xFF) << 16 | uint32_t(-b) << 24;
            };
            const uint32_t low = choices(lane_id() % 4), high = choices(lane_id() % 4 + 4);
            table[i] = column < PASS_HEADS ? uint4{low, high, 0, 0} : uint4{0, 0, low, high};
        }
    }

    DEVICE SparseScorer(const uint4 *built, ScorerShape given) : table(built), shape(given) {
#pragma unroll
        for (int word = 0; word < Words; word++)
            held[word][0] = weights_at(0, word, 0), held[word][1] = weights_at(0, word, 1);
    }

    static constexpr int FIXED_WORDS = Words;
    DEVICE int words() const {
        return Words ? Words : shape.words;
    }

    template <class Fetch> DEVICE void score(int (&scores)[4], Fetch fetch) const {
        int sums[PASSES][4][4] = {};
        const bool two_passes = PASSES > 1 && shape.heads > PASS_HEADS;
        if constexpr (Words > 0) {
#pragma unroll
            for (int word = 0; word < Words; word++) add_word(sums[0], fetch(word), held[word][0], held[word][1]);
        } else {
            for (int word = 0; word < shape.words; word++) {
                const uint4 codes = fetch(word);
                add_word(sums[0], codes, weights_at(0, word, 0), weights_at(0, word, 1));
                if (two_passes) add_word(sums[1], codes, weights_at(1, word, 0), weights_at(1, word, 1));
            }
        }
        // A lane holds two heads of its own key and two of its neighbour's.
#pragma unroll
        for (int key = 0; key < 4; key++) {
            int even = combine(sums[0][key][0], sums[0][key][1]), odd = combine(sums[0][key][2], sums[0][key][3]);
            if (two_passes) {
                even = combine(even, combine(sums[PASSES - 1][key][0], sums[PASSES - 1][key][1]));
                odd = combine(odd, combine(sums[PASSES - 1][key][2], sums[PASSES - 1][key][3]));
            }
            const bool is_odd = lane_id() % 2;
            scores[key] = combine(is_odd ? odd : even, __shfl_xor_sync(ALL_LANES, is_odd ? even : odd, 1));
        }
    }
};

// The paper's scan: a word of signs and seven bit planes of magnitudes. With D the bits where code and signs disagree,
// score = sum over planes j of 2^j (popcount(plane) - 2 popcount(plane & D)).
class PopcountScorer {
    static constexpr int PLANES = 7;
    struct Entry {
        uint32_t planes[PLANES], signs;
        int magnitude, pad[3];
    };
    const Entry *table; // [head][word]
    ScorerShape shape;

  public:
    static __host__ __device__ int table_bytes(int heads, int words) {
        return heads * words * int(sizeof(Entry));
    }

    static DEVICE void build(const Weights &weights, ScorerShape shape, uint4 *table) {
        for (int i = warp_id(); i < shape.heads * shape.words; i += TEAM_WARPS) {
            const int weight = weights.at(i / shape.words, i % shape.words * 32 + lane_id());
            Entry entry = {{}, __ballot_sync(ALL_LANES, weight < 0), __reduce_add_sync(ALL_LANES, abs(weight)), {}};
#pragma unroll
            for (int plane = 0; plane < PLANES; plane++)
                entry.planes[plane] = __ballot_sync(ALL_LANES, abs(weight) >> plane & 1);
            if (lane_id() == 0) reinterpret_cast<Entry *>(table)[i] = entry;
        }
    }

    DEVICE PopcountScorer(const uint4 *built, ScorerShape given)
        : table(reinterpret_cast<const Entry *>(built)), shape(given) {}

    static constexpr int FIXED_WORDS = 0;
    DEVICE int words() const {
        return shape.words;
    }

    template <class Fetch> DEVICE void score(int (&scores)[4], Fetch fetch) const {
        int sums[TILE_HEADS][4] = {};
        for (int word = 0; word < shape.words; word++) {
            const uint4 four = fetch(word);
            const uint32_t codes[] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int head = 0; head < TILE_HEADS; head++) {
                if (head >= shape.heads) break;
                const Entry entry = table[head * shape.words + word];
#pragma unroll
                for (int key = 0; key < 4; key++) {
                    sums[head][key] += entry.magnitude;
#pragma unroll
                    for (int plane = 0; plane < PLANES; plane++)
                        sums[head][key] -= __popc(entry.planes[plane] & (codes[key] ^ entry.signs)) * (2 << plane);
                }
            }
        }
#pragma unroll
        for (int key = 0; key < 4; key++) {
            scores[key] = sums[0][key];
#pragma unroll
            for (int head = 1; head < TILE_HEADS; head++)
                if (head < shape.heads)
                    scores[key] = shape.sums ? scores[key] + sums[head][key] : max(scores[key], sums[head][key]);
        }
    }
};
