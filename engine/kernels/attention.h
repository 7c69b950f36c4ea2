// The attention kernels that every back end provides. engine/kernels/reference is their specification.
//
// Arrays are in the back end's memory unless marked host. Wherever keys are ranked, a higher score comes first and then
// a lower index, and -0 equals +0.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"
#include "engine/kernels/algebra.h"
#include "engine/kernels/kv_cache.h"

typedef struct Backend Backend;
typedef struct TailIndex TailIndex; // in tail.h

enum { MOST_BITS = 256, ERROR_BITS = 2 };

// How the query heads of a sequence choose. There is one list of keys for each sequence, or for each head under
// GROUP_HEAD. GROUP_MASS sums the heads' softmax probabilities, and only score_keys and select_top take it.
typedef enum { GROUP_MAX, GROUP_SUM, GROUP_HEAD, GROUP_MASS } GroupRule;

// How many keys a request's steps choose, and how many of those are its first and its last visible ones.
typedef struct {
    int32_t keys, sink, recent;
} Budget;

// Requests that differ in length, as the kernels of a back end with `reads_lengths` take them. They clamp every value.
typedef struct {
    const int32_t *lengths;      // [requests]; 0 skips a request
    const int32_t *first_tokens; // [requests], in place of the cache's first_token; may be NULL
    const int32_t *slots;        // [requests]: where each has its part of every index array; NULL for its own number
    const Budget *budgets;       // [slot_count]; NULL if no kernel of the step selects
    int slot_count;
    int window; // how many of its last keys a request sees; 0 for all
} Ragged;

// One decode step: one query for each head.
//
// The first `sink` and the last `recent` visible keys and the visible protected ones are forced. The caller sees to it
// that they number at most `budget`. A selection is those and the best of the rest: min(budget, end - first) distinct
// keys in any order, then -1 to the end of the list.
typedef struct {
    const void *q;    // [requests, heads, dim], of the cache's type
    int64_t q_stride; // elements from one request's queries to the next's
    int first, end;   // the visible keys; at least one
    GroupRule rule;
    int budget, sink, recent;
    // If it has lengths, each request takes first, end, budget, sink and recent from here, and `budget` above is only
    // the length of the lists.
    Ragged ragged;
    int new_keys;             // the last keys before `end`, which a step with an index adds to it first
    const uint32_t *protect;  // [sequences, ceil(capacity / 32)], bitmaps of keys; may be NULL
    const float *sink_logits; // [heads of a request]: one more term of each softmax, with no value; may be NULL
    const float *taints;      // [sequences]: where one is NaN, so are the sequence's outputs; may be NULL
    int32_t *indices;         // [lists, budget]
    void *output;             // [sequences, group, value_dim]
    DType output_type;
    float *log_sums;     // [sequences, group], ln of the softmax's denominator; may be NULL
    int32_t *slow_lists; // [lists]: binary_step sets a list's if it had to scan the codes again; may be NULL
} Decode;

static inline int decode_lists(const KvCache *cache, GroupRule rule) {
    return cache->sequences * (rule == GROUP_HEAD ? cache->group : 1);
}

// Key j is approximated by the sum over bits i of h_ji * basis_i, with h = +1 or -1. With a whitening, what is
// approximated is the whitened key, whose element i is row i of the whitening times (key - center).
typedef struct {
    int sequences, dim, bits, capacity;
    float *basis;              // [sequences, bits, dim]
    float *gram;               // [sequences, bits, bits], basis times its transpose; needed for encoding only
    void *codes;               // code_bytes() of them, laid out as the back end likes, one sequence after another
    float *errors;             // [sequences, capacity], squared distance of each key from its approximation
    float *taints;             // [sequences]: encoding a key that is not finite makes its sequence's NaN; may be NULL
    float *center, *whitening; // [sequences, dim] and [sequences, dim, dim], or both NULL
    float *scan_basis;         // what queries are projected on: the basis in the keys' own space
    int sweeps;                // passes of bit flips when binary_step encodes its new keys

    // [sequences], or NULL. With these, a code's last ERROR_BITS bits have zero rows in the basis, and encoding ends by
    // writing the level min(3, floor(error / step)) there: low bit first, with h = +1 for a 1 and h = -1 for a 0.
    float *error_steps;
} BinaryIndex;

// Host arrays of sums over a range of keys, from which means, residual curves and least-squares bases follow.
typedef struct {
    double *key_sums;   // [sequences, dim]
    double *squares;    // [sequences], of all elements
    double *code_gram;  // [sequences, bits, bits], H^T H
    double *code_cross; // [sequences, bits, dim], H^T K
} KeyMoments;

// Each channel's minimum and maximum over every page of consecutive keys.
typedef struct {
    int page_keys;
    int pages;    // ceil(capacity / page_keys)
    void *bounds; // [sequences, pages, 2, dim], of the cache's type: the minima, then the maxima
} PageIndex;

