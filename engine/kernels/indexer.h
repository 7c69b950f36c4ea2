// The indexer kernels that every back end provides. engine/kernels/reference is their specification.
//
// Arrays are in the back end's memory unless marked host. Back ends round differently, but within one back end every
// kernel computes the same score for a pair, bit for bit, so all of them select the same keys.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/base/dtype.h"
#include "engine/base/error.h"

typedef struct Backend Backend;

// FP8 keys in pages, as DeepGEMM's decode step takes them. A page holds its keys, and then their scales.
typedef struct {
    const int32_t *table; // [requests, table_stride]; NULL if the keys are not paged
    int table_stride;
    int count, page_keys; // a page's keys are a power of two, from LEAST_PAGE_KEYS
    int64_t stride;       // bytes from one page to the next
    int request_rows;     // how many consecutive rows belong to one request
} KeyPages;

enum { LEAST_PAGE_KEYS = 32 };

// Rows of queries over one array of keys. The requests of a batch lie end to end in it, told apart by ks and ke.
typedef struct {
    DType type;
    int rows, heads, dim, keys, top_k;
    const void *q;          // [rows, heads, dim]
    const void *k;          // [keys, dim]
    const float *weights;   // [rows, heads]
    const float *k_scale;   // [keys]
    const int32_t *ks, *ke; // [rows]: a row sees ks <= j < ke
    bool decode;            // one row for each request, so rows share no keys
    int row_keys;           // about how many keys a row sees, for estimates of time
    // With pages, `k` is the first page, `keys` the most that a request can have, and `k_scale` and `ks` are NULL. The
    // chunk is a decode step, and a key's number is its position in its request.
    KeyPages pages;
} IndexerChunk;

typedef enum {
    THRESHOLD_SEEDS,  // the top_k-th score among the seeds that a row sees: never too high
    THRESHOLD_SAMPLE, // a guess from an even sample that about twice top_k keys reach; a row that falls short is redone
    THRESHOLD_NONE,   // no screening at all: the chunk goes to select_full
} ThresholdRule;

typedef enum { CERTIFICATE_PAPER, CERTIFICATE_CENTERED } Certificate;
typedef enum { ALLOWANCE_JOINT, ALLOWANCE_TRIANGLE } Allowance;
typedef enum { SUPPORT_MAJORITY, SUPPORT_ALL, SUPPORT_NONE } Support;
typedef enum { FORM_RELU, FORM_ABS } Form;

// How to skip work. No choice here changes the selection.
typedef struct {
    ThresholdRule threshold;
    // Under THRESHOLD_SEEDS the rows share about this many seeds: the keys most chosen by a few of the chunk's rows,
    // scored in full for the purpose, then recent keys and a sample.
    int seed_keys;
    // If not NULL, each row's own seeds instead: [rows, known_count], such as the last decode step's winners. Repeated,
    // negative and invisible ones are ignored.
    const int32_t *known;
    int known_count;

    int retained; // heads that the bound evaluates; with all of them there is no bound, only fused full scoring
    Certificate certificate;
    Allowance allowance;
    Support support;
    Form form;
    bool skip_rounding; // leaves the rounding allowance out, which is unsound: for tests that show it is needed

    bool dense_writeback; // writes a score or minus infinity for every pair and selects from those
    int capacity;         // candidates that a row can hold, at least top_k; a row with more is redone in full
} Screening;

// Host results of an untimed call.
typedef struct {
    int64_t pairs;       // visible pairs whose key is not one of the row's seeds
    int64_t survivors;   // those of them that the bound let through; all of them if there is no bound
    int peak_candidates; // most keys at or above one row's threshold
    int recoveries;      // rows redone in full
    int projected_rows;  // rows with a positive head that is not retained
    size_t workspace;    // bytes
    float *thresholds;   // [rows], minus infinity where there was none; the caller's array, or NULL
    float *row_survival; // [rows]; the caller's array, or NULL
} ScreenReport;

// What a screening would do to a chunk. Host.
typedef struct {
    double survival;
    double redone, projected; // shares of the rows, as ScreenReport counts them
} ScreenForecast;

// Selections are `ids` [rows, top_k]: the min(top_k, visible) best keys in any order, then -1.
typedef struct {
    // Writes all scores out and then selects, as serving stacks do.
    Status (*select_full)(Backend *, const IndexerChunk *, int32_t *ids, Error *);

    // Threshold, bound, rescore, select and recover. `report` is NULL in timed calls.
    Status (*select_screened)(Backend *, const IndexerChunk *, const Screening *, int32_t *ids, ScreenReport *report,
                              Error *);

    // Screens a sample of the rows, and waits for the result.
    Status (*forecast)(Backend *, const IndexerChunk *, const Screening *, ScreenForecast *, Error *);

    // Estimates the chunk's time from its shape alone, in a unit of the back end's own. It takes THRESHOLD_NONE too.
    double (*cost)(Backend *, const IndexerChunk *, const Screening *, ScreenForecast);

    // The Workspace with which the chunk runs at full speed. In a smaller one its rows take turns. The contents never
    // matter. NULL on the host.
    //
    // A back end that has this entry selects in place. Without a report it neither allocates nor waits, clamps ranges
    // and pages as it reads them, takes paged keys, and lists each row's keys in ascending order.
    size_t (*workspace_bytes)(Backend *, const IndexerChunk *, const Screening *);

    // Writes host `scores` and `bounds` [row_count, keys] for the visible keys of some rows, as select_screened
    // computes them for the chunk. `bounds` and the screening may both be NULL.
    Status (*inspect_rows)(Backend *, const IndexerChunk *, const Screening *, int first_row, int row_count,
                           float *scores, float *bounds, Error *);

    Form fastest_form;
    bool decodes_without_bound; // a decode step scores every key, whatever is retained
} IndexerKernels;

// About the share of a row's keys that reach a sampled threshold.
static inline double passing_share(const IndexerChunk *chunk) {
    return chunk->row_keys > 2.0 * chunk->top_k ? 2.0 * chunk->top_k / chunk->row_keys : 1;
}
