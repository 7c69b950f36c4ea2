// The indexer's kernels other than the scorer's, as the pipelines call them.
#pragma once

#include "cuda/indexer/scorer.cuh"

// ---- staging.cu ----

// Room for rows in the scorer's form.
struct RowBuffer {
    int width = 0;
    char *vectors = nullptr;
    float *weights = nullptr;
    int32_t *ks = nullptr, *ke = nullptr;

    void carve_for(Carver &carve, const Scorer &scorer, int rows, int row_width, int dim);
    RowSet rows(int count) const {
        return {count, width, vectors, weights, ks, ke};
    }
};

// Some of a chunk's rows: first + step * i.
struct RowChoice {
    int count, first, step;

    DEVICE int at(int i) const {
        return first + step * i;
    }
};

// Gives the rows in the scorer's form: in place if they have it already, and otherwise copied to the buffer.
Status stage_rows(Cuda &cuda, const Scorer &scorer, const IndexerChunk &chunk, RowChoice choice,
                  const RowBuffer &buffer, RowSet &rows, Error *error);

// Both fill the keys' stats: the first with their scales alone, and the second with all that a bound needs.
Status note_scales(Cuda &cuda, const KeySet &keys, Error *error);
Status measure_keys(Cuda &cuda, const KeySet &keys, bool is_wgmma, const float *centre, Error *error);

// The mean of a sample of the scaled keys. Any centre is sound.
Status find_centre(Cuda &cuda, const KeySet &keys, float *centre, Error *error);

// Copies keys and their stats into `to`: those of the list, or with a `stride` above 0 a sample.
Status gather_keys(Cuda &cuda, const KeySet &keys, const int32_t *list, int stride, const KeySet &to, Error *error);

// ---- threshold.cu ----

constexpr int BEST_PROBES = 16;

// Of a slab's rows.
struct Counters {
    int failures, projected_rows;
};

// Fully scored keys, from which a row takes its threshold and its probes.
struct Pool {
    float *scores;        // [rows, pitch], of the keys that all rows share
    int32_t *keys;        // [pitch]
    CandidateLists known; // each row's own seeds instead, if it has `counts`
    int pitch, count;
    int stride; // above 0 for a sample: its key i lies in [i stride, (i + 1) stride)
};

DEVICE uint32_t scramble(uint32_t x) {
    x = (x + 1) * 0x9E3779B1U;
    x = (x ^ x >> 15) * 0x85EBCA77U;
    return x ^ x >> 13;
}

DEVICE int sampled_key(int place, int stride) {
    return place * stride + int(scramble(place) % stride);
}

// Writes each key's claim to be a seed: votes in `ids`, then being one of the `recent` keys before *end, then chance.
Status rank_seeds(Cuda &cuda, const int32_t *ids, int id_count, const int32_t *end, int recent, int keys, float *claims,
                  Error *error);

// Sets the bits of each row's visible known seeds in a cleared bitmap, and gives the rows no threshold.
Status mark_known(Cuda &cuda, const ScanJob &job, BitOrder order, const int32_t *known, int known_count,
                  RowChoice choice, Cutoff *cutoffs, Error *error);

struct ThresholdJob {
    Pool pool;
    RowSet rows;
    int keys, top_k;
    Cutoff *cutoffs;       // receive the thresholds, with no allowance
    int32_t *probes;       // receive BEST_PROBES of each row's best keys in the pool, or -1; may be NULL
    int *candidate_counts; // are zeroed for the stages that follow, and so are
    Counters *counters;
};

Status find_thresholds(Cuda &cuda, const ThresholdJob &job, Error *error);

// ---- certificate.cu ----

struct CertificateJob {
    RowSet rows;
    KeySet keys;
    int heads;
    DType vector_type;
    bool is_wgmma;
    Screening screening;
    const float *centre; // NULL for the paper's certificate
    const int32_t *probes;
    RowBuffer bounds;    // receives vectors and weights
    Cutoff *cutoffs;     // receive the allowances
    int *projected_rows; // counted up
};

bool certificate_fits(const Cuda &cuda, int heads, int dim);
Status build_certificates(Cuda &cuda, const CertificateJob &job, Error *error);

// ---- select.cu ----

// Writes the ids of each row whose candidates are complete, unless `ids` is NULL. Lists and counts the other rows.
Status select_candidates(Cuda &cuda, const RowSet &rows, int keys, const CandidateLists &candidates, int top_k,
                         int32_t *ids, int32_t *failures, int *failure_count, Error *error);

// Selects from `scores` [rows taken, pitch], where minus infinity comes last.
Status select_dense(Cuda &cuda, const RowSet &rows, const KeySet &keys, const float *scores, int top_k, int32_t *ids,
                    Error *error);

// Writes the candidates of the rows from `first` on into `scores` [count, pitch], and minus infinity elsewhere.
Status spread_candidates(Cuda &cuda, const CandidateLists &candidates, int first, int count, size_t pitch,
                         float *scores, Error *error);

// ---- sort.cu ----

// Puts the keys of each row's list in ascending order.
Status sort_lists(Cuda &cuda, const IndexerChunk &chunk, int32_t *ids, Error *error);

// ---- cost.cu ----

double estimate_microseconds(const Cuda &cuda, const IndexerChunk &chunk, const Screening &screening,
                             ScreenForecast forecast);

// ---- decode.cu ----

bool decode_fits(const IndexerChunk &chunk);
size_t decode_bytes(Cuda &cuda, const IndexerChunk &chunk);

// Selects for one row of each request without waiting for the host. `screening` and `report` may be NULL.
Status select_decoding(Cuda &cuda, const IndexerChunk &chunk, const Screening *screening, int32_t *ids,
                       ScreenReport *report, Error *error);

inline KeySet keys_of(const IndexerChunk &chunk) {
    return {chunk.type, chunk.keys, chunk.dim, chunk.k, chunk.k_scale, nullptr};
}

// Keeps a norm above its true value even if the squares underflowed.
constexpr float SQUARES_FLOOR = 0x1p-120F;

// 2 to the exponent that wgmma sees in a magnitude: a subnormal FP8 number counts as 2^-6.
DEVICE float binade(float magnitude) {
    return __uint_as_float(__float_as_uint(fmaxf(magnitude, 0x1p-6F)) & 0x7F800000);
}
