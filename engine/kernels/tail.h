// The step of binarypc-tail. It attends exactly to a budget of keys, and adds an estimate of all the others (the tail)
// that it takes from their codes. engine/kernels/reference/tail.c is its specification.
//
// There is one list of keys for each sequence, and no key is protected. For each head, with the softmax scale in q:
//
// 1. Weights. With a = |error_factor q|^2 / 2, the weight of bit i is scan_basis_i . q, and those of the two error bits
//    are 0.375 a and 0.75 a. The group's weights are quantised together as binary_step does it, and `unit` is their
//    largest magnitude / 127. The head's constant is center . q + 1.5 a. A key's estimated logit is
//    z = unit * (quantised weights . code) + constant, and a softcap bends it as it does an exact logit.
// 2. Forced keys. The first `sink` and the last tail_recent() visible keys are forced. Those between them are free.
// 3. The head's total. L is the log of the sum of exp(l) over the first forced key and the last TAIL_EXACT_KEYS forced
//    ones, with their exact logits l, of exp(sink logit), and of weight * exp(z) over the sample (TailSample).
// 4. Selection. The head's offset is tail_offset() of its constant - L, less the group's largest such difference. A
//    key's score is the group's maximum of quantised weights . code + offset. The best free keys fill the budget.
// 5. The tail. The sample's sites with equal s % TAIL_PARTS form a part. The threshold is the mean, rounded down, of
//    each part's tail_rank()-th best score, where a place without a free key scores -127 * bits. A free key that was
//    not chosen counts once if it reaches the threshold. Below it, it counts with the sample's weight if it is sampled,
//    and otherwise not at all. Over these, Z = sum exp(z) and u = sum exp(z) h.
// 6. Output. The softmax over the chosen keys gets one more term, of weight Z and value (u / Z, 1) * value_rows. The
//    log-sums include Z.
//
// The step also encodes its new keys, first of all, and stores its queries for the next fit. The newest key is always
// forced, so no result depends on its code.
#pragma once

#include <math.h>

#include "engine/kernels/attention.h"

// A rule that host and device code share.
#ifdef __CUDACC__
#define TAIL_RULE static inline __host__ __device__
#else
#define TAIL_RULE static inline
#endif

enum {
    TAIL_SITES = 512,
    TAIL_SITE_KEYS = 4, // a site is a quad: the keys with equal key / 4
    TAIL_PARTS = 16,
    TAIL_PART_KEYS = TAIL_SITES * TAIL_SITE_KEYS / TAIL_PARTS,
    TAIL_EXACT_KEYS = 16,
};

// The multiples of a (see stage 1) that make the weights of the two error bits and go into the constant.
#define TAIL_LOW_BIT_SHARE 0.375F
#define TAIL_HIGH_BIT_SHARE 0.75F
#define TAIL_CONSTANT_SHARE 1.5F

// Every array has a part for each sequence of each slot.
struct TailIndex {
    // It has a center, a whitening and error_steps, and at most one sweep. The error bits' rows of both bases are zero.
    BinaryIndex binary;
    int value_dim;
    // bf16 [sequences, dim, dim]: a C for which C^T C stands for the covariance of the codes' errors.
    uint16_t *error_factor;
    uint16_t *value_rows; // bf16 [sequences, bits + 1, value_dim]: each bit's share of a value, then the constant one
    int32_t *fitted;      // [sequences]: the request's length at its last fit
    int32_t *most_recent; // [sequences]: the most last keys that are forced for having come after that fit

    // [sequences, group, query_ring, dim]. A step writes its queries, unscaled, to place (end - 1) % query_ring.
    float *queries;
    int query_ring;
};

// How many last keys are forced: those since the fit, within bounds. The caller sees to it that sink < budget.
TAIL_RULE int tail_recent(Budget budget, int end, int fitted, int most_recent) {
    const int since_fit = MIN(end - fitted, most_recent);
    const int wanted = MAX(MAX(since_fit, budget.recent), 1);
    return MIN(wanted, budget.keys - budget.sink);
}

// An even sample of the quads that touch the free keys. A sampled key that is not free is left out.
typedef struct {
    int first_quad, quads;
    int sites;    // that read a quad
    float weight; // the quads that each stands for
} TailSample;

TAIL_RULE TailSample tail_sample(int free_first, int free_end) {
    TailSample sample;
    sample.first_quad = free_first / TAIL_SITE_KEYS;
    sample.quads = free_end > free_first ? CEIL_DIV(free_end, TAIL_SITE_KEYS) - sample.first_quad : 0;
    sample.sites = MIN(sample.quads, (int)TAIL_SITES);
    sample.weight = sample.quads > TAIL_SITES ? (float)sample.quads / TAIL_SITES : 1;
    return sample;
}

// The quad that a site below sample.sites reads.
TAIL_RULE int tail_quad(TailSample sample, int site) {
    if (sample.quads <= TAIL_SITES) return sample.first_quad + site;
    return sample.first_quad + (int)((uint64_t)(2 * site + 1) * (uint64_t)sample.quads / (2 * TAIL_SITES));
}

// Which of a part's sampled scores, counted from the best as 1, gives the threshold. It is chosen so that about three
// budgets of keys reach it, or one budget plus 6% of the keys if that is fewer. There is at least one free key.
TAIL_RULE int tail_rank(int free_budget, int free_keys) {
    const int64_t hundredths = MIN(300 * (int64_t)free_budget, 100 * (int64_t)free_budget + 6 * (int64_t)free_keys);
    const int64_t rank = TAIL_PART_KEYS * hundredths / (100 * (int64_t)free_keys) + 2;
    return (int)MIN(rank, (int64_t)TAIL_PART_KEYS);
}

// Converts a difference of logits, which is not positive, to units of the quantised weights. A unit of 0 gives 0.
TAIL_RULE int tail_offset(float difference, float unit, int bits) {
    return unit > 0 ? (int)roundf(fmaxf(difference / unit, -127.0F * (float)bits)) : 0;
}
