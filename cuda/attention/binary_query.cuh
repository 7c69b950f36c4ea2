// The query's side of a BinaryPC step: weight = round(q . basis row * 127 / the list's largest magnitude).
#pragma once

#include "cuda/attention/team_attend.cuh"

DEVICE float quantising_scale(float largest) {
    return largest > 0 ? 127 / largest : 0;
}

DEVICE int quantise(float projection, float scale) {
    return int(roundf(projection * scale));
}

// A list's quantised queries, as a block sees them after projecting.
struct Weights {
    const float *projections; // [TILE_HEADS, MOST_BITS]
    float scale;
    int heads, bits;

    DEVICE int at(int head, int bit) const {
        return head < heads && bit < bits ? quantise(projections[head * MOST_BITS + bit], scale) : 0;
    }
};

// Projects up to TILE_HEADS queries with a whole block, eight lanes to a row of the basis. The dimension is a multiple
// of 4. The constructor starts the loads, so that they are ahead of the code stream in the memory system's queues.
class Projector {
    static constexpr int ROW_LANES = 8, PARTS = 4, SPAN = 4 * PARTS * ROW_LANES, HEAD_BATCH = 4;
    const float *basis;
    int bits, dim;
    float4 parts[PARTS];
    float first_element;

    DEVICE int column_of(int start, int part) const {
        return start + 4 * (part * ROW_LANES + lane_id() % ROW_LANES);
    }

    DEVICE void load(int bit, int start) {
#pragma unroll
        for (int i = 0; i < PARTS; i++) {
            const int column = column_of(start, i);
            parts[i] = bit < bits && column < dim ? load_aligned_four<DTYPE_F32>(basis, bit * dim + column) : float4{};
        }
    }

    DEVICE void add_products(float (&sums)[HEAD_BATCH], const float *queries, int first_head, int heads,
                             int start) const {
#pragma unroll
        for (int head = 0; head < HEAD_BATCH; head++) {
            const float *query = queries + min(first_head + head, heads - 1) * dim;
#pragma unroll
            for (int i = 0; i < PARTS; i++)
                sums[head] = add_dot(sums[head], parts[i],
                                     *reinterpret_cast<const float4 *>(query + min(column_of(start, i), dim - 4)));
        }
    }

  public:
    static __host__ __device__ int scratch_bytes(int heads, int dim) {
        return int(sizeof(float)) * (TILE_HEADS * MOST_BITS + heads * dim);
    }

    DEVICE Projector(const BinaryIndex &index, int stream, DType type, const void *q, int first_head, int heads)
        : basis(index.basis + size_t(stream) * index.bits * index.dim), bits(index.bits), dim(index.dim) {
        first_element = load_element(type, q, size_t(first_head) * dim + min(int(threadIdx.x), heads * dim - 1));
        load(int(threadIdx.x) / ROW_LANES, 0);
    }

    // `largest` is shared and starts at zero. Ends with a barrier.
    DEVICE Weights project(DType type, const void *q, int first_head, int heads, float *scratch, uint32_t &largest) {
        float *projections = scratch, *queries = scratch + TILE_HEADS * MOST_BITS;
        for (int i = int(threadIdx.x); i < heads * dim; i += TEAM_THREADS)
            queries[i] = i < TEAM_THREADS ? first_element : load_element(type, q, size_t(first_head) * dim + i);
        __syncthreads();
        float magnitude = 0;
        for (int first_bit = 0; first_bit < bits; first_bit += TEAM_THREADS / ROW_LANES)
            for (int head = 0; head < heads; head += HEAD_BATCH) {
                const int bit = first_bit + int(threadIdx.x) / ROW_LANES;
                float sums[HEAD_BATCH] = {};
                for (int start = 0; start < dim; start += SPAN) {
                    if (start > 0 || (head == 0 ? first_bit > 0 : dim > SPAN)) load(bit, start);
                    add_products(sums, queries, head, heads, start);
                }
#pragma unroll
                for (int i = 0; i < HEAD_BATCH; i++) {
                    const float sum = lanes_sum(sums[i], 1, ROW_LANES);
                    magnitude = fmaxf(magnitude, fabsf(sum));
                    if (lane_id() % ROW_LANES == i) projections[(head + i) * MOST_BITS + bit] = sum;
                }
            }
        const uint32_t of_warp = __reduce_max_sync(ALL_LANES, __float_as_uint(magnitude));
        if (lane_id() == 0) atomicMax(&largest, of_warp);
        __syncthreads();
        return {projections, quantising_scale(__uint_as_float(largest)), heads, bits};
    }
};
