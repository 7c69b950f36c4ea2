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
class Projector {
    static constexpr int PARTS = 8, SPAN = 16 * PARTS, BITS_AT_ONCE = 8 * TEAM_WARPS;
    const BinaryIndex &index;
    const float *basis, *last_row;
    const uint16_t *query; // of head lane / 4
    bool has_query;
    float4 rows[PARTS] = {};
    uint2 queries[PARTS] = {};
    float2 projections[2] = {}; // of heads 2 (lane % 4) and the next

    static DEVICE int own_bit(int round) {
        return round * BITS_AT_ONCE + int(threadIdx.x / 4);
    }

    DEVICE void load(int round, int start) {
        const int first = start + lane_id() % 4 * 4, columns = index.dim - first;
        const int row_columns = own_bit(round) < index.bits ? columns : 0, query_columns = has_query ? columns : 0;
        const float *own_row =
            last_row && own_bit(round) == index.bits - 1 ? last_row : basis + own_bit(round) * index.dim;
        const float4 *row = reinterpret_cast<const float4 *>(own_row + first);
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

    DEVICE void add_products(DType type, float (&sums)[2][4]) const {
        type == DTYPE_F16 ? add_products<DTYPE_F16>(sums) : add_products<DTYPE_BF16>(sums);
    }

    static DEVICE float2 add_up(const float (&sums)[2][4]) {
        return {(sums[0][0] + sums[1][0]) + (sums[0][2] + sums[1][2]),
                (sums[0][1] + sums[1][1]) + (sums[0][3] + sums[1][3])};
    }

    DEVICE bool has_bits(int round) const {
        return round * BITS_AT_ONCE + 8 * warp_id() < ROUND_UP(unsigned(index.bits), 32);
    }

  public:
    // `first_query` is the list's. If there is a `stand_in`, it takes the place of the basis's last row.
    DEVICE Projector(const BinaryIndex &given, int sequence, const uint16_t *first_query, int heads,
                     const float *stand_in = nullptr)
        : index(given), basis(given.scan_basis + size_t(sequence) * (given.bits * given.dim)), last_row(stand_in),
          query(first_query + lane_id() / 4 * given.dim), has_query(lane_id() / 4 < heads) {}

    // Starts the first loads.
    DEVICE void request_basis() {
        if (has_bits(0)) load(0, 0);
    }

    // While it has no part of the basis, a warp can also multiply the queries with sixteen rows of 16-bit elements, if
    // the dimension is a multiple of 8 up to SPAN. Lane l names rows l / 4 and l / 4 + 8, or gives NULL for a row of
    // zeros.
    DEVICE void request_tile(const uint16_t *low, const uint16_t *high) {
        const int first = lane_id() % 4 * 8, columns = index.dim - first;
        const auto load_part = [&](const uint16_t *row, bool real, int i) {
            return 32 * i < (real ? columns : 0) ? __ldg(reinterpret_cast<const float4 *>(row + first) + 4 * i)
                                                 : float4{};
        };
#pragma unroll
        for (int i = 0; i < PARTS / 2; i++) {
            rows[2 * i] = load_part(low, low != nullptr, i);
            rows[2 * i + 1] = load_part(high, high != nullptr, i);
            const float4 eight = load_part(query, has_query, i);
            queries[2 * i] = {__float_as_uint(eight.x), __float_as_uint(eight.y)};
            queries[2 * i + 1] = {__float_as_uint(eight.z), __float_as_uint(eight.w)};
        }
    }

    // The lane gets the products of heads 2 (lane % 4) and the next with its first row, and then with its second.
    // Rows in fp16 need queries in fp16.
    DEVICE void multiply_tile(float (&dots)[4], DType row_type, DType query_type) const {
        const auto each_part = [&](auto add) {
#pragma unroll
            for (int i = 0; i < PARTS; i += 2) {
                const uint4 low = reinterpret_cast<const uint4 &>(rows[i]),
                            high = reinterpret_cast<const uint4 &>(rows[i + 1]);
                add({low.x, high.x, low.y, high.y}, queries[i]);
                add({low.z, high.z, low.w, high.w}, queries[i + 1]);
            }
        };
        if (query_type == DTYPE_BF16) return each_part([&](uint4 a, uint2 b) { mma_bf16(dots, a, b); });
        if (row_type == DTYPE_F16) return each_part([&](uint4 a, uint2 b) { mma_f16(dots, a, b); });
        // tf32 holds both types exactly.
        const auto add_pairs = [&](uint32_t low, uint32_t high, uint32_t pair) {
            const float2 elements = widen_pair(DTYPE_F16, pair);
            mma_tf32(dots, {low << 16, high << 16, low & 0xFFFF0000U, high & 0xFFFF0000U},
                     {__float_as_uint(elements.x), __float_as_uint(elements.y)});
        };
        each_part([&](uint4 a, uint2 b) {
            add_pairs(a.x, a.y, b.x);
            add_pairs(a.z, a.w, b.y);
        });
    }

    // The projections on row thread / 4 of the basis, if the dimension is at most SPAN.
    DEVICE float2 project_first_row(DType type) const {
        float sums[2][4] = {};
        if (has_bits(0)) add_products(type, sums);
        return add_up(sums);
    }

    // Ends with a barrier.
    DEVICE void project(DType type, Weights &weights) {
#pragma unroll 1
        for (int round = 0; has_bits(round); round++) {
            float sums[2][4] = {};
#pragma unroll 1
            for (int start = 0; start < index.dim; start += SPAN) {
                if (round > 0 || start > 0) load(round, start);
                add_products(type, sums);
            }
            projections[1] = add_up(sums);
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
