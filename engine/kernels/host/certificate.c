// Builds DoSA's upper bound on a row's scores, which takes only a few of the indexer's heads to evaluate.
//
// A key's score is sum_h w_h relu(q_h.k). The bound keeps some heads R as they are (the retained ones). Each omitted
// head with a positive weight, in the set P, is projected on a retained head j, its anchor. Some omitted heads with a
// negative weight, the support A, are merged into one. The other negative heads are dropped, which can only raise the
// bound:
//
//     sum_h w_h relu(q_h.k) <= sum_R (w_j + sum_P w_h b_hj) relu(q_j.k) + sum_P relu(u_h.k) - relu(sum_A |w_h| q_h.k)
//
// Here b_hj q_j is the projection of q_h on its anchor, and u_h = w_h (q_h - b_hj q_j) is what the projection leaves.
// The middle sum is in turn bounded through the key's norm.
#include "engine/kernels/host/certificate.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "engine/base/limits.h"
#include "engine/base/linalg.h"

Bound bound_allocate(Arena *arena, int heads, int dim) {
    const size_t rows = (size_t)heads + MOST_AUXILIARY_ROWS;
    return (Bound){
        .rows = ARENA_NEW(arena, float, (rows * dim)),
        .weights = ARENA_NEW(arena, float, rows),
        .floors = ARENA_NEW(arena, float, rows),
        .roles = ARENA_NEW(arena, HeadRole, heads),
        .norms = ARENA_NEW(arena, double, heads),
        .residuals = ARENA_NEW(arena, double, ((size_t)heads * dim)),
    };
}

static const float *head_row(const CertificateInput *input, int head) {
    return input->q + (size_t)head * input->dim;
}

void measure_activation(const float *q, int heads, int dim, const float *keys, int count, float *activation) {
    for (int head = 0; head < heads; head++) {
        int active = 0;
        for (int i = 0; i < count; i++) active += dot_floats(q + (size_t)head * dim, keys + (size_t)i * dim, dim) > 0;
        activation[head] = count > 0 ? (float)active / (float)count : 0;
    }
}

// Positive heads come first, by strength. Negative ones follow by what omitting them is expected to cost.
static double priority(const CertificateInput *input, const Bound *bound, int head) {
    const double strength = fabs((double)input->weights[head]) * bound->norms[head], active = input->activation[head];
    return input->weights[head] > 0 ? strength : -1 / (strength * (fmin(active, 1 - active) + 1e-3) + DBL_MIN);
}

static void assign_roles(const CertificateInput *input, const Screening *screening, Bound *bound) {
    double priorities[MOST_HEADS];
    for (int head = 0; head < input->heads; head++) priorities[head] = priority(input, bound, head);
    for (int head = 0; head < input->heads; head++) {
        int ahead = 0;
        for (int other = 0; other < input->heads; other++)
            ahead += priorities[other] > priorities[head] || (priorities[other] == priorities[head] && other < head);
        const bool supports = screening->support == SUPPORT_ALL ||
                              (screening->support == SUPPORT_MAJORITY && input->activation[head] >= 0.5F);
        bound->roles[head] = ahead < screening->retained            ? ROLE_RETAINED
                             : input->weights[head] > 0             ? ROLE_PROJECTED
                             : input->weights[head] < 0 && supports ? ROLE_SUPPORT
                                                                    : ROLE_UNUSED;
    }
}

// Projects the head on the retained head that leaves the shortest residual. It adds the projection to that head's
// weight, and stores the residual u.
static void project_head(const CertificateInput *input, int head, double *weights, Bound *bound) {
    int anchor = head;
    double longest = 0;
    for (int other = 0; other < input->heads; other++) {
        if (bound->roles[other] != ROLE_RETAINED || bound->norms[other] == 0) continue;
        const double length =
            dot_floats(head_row(input, head), head_row(input, other), input->dim) / bound->norms[other];
        if (length > longest) {
            longest = length;
            anchor = other;
        }
    }
    const double share = longest > 0 ? longest / bound->norms[anchor] : 0;
    weights[anchor] += input->weights[head] * share;
    double *residual = bound->residuals + (size_t)bound->projected++ * input->dim;
    for (int d = 0; d < input->dim; d++)
        residual[d] = input->weights[head] * (head_row(input, head)[d] - share * head_row(input, anchor)[d]);
}