typedef struct {
    bool values;
    int first, count, spacing;
    int gap; // rows of the destination that are skipped after each sequence's
} RowSample;

// Both give the same integers. SCAN_POPCOUNT is the paper's seven bit planes.
typedef enum { SCAN_FAST, SCAN_POPCOUNT } ScanKernel;

typedef struct {
    // Attends to all visible keys. Reads q, first and end; writes output and log_sums.
    Status (*attend_dense)(Backend *, const KvCache *, const Decode *, Error *);

    // Attends to the keys in `indices`, skipping each -1. `bias` is [lists, budget] and added to the logits, or NULL.
    // A list without keys gives zeros and a log-sum of minus infinity.
    Status (*attend_listed)(Backend *, const KvCache *, const Decode *, const float *bias, Error *);

    // Writes the visible part of `scores` [lists, capacity]: q.k without the scale, combined by the rule.
    Status (*score_keys)(Backend *, const KvCache *, const Decode *, float *scores, Error *);

    // Writes the selection by `scores` [lists, capacity] and, unless output is NULL, attends to it. The scores may be
    // NULL if there is an output, and the first and the last keys fill the budget.
    Status (*select_top)(Backend *, const KvCache *, const Decode *, const float *scores, Error *);

    // Writes the selection by exact score among `candidates` [lists, count]: a wider selection of the same step.
    // Unless output is NULL, attends to it.
    Status (*rerank)(Backend *, const KvCache *, const Decode *, const int32_t *candidates, int count, Error *);

    // Copies the keys first, first + spacing and so on, or their values, to `to` [sequences, count, dim or value_dim].
    Status (*gather_rows)(Backend *, const KvCache *, const RowSample *, void *to, Error *);

    // Writes matrix * (key - center) as fp32 [sequences, count, dim], from [sequences, dim] and [sequences, dim, dim].
    Status (*transform_keys)(Backend *, const KeyRange *, const float *center, const float *matrix, float *to, Error *);

    // Fills the moments. With a NULL index, only key_sums and squares.
    Status (*key_moments)(Backend *, const KeyRange *, const BinaryIndex *, const KeyMoments *, Error *);

    Status (*multiply)(Backend *, const Product *, Error *);
    Status (*eliminate)(Backend *, const Elimination *, Error *);

    // Writes the first bits of the first keys' codes as +1 and -1 into `to` [keys, bits], whose rows are plain fp32.
    Status (*code_signs)(Backend *, const BinaryIndex *, const Matrix *to, Error *);

    size_t (*code_bytes)(int sequences, int capacity, int bits);

    // Convert from and to host [sequences, capacity, ceil(bits / 8)]: bit i % 8 of byte i / 8 is set if h_i is -1.
    Status (*write_codes)(Backend *, const BinaryIndex *, const uint8_t *host, Error *);
    Status (*read_codes)(Backend *, const BinaryIndex *, uint8_t *host, Error *);

    // Writes basis, codes and errors, for an index without a whitening. With R = K at first and v =
    // directions[sequence, bit], each bit repeats u = sign(R v), v = u^T R / count, `1 + refinements` times, and then
    // takes R -= u v. sign(0) is +1.
    Status (*binary_fit)(Backend *, const KeyRange *, const BinaryIndex *, const float *directions, int refinements,
                         Error *);

    // Writes codes and errors under the index's basis. It starts from the codes in place if `keep_codes`, and otherwise
    // takes each bit as the sign of the rest's product with its basis row. Then, `sweeps` times, it visits the bits in
    // order and flips each one whose flip lowers the key's error.
    Status (*binary_encode)(Backend *, const KeyRange *, const BinaryIndex *, bool keep_codes, int sweeps, Error *);

    // Encodes the new keys. Projects a list's queries on the scan basis, multiplies by 127 / their largest magnitude (0
    // if that is 0) and rounds half away from zero. Writes the selection by the integer scores and, unless output is
    // NULL, attends to it.
    Status (*binary_step)(Backend *, const KvCache *, const BinaryIndex *, const Decode *, ScanKernel, Error *);

    // The step that tail.h describes. It always has an output, and the decode's rule is GROUP_MAX.
    Status (*tail_step)(Backend *, const KvCache *, const TailIndex *, const Decode *, Error *);

    // Writes the bounds of each page that ends with one of the keys [first, end). A NaN makes both of its bounds NaN.
    Status (*page_bounds)(Backend *, const KvCache *, const PageIndex *, int first, int end, Error *);

    // Bounds the pages that the new keys complete. Gives each key its page's score: the sum over channels of
    // max(q * minimum, q * maximum), combined by the rule. Writes the selection by those scores and attends to it. The
    // last page may have no bounds yet, so its keys count as recent, as far as the budget allows. No key is protected.
    Status (*page_step)(Backend *, const KvCache *, const PageIndex *, const Decode *, Error *);

    // Whether the kernels that take a Decode honour its `ragged`. With a workspace they then never allocate or wait.
    bool reads_lengths;
} AttentionKernels;
