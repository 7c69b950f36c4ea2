// Rows of any type and length spread over a warp's lanes, for kernels that stream keys in fp32 arithmetic.
#pragma once

#include "cuda/attention/request.cuh"
#include "cuda/elements.cuh"

constexpr int CHUNK_DIM = 128, BATCH_KEYS = 8;

// Calls `body` with the type's tag and the number of chunks that hold a row, as a constant. Rows of one
// chunk are aligned for loads of four.
template <class Body> Status with_row_shape(DType type, int dim, Body body) {
    return with_cache_type(type, [&](auto tag) {
        if (dim <= CHUNK_DIM && dim % 4 == 0) return body(tag, std::integral_constant<int, 1>());
        return body(tag, std::integral_constant<int, 8>());
    });
}

// Lane l holds four elements, from 4 l on, of each chunk.
template <int Chunks> struct WarpRow {
    static constexpr int UNROLLED = Chunks == 1 ? BATCH_KEYS : 1; // long rows live in local memory anyway
    float4 parts[Chunks];

    template <DType Type> static DEVICE WarpRow load(const void *rows, size_t row, int dim) {
        WarpRow loaded;
        if constexpr (Chunks == 1) __builtin_assume(dim % 4 == 0);
#pragma unroll 1
        for (int i = 0; i < Chunks; i++)
            loaded.parts[i] = load_four<Type>(rows, row, dim, i * CHUNK_DIM + 4 * lane_id());
        return loaded;
    }

    DEVICE void store(float *row, int dim) const {
#pragma unroll 1
        for (int i = 0; i < Chunks; i++) {
            const float items[] = {parts[i].x, parts[i].y, parts[i].z, parts[i].w};
            const int column = i * CHUNK_DIM + 4 * lane_id();
#pragma unroll
            for (int j = 0; j < 4; j++)
                if (column + j < dim) row[column + j] = items[j];
        }
    }
};

template <DType Type> DEVICE const void *element_at(const void *items, size_t place) {
    return static_cast<const char *>(items) + place * (Type == DTYPE_F32 ? 4 : 2);
}

template <DType Type, int Chunks>
DEVICE WarpRow<Chunks> load_query(const KvCache &cache, const Decode &decode, int request, int head) {
    return WarpRow<Chunks>::template load<Type>(element_at<Type>(decode.q, query_place(cache, decode, request, head)),
                                                0, cache.dim);
}

// Which key of a batch this lane speaks for: four lanes share each.
DEVICE int batch_slot() {
    return lane_id() / 4;
}

// Adds up the lanes' parts of each slot's sum, and returns that of the lane's own slot. At each step a lane trades half
// of the sums that it carries with another lane.
DEVICE float sum_by_slot(float (&sums)[BATCH_KEYS]) {
#pragma unroll
    for (int count = BATCH_KEYS / 2; count > 0; count /= 2) {
        const bool upper = lane_id() & 4 * count;
#pragma unroll
        for (int i = 0; i < BATCH_KEYS / 2; i++)
            if (i < count)
                sums[i] = (upper ? sums[i + count] : sums[i]) +
                          __shfl_xor_sync(ALL_LANES, upper ? sums[i] : sums[i + count], 4 * count);
    }
    return lanes_sum(sums[0], 1, 4);
}

template <DType Type, int Chunks> class KeyBatch {
    static constexpr int UNROLLED = WarpRow<Chunks>::UNROLLED;
    WarpRow<Chunks> rows[BATCH_KEYS];

    // `places` are where the rows start, in elements.
    DEVICE void load(const void *all, const size_t (&places)[BATCH_KEYS], int dim) {
        // Loads without branches between them are all in flight at once.
        if constexpr (Chunks == 1) {
            const int column = min(4 * lane_id(), dim - 4); // a repeated part meets zeros in dots() and is never stored
#pragma unroll
            for (int i = 0; i < BATCH_KEYS; i++) rows[i].parts[0] = load_aligned_four<Type>(all, places[i] + column);
        } else {
#pragma unroll UNROLLED
            for (int i = 0; i < BATCH_KEYS; i++)
                rows[i] = WarpRow<Chunks>::template load<Type>(element_at<Type>(all, places[i]), 0, dim);
        }
    }

  public:
    // Loads row `start + key` of plain rows for each slot's key.
    DEVICE KeyBatch(const void *all, size_t start, int key, int dim) {
        size_t places[BATCH_KEYS];
#pragma unroll
        for (int i = 0; i < BATCH_KEYS; i++) places[i] = (start + __shfl_sync(ALL_LANES, max(key, 0), 4 * i)) * dim;
        load(all, places, dim);
    }

    // Loads each slot's key from the cache, or its value. The row of a negative key must be ignored.
    DEVICE KeyBatch(const KvCache &cache, bool values, const Request &request, int kv_head, int key) {
        const size_t own = request.row_or_newest(cache, values ? cache.v_strides : cache.k_strides, kv_head, key);
        size_t places[BATCH_KEYS];
#pragma unroll
        for (int i = 0; i < BATCH_KEYS; i++) places[i] = __shfl_sync(ALL_LANES, own, 4 * i);
        load(values ? cache.v : cache.k, places, values ? cache.value_dim : cache.dim);
    }

    // Adds the lane's part of each key's product with `other`.
    DEVICE void add_dots(float (&sums)[BATCH_KEYS], const WarpRow<Chunks> &other) const {
#pragma unroll 1
        for (int chunk = 0; chunk < Chunks; chunk++)
#pragma unroll
            for (int i = 0; i < BATCH_KEYS; i++) sums[i] = add_dot(sums[i], rows[i].parts[chunk], other.parts[chunk]);
    }

    // The product of `other` with the key of this lane's slot.
    DEVICE float dots(const WarpRow<Chunks> &other) const {
        float sums[BATCH_KEYS] = {};
        add_dots(sums, other);
        return sum_by_slot(sums);
    }

    // Adds each key times its slot's weight.
    DEVICE void add_to(WarpRow<Chunks> &sum, float weight) const {
#pragma unroll UNROLLED
        for (int i = 0; i < BATCH_KEYS; i++) {
            const float factor = __shfl_sync(ALL_LANES, weight, 4 * i);
#pragma unroll 1
            for (int chunk = 0; chunk < Chunks; chunk++)
                sum.parts[chunk] = add_scaled(sum.parts[chunk], factor, rows[i].parts[chunk]);
        }
    }
};

// Scores the slot's key with each of `heads` heads, by score(0) and so on, and writes what the rule makes of them to
// the key's place in `scores` [lists, pitch]. The heads are those of block `blockIdx.x`.
template <class Score>
DEVICE void write_scores(GroupRule rule, int heads, float *scores, int pitch, int place, bool real, Score score) {
    const bool writes = real && lane_id() % 4 == 0;
    float combined = 0;
    for (int i = 0; i < heads; i++) {
        const size_t head = size_t(blockIdx.x) * heads + i;
        const float value = score(i);
        combined = i == 0 ? value : rule == GROUP_SUM ? combined + value : fmaxf(combined, value);
        if (writes && rule == GROUP_HEAD) scores[head * pitch + place] = value;
    }
    if (writes && rule != GROUP_HEAD) scores[size_t(blockIdx.x) * pitch + place] = combined;
}
