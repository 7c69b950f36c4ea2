// Integer scores of codes: for each head the sum over bits of weight * sign, then the heads' maximum or sum.
//
// A warp scores a tile at a time, and each lane supplies and receives four keys. A scorer offers:
//   prepare()     by the whole block, before any is constructed
//   score(fetch)  where fetch(word) returns that word of the lane's four codes, and is called once for each, in order
#pragma once

#include "cuda/attention/binary_query.cuh"
#include "cuda/attention/codes.cuh"

struct ScorerShape {
    int words, heads;
    bool sums;
    uint32_t half =
        1U << 31; // a shift by a multiplication that the compiler cannot see through spares the integer pipe
};

// One word of one head's weights, as a word of signs and bit planes of magnitudes.
struct alignas(16) WeightPlanes {
    static constexpr int PLANES = 7;
    uint32_t planes[PLANES], signs;
};
using PlaneTable = WeightPlanes[TILE_HEADS][MOST_WORDS];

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
  public:
    static constexpr int PASS_HEADS = 4, PASSES = Words ? 1 : TILE_HEADS / PASS_HEADS;

    // Two neighbouring lanes share the products of their eight keys. In [pass][key][i] a lane has that key of the even
    // (i < 2) or the odd lane, for head_of(pass, i % 2).
    using Products = int[PASSES][4][4];

    static DEVICE int head_of(int pass, int second) {
        return pass * PASS_HEADS + lane_id() % 2 * 2 + second;
    }

  private:
    int2 offsets[PASSES] = {};   // of the lane's two heads
    const uint4 *tables[PASSES]; // the lane's weights for word 0: two registers for the even bits and two for the odd
    ScorerShape shape;
    uint4 held[Words ? Words : 1][2];

    static DEVICE void mma(int (&sums)[4], uint32_t bits, uint4 weights) {
        const uint32_t ones = 0x01010101;
        uint32_t pattern = 0; // (bits & 0x55555555) | 0x88888888, which the compiler would do in two steps
        asm("lop3.b32 %0, %1, 0x55555555, %2, 0xEA;" : "=r"(pattern) : "r"(bits), "r"(0x88888888));
        asm("mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.s32.s8.s8.s32 "
            "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%5, %6, %7, %8}, {%0, %1, %2, %3}, %9, 0;"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(ones), "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(pattern));
    }

    DEVICE void add_word(int (&sums)[4][4], uint4 word, uint4 even, uint4 odd) const {
        const uint32_t codes[] = {word.x, word.y, word.z, word.w};
#pragma unroll
        for (int key = 0; key < 4; key++) mma(sums[key], codes[key], even);
#pragma unroll
        for (int key = 0; key < 4; key++) mma(sums[key], __umulhi(codes[key], shape.half), odd);
    }

    DEVICE int combine(int a, int b) const {
        return !Words && shape.sums ? a + b : max(a, b);
    }

    DEVICE uint4 weights_at(int pass, int word, int odd) const {
        const uint4 both = tables[pass][4 * word];
        const uint2 own = odd ? uint2{both.z, both.w} : uint2{both.x, both.y};
        return lane_id() / 4 < PASS_HEADS ? uint4{own.x, own.y, 0, 0} : uint4{0, 0, own.x, own.y};
    }

  public:
    static DEVICE void prepare(const Weights &, PlaneTable &, ScorerShape) {}

    DEVICE SparseScorer(const Weights &weights, const PlaneTable &, ScorerShape given) : shape(given) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            // A repeated head leaves a maximum alone, as zeros do a sum.
            const int head = pass * PASS_HEADS + lane_id() / 4 % PASS_HEADS;
            tables[pass] =
                reinterpret_cast<const uint4 *>(weights.pairs[shape.sums ? head : min(head, shape.heads - 1)]) +
                lane_id() % 4;
        }
