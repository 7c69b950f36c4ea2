// The same attention inputs on the tested back end and on the reference.
#pragma once

#include "tests/backends/harness.h"

typedef struct {
    DType type;
    int sequences, group, dim, keys;
} Shape;

// Host values, which a test may change before it places them.
typedef struct {
    Shape shape;
    float *q, *k, *v;
    float scale, softcap;
} Inputs;

typedef struct {
    Backend *backend;
    KvCache cache;
    Decode decode;
} Side;

// Shapes that every attention kernel is tried on.
extern const Shape SHAPES[];
extern const int SHAPE_COUNT;

// Starts a case. Queries and keys come from `draw`: draw_normal or draw_grid.
Inputs start_inputs(Shape shape, float *(*draw)(size_t));

// With every key visible.
Side place_inputs(Backend *backend, const Inputs *inputs);

// Takes the visible keys and the selection's rules from `step`, whose `protect` is on the host, and makes new outputs.
void set_step(Side *side, const Decode *step);

// The `number`-th way to select from a shape: rules, budgets, windows and forced keys. False past the last.
bool draw_step(Shape shape, int number, Decode *step);

int32_t *selection_of(const Side *side);
float *output_of(const Side *side);

void assert_same_selection(const Side *actual, const Side *expected);

// Outputs and log-sums. On a GPU, 16-bit types round their probabilities to 16 bits.
void assert_same_attention(const Side *actual, const Side *expected);