// Bounds the sum of relu(u.k). The centered form leaves a linear term, which is added to `linear`.
static void bound_residuals(const CertificateInput *input, const Screening *screening, double *linear, Bound *bound) {
    const int dim = input->dim;
    double sum[MOST_DIM] = {0}, triangle = 0, gram = 0;
    for (int h = 0; h < bound->projected; h++) {
        const double *u = bound->residuals + (size_t)h * dim;
        for (int d = 0; d < dim; d++) sum[d] += u[d];
        for (int l = 0; l < bound->projected; l++)
            gram += fabs(dot_doubles(u, bound->residuals + (size_t)l * dim, dim));
        triangle += sqrt(dot_doubles(u, u, dim));
        if (screening->certificate != CERTIFICATE_CENTERED) continue;
        double at_center = 0;
        for (int d = 0; d < dim; d++) at_center += u[d] * input->center[d];
        bound->offset += fabs(at_center) / 2;
    }
    const bool joint = screening->allowance == ALLOWANCE_JOINT;
    if (screening->certificate == CERTIFICATE_CENTERED) {
        for (int d = 0; d < dim; d++) linear[d] += sum[d] / 2;
        bound->radius = (joint ? sqrt(gram) : triangle) / 2;
    } else {
        bound->slope = joint ? (sqrt(dot_doubles(sum, sum, dim)) + sqrt(gram)) / 2 : triangle;
    }
}

static float *add_row(Bound *bound, int dim, double weight, float floor) {
    bound->weights[bound->count] = (float)weight;
    bound->floors[bound->count] = floor;
    return bound->rows + (size_t)bound->count++ * dim;
}

static void add_auxiliary_row(Bound *bound, int dim, const double *row, double weight, float floor) {
    if (dot_doubles(row, row, dim) == 0) return;
    float *to = add_row(bound, dim, weight, floor);
    for (int d = 0; d < dim; d++) to[d] = (float)row[d];
}

// Covers the fp32 arithmetic of both the score and the bound: relative errors, underflow and overflow, in that order.
static void allow_for_rounding(const CertificateInput *input, Bound *bound) {
    double magnitude = 0, weight_sum = 1, norm_sum = 1;
    for (int i = 0; i < input->heads + bound->count; i++) {
        const int row = i - input->heads;
        const float *vector = row < 0 ? head_row(input, i) : bound->rows + (size_t)row * input->dim;
        const double weight = fabsf(row < 0 ? input->weights[i] : bound->weights[row]);
        const double norm = sqrt(dot_floats(vector, vector, input->dim));
        magnitude += weight * norm;
        weight_sum += weight;
        norm_sum += norm;
    }
    const double operations = input->dim + input->heads + 8, relative = operations * FLT_EPSILON;
    bound->slope += relative * (magnitude + bound->slope) + operations * norm_sum * FLT_MIN;
    bound->radius += relative * bound->radius;
    bound->offset += relative * bound->offset;
    if (bound->radius > 0)
        bound->offset += relative * bound->radius * sqrt(dot_floats(input->center, input->center, input->dim));
    bound->raw_margin = operations * weight_sum * FLT_MIN;
    bound->offset += FLT_MIN;
    if (!((magnitude + norm_sum) * input->largest_key < FLT_MAX / 4)) bound->offset = INFINITY;
}

void bound_plan(const CertificateInput *input, const Screening *screening, Bound *bound) {
    const int dim = input->dim;
    bound->count = bound->projected = 0;
    bound->slope = bound->raw_margin = bound->radius = bound->offset = 0;
    double weights[MOST_HEADS], aggregate[MOST_DIM] = {0}, linear[MOST_DIM] = {0};
    for (int head = 0; head < input->heads; head++) {
        bound->norms[head] = sqrt(dot_floats(head_row(input, head), head_row(input, head), dim));
        weights[head] = input->weights[head];
    }
    assign_roles(input, screening, bound);

    // The absolute-value form equals subtracting the aggregate without its ReLU, so here it joins the linear row.
    for (int head = 0; head < input->heads; head++) {
        if (bound->roles[head] == ROLE_PROJECTED) project_head(input, head, weights, bound);
        if (bound->roles[head] != ROLE_SUPPORT) continue;
        for (int d = 0; d < dim; d++) {
            const double term = (double)input->weights[head] * head_row(input, head)[d];
            if (screening->form == FORM_ABS)
                linear[d] += term;
            else
                aggregate[d] -= term;
        }
    }
    bound_residuals(input, screening, linear, bound);

    for (int head = 0; head < input->heads; head++)
        if (bound->roles[head] == ROLE_RETAINED)
            memcpy(add_row(bound, dim, weights[head], 0), head_row(input, head), (size_t)dim * sizeof(float));
    add_auxiliary_row(bound, dim, aggregate, -1, 0);
    add_auxiliary_row(bound, dim, linear, 1, -INFINITY);
    if (!screening->skip_rounding) allow_for_rounding(input, bound);
}
