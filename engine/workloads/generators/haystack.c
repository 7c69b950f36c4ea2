#include "engine/workloads/generators/haystack.h"

#include "engine/base/noise.h"
#include "engine/base/numbers.h"
#include "engine/workloads/generators/generator.h"

enum { DRAW_OFFSET, DRAW_TOPIC, DRAW_PASSAGE, DRAW_KEY, DRAW_VALUE, DRAW_CALLER };
enum { PASSAGE = 8 }; // keys of one topic
static const float TOPIC_SHARE = 0.5F, SINK_SIZE = 0.1F;
static const double SLOWEST_TURN = 1e-3; // radians for each position

static uint64_t draw(const Haystack *haystack, int stream, int what) {
    return noise_at(haystack->seed, stream, what);
}

uint64_t haystack_stream_seed(const Haystack *haystack, int stream) {
    return draw(haystack, stream, DRAW_CALLER);
}

void haystack_offset(const Haystack *haystack, int stream, float *offset) {
    const int turning = haystack->turning;
    noise_fill(draw(haystack, stream, DRAW_OFFSET), haystack->dim, offset);
    vector_set_norm(offset, 0.5F * haystack->offset_norm, turning);
    vector_set_norm(offset + turning, sqrtf(0.75F) * haystack->offset_norm, haystack->dim - turning);
}

static void fill_topic(const Haystack *haystack, int stream, int topic, float *vector) {
    noise_fill(noise_key(draw(haystack, stream, DRAW_TOPIC), topic), haystack->dim, vector);
}

void haystack_mix_topic(const Haystack *haystack, int stream, int topic, float *noise) {
    float vector[MOST_DIM];
    fill_topic(haystack, stream, topic, vector);
    vector_scale(noise, sqrtf(1 - TOPIC_SHARE), haystack->dim);
    vector_add(noise, sqrtf(TOPIC_SHARE), vector, haystack->dim);
}

static void fill_turn(int turning, int position, float *turn) {
    const int pairs = turning / 2;
    for (int i = 0; i < pairs; i++) {
        const double angle = position * pow(SLOWEST_TURN, (double)i / pairs);
        turn[i] = (float)cos(angle);
        turn[pairs + i] = (float)sin(angle);
    }
}

static void apply_turn(int turning, const float *restrict turn, float *restrict vector) {
    const int pairs = turning / 2;
#pragma omp simd
    for (int i = 0; i < pairs; i++) {
        const float x = vector[i], y = vector[pairs + i];
        vector[i] = x * turn[i] - y * turn[pairs + i];
        vector[pairs + i] = x * turn[pairs + i] + y * turn[i];
    }
}

void haystack_turn(const Haystack *haystack, int position, float *vector) {
    float turn[MOST_DIM];
    fill_turn(haystack->turning, position, turn);
    apply_turn(haystack->turning, turn, vector);
}

static void make_block(const void *context, int64_t item) {
    const Haystack *haystack = context;
    const int dim = haystack->dim, turning = haystack->turning, blocks = CEIL_DIV(haystack->keys, HAYSTACK_BLOCK);
    const int stream = (int)(item / blocks), first = (int)(item % blocks) * HAYSTACK_BLOCK;
    const uint64_t key_draws = draw(haystack, stream, DRAW_KEY), value_draws = draw(haystack, stream, DRAW_VALUE);
    const float own_part = sqrtf(1 - TOPIC_SHARE), topic_part = sqrtf(TOPIC_SHARE);
    float offset[MOST_DIM], block_turn[MOST_DIM], topic[MOST_DIM], row[MOST_DIM];
    haystack_offset(haystack, stream, offset);
    fill_turn(turning, first, block_turn);
    for (int j = first; j < MIN(haystack->keys, first + HAYSTACK_BLOCK); j++) {
        const size_t place = ((size_t)stream * haystack->keys + j) * dim;
        if (j == first || j % PASSAGE == 0) {
            const uint64_t passage = noise_key(draw(haystack, stream, DRAW_PASSAGE), j / PASSAGE);
            fill_topic(haystack, stream, (int)(passage % HAYSTACK_TOPICS), topic);
        }
        noise_fill(noise_key(key_draws, j), dim, row);
#pragma omp simd
        for (int i = 0; i < dim; i++)
            row[i] = offset[i] + haystack->spectrum[i] * (own_part * row[i] + topic_part * topic[i]);
        if (j == 0) vector_scale(row, SINK_SIZE, dim);
        apply_turn(turning, block_turn, row);
        apply_turn(turning, haystack->turns + (size_t)(j - first) * turning, row);
        dtype_from_float(DTYPE_BF16, row, dim, haystack->k, place);
        noise_fill(noise_key(value_draws, j), dim, row);
        if (j == 0) vector_scale(row, SINK_SIZE, dim);
        dtype_from_float(DTYPE_BF16, row, dim, haystack->v, place);
    }
}

// Ranks alternate between the still channels and the turning pairs, so that both hold strong and weak directions.
static void fill_spectrum(Haystack *haystack, double decay) {
    const int turning = haystack->turning, pairs = turning / 2;
    for (int i = 0; i < haystack->dim; i++) {
        const int rank = i < turning ? 4 * (pairs - i % pairs) - 1 : 2 * (i - turning) + 1;
        haystack->spectrum[i] = (float)pow(rank, -decay);
    }
    vector_set_norm(haystack->spectrum, sqrtf((float)haystack->dim), haystack->dim);
}

Status haystack_generate(Haystack *haystack, const Settings *settings, const AttentionLayer *shape,
                         const Progress *progress, Arena *arena, Error *error) {
    const int dim = shape->dim, turning = dim / 4 * 2;
    const int64_t streams = (int64_t)shape->batch * shape->kv_heads;
    *haystack = (Haystack){.keys = shape->keys,
                           .dim = dim,
                           .turning = turning,
                           .seed = noise_key(1, settings_int(settings, "seed", 0)),
                           .offset_norm = (float)(settings_number(settings, "offset", 0) * sqrt(dim)),
                           .turns = ARENA_NEW(arena, float, ((size_t)HAYSTACK_BLOCK * turning)),
                           .k = ARENA_NEW(arena, uint16_t, streams * shape->keys * dim),
                           .v = ARENA_NEW(arena, uint16_t, streams * shape->keys * dim)};
    TRY(arena_check(arena, error));
    fill_spectrum(haystack, settings_number(settings, "decay", 0));
    for (int i = 0; i < HAYSTACK_BLOCK; i++) fill_turn(turning, i, haystack->turns + (size_t)i * turning);
    return generator_spread(streams * CEIL_DIV(shape->keys, HAYSTACK_BLOCK), (int64_t)2 * HAYSTACK_BLOCK * dim,
                            make_block, haystack, progress, error);
}