#pragma unroll
        for (int word = 0; word < Words; word++) {
            held[word][0] = weights_at(0, word, 0);
            held[word][1] = weights_at(0, word, 1);
        }
    }

    static constexpr int FIXED_WORDS = Words;

    DEVICE bool has_two_passes() const {
        return PASSES > 1 && shape.heads > PASS_HEADS;
    }

    // From now on a head's products count for so much more. Lane l gives the offsets of heads 2 (l % 4) and the next.
    DEVICE void set_offsets(int2 given) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int from = head_of(pass, 0) / 2;
            offsets[pass] = {__shfl_sync(ALL_LANES, given.x, from), __shfl_sync(ALL_LANES, given.y, from)};
        }
    }

    template <class Fetch> DEVICE void score(int (&scores)[4], Fetch fetch) const {
        Products sums = {};
        add_offsets(sums);
        add_products(sums, fetch);
        combine_heads(scores, sums);
    }

    DEVICE void add_offsets(Products &sums) const {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
#pragma unroll
            for (int i = 0; i < 16; i++) sums[pass][i / 4][i % 4] += i % 2 ? offsets[pass].y : offsets[pass].x;
    }

    template <class Fetch> DEVICE void add_products(Products &sums, Fetch fetch) const {
        if constexpr (Words > 0) {
            // The test always passes. Without a branch here, ptxas may finish one key before it starts the next, and
            // each product then waits for the one before.
#pragma unroll
            for (int word = 0; word < Words; word++) {
                const uint4 codes = fetch(word);
                if (word + 1 < Words || word < shape.words) add_word(sums[0], codes, held[word][0], held[word][1]);
            }
        } else {
            for (int word = 0; word < shape.words; word++) {
                const uint4 codes = fetch(word);
                add_word(sums[0], codes, weights_at(0, word, 0), weights_at(0, word, 1));
                if (has_two_passes()) add_word(sums[1], codes, weights_at(1, word, 0), weights_at(1, word, 1));
            }
        }
    }

    DEVICE void combine_heads(int (&scores)[4], const Products &sums) const {
#pragma unroll
        for (int key = 0; key < 4; key++) {
            int even = combine(sums[0][key][0], sums[0][key][1]), odd = combine(sums[0][key][2], sums[0][key][3]);
            if (has_two_passes()) {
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
    static constexpr int PLANES = WeightPlanes::PLANES;
    const PlaneTable &table;
    ScorerShape shape;
    int magnitudes[TILE_HEADS] = {}; // the sums of each head's

  public:
    static constexpr int FIXED_WORDS = 0;

    static DEVICE void prepare(const Weights &weights, PlaneTable &table, ScorerShape shape) {
        for (int i = warp_id(); i < shape.heads * shape.words; i += TEAM_WARPS) {
            const int head = i / shape.words, word = i % shape.words, weight = weights.at(head, 32 * word + lane_id());
            WeightPlanes entry = {{}, __ballot_sync(ALL_LANES, weight < 0)};
#pragma unroll
            for (int plane = 0; plane < PLANES; plane++)
                entry.planes[plane] = __ballot_sync(ALL_LANES, abs(weight) >> plane & 1);
            if (lane_id() == 0) table[head][word] = entry;
        }
        __syncthreads();
    }

    DEVICE PopcountScorer(const Weights &weights, const PlaneTable &planes, ScorerShape given)
        : table(planes), shape(given) {
#pragma unroll
        for (int head = 0; head < TILE_HEADS; head++)
            for (int word = 0; word < shape.words && head < shape.heads; word++)
                magnitudes[head] += __reduce_add_sync(ALL_LANES, abs(weights.at(head, 32 * word + lane_id())));
    }

    template <class Fetch> DEVICE void score(int (&scores)[4], Fetch fetch) const {
        int sums[TILE_HEADS][4] = {};
        for (int word = 0; word < shape.words; word++) {
            const uint4 four = fetch(word);
            const uint32_t codes[] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int head = 0; head < TILE_HEADS; head++) {
                if (head >= shape.heads) break;
                const WeightPlanes entry = table[head][word];
#pragma unroll
                for (int key = 0; key < 4; key++) {
                    if (word == 0) sums[head][key] = magnitudes[head];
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
