// A scorer is the three kernels that take dot products of queries and keys. They share one arithmetic, so a pair gets
// the same score from each, and the certificate charges that arithmetic's rounding.
#pragma once

#include "cuda/device.cuh"
#include "cuda/warp.cuh"

// Rows of scores and of bitmaps are padded to whole blocks of keys.
constexpr int BLOCK_KEYS = 1024;

struct alignas(16) KeyStats {
    float scale;
    float size;     // what the scorer's rounding errors are proportional to; see `measure` in staging.cu
    float distance; // at least that of the scaled key from the centre, or from zero if there is no centre
};

// A key's size is at least this share of its norm under wgmma, and at least all of it otherwise.
constexpr float WGMMA_SIZE_SHARE = 0.7F;

struct KeySet {
    DType type;
    int count, dim;
    const void *vectors;
    const float *scales;
    KeyStats *stats; // [pitch()]

    __host__ __device__ size_t pitch() const {
        return ROUND_UP(size_t(count), BLOCK_KEYS);
    }
};

// A stretch of a list of rows whose length only the device knows.
struct RowList {
    const int32_t *rows; // NULL if there is no list
    const int *length;
    int first;
};

// Rows of `width` vectors in the scorer's type: a query's heads padded with zeros, or the rows of its bound.
struct RowSet {
    int count, width;
    const void *vectors;
    const float *weights;
    const int32_t *ks, *ke; // NULL for the first key, and for the end of the keys
    RowList list;           // of the rows to take, at most `count`; only dense scans and select_dense follow it

    // Zero or less if the list ends before this stretch.
    DEVICE int taken() const {
        return list.rows ? min(*list.length - list.first, count) : count;
    }
    DEVICE int row_at(int place) const {
        return list.rows ? list.rows[list.first + place] : place;
    }
    // The ranges are the caller's and unchecked, so every kernel reads them through this.
    DEVICE int2 visible(int row, int keys) const {
        const int first = ks ? min(max(ks[row], 0), keys) : 0;
        return {first, ke ? min(max(ke[row], first), keys) : keys};
    }
};

// With d the dot products of a row's vectors, w their weights, and x = w d summed over the last AUXILIARY_ROWS:
//   SCORE       scale * sum of w relu(d)
//   BOUND_ABS   scale * (sum of w |d| + x + per_size * size) + per_distance * distance + constant
//   BOUND_RELU  the same with |d| + d for |d|, and min(x, auxiliary_cap) for x
enum Formula { SCORE, BOUND_ABS, BOUND_RELU };
constexpr int AUXILIARY_ROWS = 2;

struct Cutoff {
    float threshold;
    float per_size, per_distance, constant, auxiliary_cap;

    // Added in place of the constant, it leaves a margin that is negative only if the bound is below the threshold.
    DEVICE float margin_constant() const {
        return constant - fmaf(-0x1p-20F, fabsf(threshold), threshold);
    }
};

// Writes `dense` [rows, pitch], or else `bitmap` [rows, pitch / 32] of the keys that may reach their row's threshold.
// Blocks that hold none of a row's visible keys may be left as they were.
struct ScanJob {
    RowSet rows;
    KeySet keys;
    Formula formula;
    const Cutoff *cutoffs; // may be NULL for dense scores
    uint32_t *bitmap;
    float *dense;
};

// A rank is a score above an inverted index, so the larger is the better; 0 is no key.
DEVICE uint64_t pair_rank(float score, int key) {
    return uint64_t(ordered_bits(score)) << 32 | ~uint32_t(key);
}

DEVICE int rank_key(uint64_t rank) {
    return int(~uint32_t(rank));
}

DEVICE float rank_score(uint64_t rank) {
    return from_ordered_bits(uint32_t(rank >> 32));
}

// Each row's scored keys, in any order. A count goes on past the capacity, which reveals an overflow.
struct CandidateLists {
    uint64_t *ranks; // [rows, capacity]
    int *counts;
    int capacity;
};

// Scores the visible keys of the bitmap, and lists those that reach the threshold.
struct RescoreJob {
    RowSet rows;
    KeySet keys;
    const uint32_t *bitmap;
    const Cutoff *cutoffs;
    CandidateLists candidates;
};

// Where a key's bit lies. wgmma hands a thread every eighth and every 64th key, and its bitmaps keep that order.
struct BitOrder {
    bool by_thread;

    DEVICE int word_of(int key) const {
        return by_thread ? key / BLOCK_KEYS * 32 + key % 64 / 16 * 8 + key % 8 : key / 32;
    }
    DEVICE uint32_t mask_of(int key) const {
        return by_thread ? 0x80000000U >> (key % BLOCK_KEYS / 64 * 2 + key / 8 % 2) : 1U << key % 32;
    }
};

struct RequestJob;

struct Scorer {
    DType vector_type;
    bool is_wgmma;
    int (*score_width)(int heads);
    int (*bound_width)(int vectors); // 0 if there are too many
    Status (*scan)(Cuda &, const ScanJob &, Error *);
    Status (*rescore)(Cuda &, const RescoreJob &, Error *);
    Status (*score_requests)(Cuda &, const RequestJob &, Error *);
};

// FP8 keys of dimension 128 and up to 64 heads, on Hopper's wgmma.
constexpr int HOPPER_DIM = 128, HOPPER_HEADS = 64;
int hopper_bound_width(int vectors);
Status hopper_scan(Cuda &cuda, const ScanJob &job, Error *error);
Status hopper_rescore(Cuda &cuda, const RescoreJob &job, Error *error);
Status hopper_score_requests(Cuda &cuda, const RequestJob &job, Error *error);

// Any input on any GPU.
Scorer portable_scorer(DType key_type, int dim);

Scorer choose_scorer(const Cuda &cuda, const IndexerChunk &chunk);
