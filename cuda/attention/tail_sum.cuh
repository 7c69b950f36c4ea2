// The tail of a fused step: steps 5 and 6 of engine/kernels/tail.h, for the keys that one block has to count.
//
// The sums over the tail are attention whose keys and values are both the codes, read as +1 and -1. So each warp takes
// sixteen keys at a time through two products on tensor cores, as team_attend.cuh does with rows. A key's weight is
// taken relative to its head's estimated total, so no running maximum is needed. The block adds up its warps' sums and
// multiplies them with the value rows, which gives one more term of its softmax.
//
// Lane l keeps the sums of heads 2 (l % 4) and the next. Logits are in base 2, and codes have at most `Words` words.
#pragma once

#include "cuda/attention/attend_winners.cuh"
#include "cuda/attention/tail_query.cuh"

// A key that a lane offers to the tail.
struct TailKey {
    int key = -1;
    float log_count = 0; // of the keys that it stands for

    // It counts only if its score is in this range. The start is the same in all lanes, and ANY_SCORE spares the test.
    static constexpr int ANY_SCORE = INT32_MAX;
    int least_score = ANY_SCORE, most_score = 0;
};

template <int Words> class TailSum {
    static constexpr int BITS = 32 * Words, STEPS = 2 * Words;
    static constexpr uint32_t ONES = 0x3F803F80; // in bf16

  public:
    struct Shared {
        float2 warp_masses[TEAM_WARPS][TILE_HEADS / 2];
        float masses[TILE_HEADS];
        alignas(4) uint16_t code_sums[TILE_HEADS][BITS + 8]; // in bf16; the pad spreads the heads over the banks
    };

    // A warp's sums of codes, which it leaves where the other warps find them.
    using WarpCodes = float[TILE_HEADS][BITS];

    // One key for each lane, with its code on the way.
    struct Batch {
        TailKey offered;
        uint32_t code[Words];
    };

  private:
    const KvCache &cache;
    const Estimator &estimator;
    int words;
    float2 offsets;
    uint2 weights[STEPS]; // of head lane / 4, in bf16
    float code_sums[STEPS][4] = {}, masses[4] = {};

    // A lane has bits 4 (lane % 4) + i of a word, for i below 4, each in a pair with the bit 16 places higher.
    static DEVICE uint32_t signs_of(uint32_t word, int i) {
        uint32_t signs = 0; // (shifted & 0x80008000) | ONES, which the compiler would do in two steps
        asm("lop3.b32 %0, %1, 0x80008000, %2, 0xEA;"
            : "=r"(signs)
            : "r"(word << (15 - 4 * (lane_id() % 4) - i)), "r"(ONES));
        return signs;
    }

    // Turns the products of two keys into their weights.
    DEVICE void weigh(float (&products)[4], const TailKey &offered, int first_lane) const {
        // The sums stay finite even where a key that nobody chose outweighs the total beyond all reason.
        constexpr float MOST_LOG_WEIGHT = 90;
        const int lane = first_lane + lane_id() / 4;
        float biases[2];
#pragma unroll
        for (int row = 0; row < 2; row++)
            biases[row] = __shfl_sync(ALL_LANES, offered.key < 0 ? -INFINITY : offered.log_count, lane + 8 * row);
        if (__any_sync(ALL_LANES, offered.least_score != TailKey::ANY_SCORE)) {
#pragma unroll
            for (int row = 0; row < 2; row++) {
                const float score =
                    lanes_max(fmaxf(products[2 * row] + offsets.x, products[2 * row + 1] + offsets.y), 1, 4);
                const float most_score = __shfl_sync(ALL_LANES, float(offered.most_score), lane + 8 * row);
                if (score < float(offered.least_score) || score > most_score) biases[row] = -INFINITY;
            }
        }
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int head = lane_id() % 4 * 2 + i;
            float logits[] = {products[i], products[i + 2]};
            estimator.apply(cache, head, logits);
#pragma unroll
            for (int row = 0; row < 2; row++)
                products[i + 2 * row] =
                    power_of_two(fminf(logits[row] - estimator.totals[head], MOST_LOG_WEIGHT) + biases[row]);
        }
    }

    // Takes in the keys of the sixteen lanes from `first_lane` on.
    DEVICE void add_tile(const Batch &batch, int first_lane) {
        uint4 signs[STEPS];
        float products[4] = {};
#pragma unroll
        for (int word = 0; word < Words; word++) {
            if (word >= words) break;
            const uint32_t low = __shfl_sync(ALL_LANES, batch.code[word], first_lane + lane_id() / 4);
            const uint32_t high = __shfl_sync(ALL_LANES, batch.code[word], first_lane + lane_id() / 4 + 8);
#pragma unroll
            for (int i = 0; i < 4; i += 2) {
                const int step = 2 * word + i / 2;
                signs[step] = {signs_of(low, i), signs_of(high, i), signs_of(low, i + 1), signs_of(high, i + 1)};
                mma_bf16(products, signs[step], weights[step]);
            }
        }
        weigh(products, batch.offered, first_lane);
        const uint2 by_head = {transpose_matrix(narrow_pair(DTYPE_BF16, products[0], products[1])),
                               transpose_matrix(narrow_pair(DTYPE_BF16, products[2], products[3]))};
        mma_bf16(masses, {ONES, ONES, ONES, ONES}, by_head);
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            if (step >= 2 * words) break;
            const uint4 &by_key = signs[step];
            mma_bf16(code_sums[step],
                     {transpose_matrix(by_key.x), transpose_matrix(by_key.z), transpose_matrix(by_key.y),
                      transpose_matrix(by_key.w)},
                     by_head);
        }
    }

  public:
    DEVICE TailSum(const KvCache &kv, const Estimator &given, const Weights &table, int2 own_offsets, int code_words)
        : cache(kv), estimator(given), words(code_words), offsets{float(own_offsets.x), float(own_offsets.y)} {
#pragma unroll
        for (int word = 0; word < Words; word++) {
            const uint4 eight = reinterpret_cast<const uint4 *>(table.pairs[lane_id() / 4])[4 * word + lane_id() % 4];
            const auto pair = [](uint32_t low, uint32_t high, int shift) {
                return narrow_pair(DTYPE_BF16, float(int8_t(low >> shift)), float(int8_t(high >> shift)));
            };
            // Weights::place_of has the lane's bits in the order 0, 2, 16, 18, 1, 3, 17, 19.
            weights[2 * word] = {pair(eight.x, eight.y, 0), pair(eight.z, eight.w, 0)};
            weights[2 * word + 1] = {pair(eight.x, eight.y, 16), pair(eight.z, eight.w, 16)};
        }
    }

    // `codes` are the sequence's.
    DEVICE Batch request(const uint4 *codes, TailKey offered) const {
        const unsigned key = max(offered.key, 0);
        const uint32_t *first =
            reinterpret_cast<const uint32_t *>(codes) + (key / CODE_TILE * words * CODE_TILE + key % CODE_TILE);
        Batch batch = {offered};
#pragma unroll
        for (int word = 0; word < Words; word++)
            batch.code[word] = offered.key >= 0 && word < words ? __ldg(first + word * CODE_TILE) : 0;
        return batch;
    }

    DEVICE void add(const Batch &batch) {
        const uint32_t has_key = __ballot_sync(ALL_LANES, batch.offered.key >= 0);
#pragma unroll 1
        for (int first_lane = 0; first_lane < 32; first_lane += TILE_ROWS)
            if (uint16_t(has_key >> first_lane)) add_tile(batch, first_lane);
    }

    // Leaves the warp's sums for merge_warps. A barrier must follow.
    DEVICE void publish(Shared &shared, WarpCodes &own, int heads) const {
        const int head = lane_id() % 4 * 2, first_bit = lane_id() / 8 * 4 + lane_id() / 4 % 2 * 16;
        if (lane_id() < 4) shared.warp_masses[warp_id()][lane_id()] = {masses[0], masses[1]};
        if (head >= heads) return;
#pragma unroll
        for (int step = 0; step < STEPS; step++)
#pragma unroll
            for (int i = 0; i < 2; i++)
                reinterpret_cast<float2 &>(own[head + i][step / 2 * 32 + step % 2 * 2 + first_bit]) = {
                    code_sums[step][i], code_sums[step][i + 2]};
    }

    // Adds up the warps' sums. Each has published its codes `pitch` floats after the one before. A barrier must follow.
    static DEVICE void merge_warps(Shared &shared, const float *first_codes, unsigned pitch, int heads, int bits) {
        const auto add_up = [](const float *first, unsigned stride) {
            float sum = 0;
#pragma unroll
            for (int warp = 0; warp < TEAM_WARPS; warp++) sum += first[warp * stride];
            return sum;
        };
#pragma unroll 1
        for (int place = int(threadIdx.x); place < heads * BITS; place += TEAM_THREADS) {
            const float sum = place % BITS < bits ? add_up(first_codes + place, pitch) : 0;
            shared.code_sums[place / BITS][place % BITS] = uint16_t(narrow_pair(DTYPE_BF16, sum, 0));
        }
        if (const int head = TEAM_THREADS - 1 - int(threadIdx.x); head < TILE_HEADS)
            shared.masses[head] = add_up(&shared.warp_masses[0][0].x + head, TILE_HEADS);
    }
};

