// The query's side of a BinaryPC step: weight = round(q . basis row * 127 / the list's largest magnitude).
#pragma once

#include "cuda/attention/team_attend.cuh"

DEVICE float quantising_scale(float largest) {
    return largest > 0 ? 127 / largest : 0;
}

DEVICE int quantise(float projection, float scale) {
    return int(roundf(projection * scale));
}

// A list's weights, each as the bytes (+w, -w), in the order in which SparseScorer's lanes want them. Heads that the
// list lacks and bits past the code's end have zeros.
struct alignas(16) Weights {
    static constexpr int PITCH = MOST_BITS + 32; // spreads the heads over the banks
    uint16_t pairs[TILE_HEADS][PITCH];
    uint32_t largest[TEAM_WARPS]; // magnitude of each warp's projections

    static DEVICE unsigned place_of(unsigned bit) {
        return (bit & ~31U) | (bit & 12) << 1 | (bit & 1) << 2 | (bit & 16) >> 3 | (bit & 2) >> 1;
    }
    DEVICE void set(unsigned head, unsigned bit, int weight) {
        pairs[head][place_of(bit)] = uint16_t(__byte_perm(weight, -weight, 0x40));
    }
    DEVICE int at(int head, int bit) const {
        return int8_t(pairs[head][place_of(bit)]);
    }
};

// A warp projects the queries on eight rows of the basis, and on eight more in a code of over 128 bits. It uses tf32
// tensor cores, with the leading bits of the rows in one half of the operand and the rest in the other, which keeps
// fp32's precision. The queries are fp16 or bf16, and the dimension is a multiple of 4.
//
// The constructor starts the first loads.
class Projector {
    static constexpr int PARTS = 8, SPAN = 16 * PARTS, BITS_AT_ONCE = 8 * TEAM_WARPS;
    const BinaryIndex &index;
    const float *basis;
    const uint16_t *query; // of head lane / 4
    bool has_query;
    float4 rows[PARTS] = {};
    uint2 queries[PARTS] = {};
    float2 projections[2] = {}; // of heads 2 (lane % 4) and the next

    DEVICE bool has_bits(int round) const {
        return round * BITS_AT_ONCE + 8 * warp_id() < ROUND_UP(unsigned(index.bits), 32);
    }
    static DEVICE int own_bit(int round) {
        return round * BITS_AT_ONCE + int(threadIdx.x / 4);
    }

    DEVICE void load(int round, int start) {
        const int first = start + lane_id() % 4 * 4, columns = index.dim - first;
        const int row_columns = own_bit(round) < index.bits ? columns : 0, query_columns = has_query ? columns : 0;
        const float4 *row = reinterpret_cast<const float4 *>(basis + own_bit(round) * index.dim + first);
        const uint2 *elements = reinterpret_cast<const uint2 *>(query + first);
#pragma unroll
        for (int i = 0; i < PARTS; i++) {
            rows[i] = 16 * i < row_columns ? __ldg(row + 4 * i) : float4{};
            queries[i] = 16 * i < query_columns ? __ldg(elements + 4 * i) : uint2{};
        }
    }

    template <DType Type> DEVICE void add_products(float (&sums)[2][4]) const {
        const auto add = [](float(&to)[4], float a, float b, uint32_t pair) {
            const float2 elements = widen_pair(Type, pair);
            mma_tf32(to, {tf32_head(a), tf32_tail(a), tf32_head(b), tf32_tail(b)},
                     {__float_as_uint(elements.x), __float_as_uint(elements.y)});
        };
#pragma unroll
        for (int i = 0; i < PARTS; i++) {
            add(sums[0], rows[i].x, rows[i].y, queries[i].x);
            add(sums[1], rows[i].z, rows[i].w, queries[i].y);
        }
    }

  public:
    // `first_query` is the list's.
    DEVICE Projector(const BinaryIndex &given, int sequence, const uint16_t *first_query, int heads)
        : index(given), basis(given.scan_basis + size_t(sequence) * (given.bits * given.dim)),
          query(first_query + lane_id() / 4 * given.dim), has_query(lane_id() / 4 < heads) {
        if (has_bits(0)) load(0, 0);
    }

    // Ends with a barrier.
    DEVICE void project(DType type, Weights &weights) {
#pragma unroll 1
        for (int round = 0; has_bits(round); round++) {
            float sums[2][4] = {};
#pragma unroll 1
            for (int start = 0; start < index.dim; start += SPAN) {
                if (round > 0 || start > 0) load(round, start);
                type == DTYPE_F16 ? add_products<DTYPE_F16>(sums) : add_products<DTYPE_BF16>(sums);
            }
            projections[1] = {(sums[0][0] + sums[1][0]) + (sums[0][2] + sums[1][2]),
                              (sums[0][1] + sums[1][1]) + (sums[0][3] + sums[1][3])};
            if (round == 0) projections[0] = projections[1];
        }
        const float own = largest_magnitude({projections[0].x, projections[0].y, projections[1].x, projections[1].y});
        weights.largest[warp_id()] = __reduce_max_sync(ALL_LANES, __float_as_uint(own));
        __syncthreads();
    }

    // Ends with a barrier.
    DEVICE void quantise_into(Weights &weights) const {
        if (has_bits(0)) {
            const float scale = quantising_scale(
                __uint_as_float(__reduce_max_sync(ALL_LANES, weights.largest[lane_id() % TEAM_WARPS])));
#pragma unroll
            for (int round = 0; round < 2; round++) {
                if (!has_bits(round)) break;
                weights.set(lane_id() % 4 * 2, own_bit(round), quantise(projections[round].x, scale));
                weights.set(lane_id() % 4 * 2 + 1, own_bit(round), quantise(projections[round].y, scale));
            }
        }
        __syncthreads();
    }
};