// Each keeper warp multiplies the block's sums of codes with sixteen columns of the value rows, on tf32 tensor cores.
// The constructor starts the loads.
template <int Words> class ValueColumns {
    static constexpr int STEPS = 4 * Words;
    uint32_t rows[STEPS][2] = {}, constant = 0; // two columns each
    int column;

  public:
    DEVICE ValueColumns(const TailIndex &index, int sequence)
        : column((warp_id() - KEEPERS / 32) * TILE_ROWS + lane_id() / 4 * 2) {
        const unsigned bits = index.binary.bits, pitch = index.value_dim / 2;
        if (!is_keeper() || column >= index.value_dim) return;
        const uint32_t *first =
            reinterpret_cast<const uint32_t *>(index.value_rows) + size_t(sequence) * (bits + 1) * pitch + column / 2;
        // Past the code's end the sums are zero, so any row will do.
#pragma unroll
        for (unsigned i = 0; i < 2 * STEPS; i++)
            rows[i / 2][i % 2] = __ldg(first + min(i / 2 * 8 + lane_id() % 4 * 2 + i % 2, bits) * pitch);
        constant = __ldg(first + bits * pitch);
    }

    DEVICE void multiply(const typename TailSum<Words>::Shared &shared, const Estimator &estimator,
                         FusedAttention::ExtraTerm &term) const {
        if (!is_keeper()) return;
        float sums[4] = {};
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            const uint32_t pair =
                reinterpret_cast<const uint32_t *>(shared.code_sums[lane_id() / 4])[4 * step + lane_id() % 4];
            const uint32_t even = rows[step][0], odd = rows[step][1];
            mma_tf32(sums, {even << 16, even & 0xFFFF0000U, odd << 16, odd & 0xFFFF0000U},
                     {pair << 16, pair & 0xFFFF0000U});
        }
        const float2 start = widen_pair(DTYPE_BF16, constant);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const int head = lane_id() % 4 * 2 + i;
            const float mass = shared.masses[head], each = mass > 1e-30F ? __fdividef(1, mass) : 0;
            reinterpret_cast<float2 &>(term.values[head][column]) = {fmaf(sums[i], each, start.x),
                                                                     fmaf(sums[i + 2], each, start.y)};
            if (column == 0) term.log_weights[head] = each > 0 ? estimator.totals[head] + __log2f(mass) : NO_WEIGHT;
        }
    }
};
