// Prepares a chunk for screening (see screen.c). It measures the keys' norms once, and finds each row's threshold and
// the coefficients of its bound.
#include "engine/kernels/host/screen_plan.h"

#include <float.h>
#include <omp.h>

#include "engine/base/limits.h"
#include "engine/base/linalg.h"
#include "engine/base/numbers.h"

enum { CENTER_KEYS = 1024, ACTIVATION_KEYS = 128 };

static HeadSet head_set_allocate(Arena *arena, int count, int dim) {
    const size_t lanes = ROUND_UP((size_t)count, HEAD_LANES);
    return (HeadSet){
        .dim = dim,
        .rows = ARENA_NEW(arena, float, (lanes * dim)),
        .weights = ARENA_NEW(arena, float, lanes),
        .floors = ARENA_NEW(arena, float, lanes),
    };
}

static void head_set_fill(HeadSet *set, int count, const float *rows, const float *weights, const float *floors) {
    set->count = count;
    for (int row = 0; row < ROUND_UP(count, HEAD_LANES); row++) {
        const bool used = row < count;
        set->weights[row] = used ? weights[row] : 0;
        set->floors[row] = used && floors ? floors[row] : 0;
        for (int d = 0; d < set->dim; d++)
            set->rows[head_set_place(set, row, d)] = used ? rows[(size_t)row * set->dim + d] : 0;
    }
}

Status screen_open(Screen *screen, Backend *backend, const IndexerChunk *chunk, const Screening *screening,
                   Error *error) {
    *screen = (Screen){.backend = backend, .math = host_of(backend)->math, .chunk = chunk, .screening = screening};
    screen->bounded = screening && screening->retained < chunk->heads;
    for (int row = 0; row < chunk->rows; row++) screen->widest = MAX(screen->widest, chunk->ke[row] - chunk->ks[row]);
    for (int i = 0; i < KEY_TILE; i++) screen->places[i] = i;
    Arena *arena = &screen->arena;
    for (int i = 0; i < MIN(ROW_BLOCK, chunk->rows); i++) {
        screen->plans[i].heads = head_set_allocate(arena, chunk->heads, chunk->dim);
        if (!screen->bounded) continue;
        screen->plans[i].bound_rows = head_set_allocate(arena, chunk->heads + MOST_AUXILIARY_ROWS, chunk->dim);
        screen->plans[i].bound = bound_allocate(arena, chunk->heads, chunk->dim);
    }
    screen->norms = ARENA_NEW(arena, float, screen->bounded ? chunk->keys : 0);
    screen->distances = ARENA_NEW(arena, float, screen->bounded ? chunk->keys : 0);
    screen->center = ARENA_NEW(arena, float, chunk->dim);

    const int threads = omp_get_max_threads();
    const size_t capacity = (size_t)screen->widest + (screening && screening->known ? screening->known_count : 0);
    screen->thread_scratch = ARENA_NEW(arena, ThreadScratch, threads);
    TRY(arena_check(arena, error));
    Rank *ranks = host_scratch(backend, SCRATCH_RANKS, threads * capacity * (sizeof(Rank) + sizeof(int32_t)), error);
    if (!ranks) return STATUS_BAD_INPUT;
    for (int i = 0; i < threads; i++)
        screen->thread_scratch[i] = (ThreadScratch){
            .tile = ARENA_NEW(arena, float, (size_t)KEY_TILE * chunk->dim),
            .q = ARENA_NEW(arena, float, (size_t)chunk->heads * chunk->dim),
            .keys = (int32_t *)(ranks + threads * capacity) + i * capacity,
            .ranks = ranks + i * capacity,
        };
    return arena_check(arena, error);
}

void screen_close(Screen *screen) {
    arena_free(&screen->arena);
}

// Any center is valid, so the mean of an even sample serves.
static void find_center(Screen *screen) {
    const IndexerChunk *chunk = screen->chunk;
    const int count = MIN(CENTER_KEYS, chunk->keys);
    float key[MOST_DIM];
    for (int i = 0; i < count; i++) {
        const size_t j = (size_t)i * chunk->keys / count;
        screen->math->widen(chunk->type, chunk->k, j * chunk->dim, (size_t)chunk->dim, key);
        for (int d = 0; d < chunk->dim; d++) screen->center[d] += chunk->k_scale[j] * key[d] / (float)count;
    }
}

static float round_up(double value) {
    return (float)(value * (1 + 2 * FLT_EPSILON) + FLT_MIN);
}

static double distance_from(const float *center, double scale, const float *key, int dim) {
    double squares = 0;
#pragma omp simd reduction(+ : squares)
    for (int d = 0; d < dim; d++) squares += (scale * key[d] - center[d]) * (scale * key[d] - center[d]);
    return sqrt(squares);
}

void screen_measure_keys(Screen *screen, int stride) {
    if (!screen->bounded) return;
    const IndexerChunk *chunk = screen->chunk;
    const bool centered = screen->screening->certificate == CERTIFICATE_CENTERED;
    if (centered) find_center(screen);
    double largest = 0;
#pragma omp parallel for reduction(max : largest)
    for (int j = 0; j < chunk->keys; j += stride) {
        float key[MOST_DIM];
        screen->math->widen(chunk->type, chunk->k, (size_t)j * chunk->dim, (size_t)chunk->dim, key);
        const double scale = chunk->k_scale[j];
        // A negative scale would turn the upper bound into a lower one, so such a key must always survive.
        screen->norms[j] = scale < 0 ? NAN : round_up(sqrt(dot_floats(key, key, chunk->dim)));
        if (centered) screen->distances[j] = round_up(distance_from(screen->center, scale, key, chunk->dim));
        largest = fmax(largest, screen->norms[j] * fmax(scale, 1));
    }
    screen->largest_key = largest;
}

void gather_keys(const Screen *screen, const int32_t *keys, int count, ThreadScratch *scratch) {
    const size_t dim = (size_t)screen->chunk->dim;
    for (int i = 0; i < count; i++)
        screen->math->widen(screen->chunk->type, screen->chunk->k, keys[i] * dim, dim, scratch->tile + i * dim);
}

void score_tile(const Screen *screen, const RowPlan *plan, const float *tile, const int32_t *places,
                const int32_t *keys, int count, float *scores) {
    screen->math->score_heads(&plan->heads, tile, places, count, scores);
    for (int i = 0; i < count; i++) scores[i] *= screen->chunk->k_scale[keys[i]];
}

void bound_tile(const Screen *screen, const RowPlan *plan, const float *tile, const int32_t *places,
                const int32_t *keys, int count, float *bounds) {
    screen->math->score_heads(&plan->bound_rows, tile, places, count, bounds);
    for (int i = 0; i < count; i++)
        bounds[i] = bound_evaluate(&plan->bound, bounds[i], screen->chunk->k_scale[keys[i]], screen->norms[keys[i]],
                                   screen->distances[keys[i]]);
}

int count_survivors(const Screen *screen, const RowPlan *plan, const int32_t *keys, int count, ThreadScratch *scratch) {
    if (!screen->bounded) return count;
    int through = 0;
    for (int start = 0; start < count; start += KEY_TILE) {
        const int size = MIN(KEY_TILE, count - start);
        float bounds[KEY_TILE];
        gather_keys(screen, keys + start, size, scratch);
        bound_tile(screen, plan, scratch->tile, screen->places, keys + start, size, bounds);
        for (int i = 0; i < size; i++) through += !(bounds[i] < plan->threshold);
    }
    return through;
}

void plan_full(const Screen *screen, int row, ThreadScratch *scratch, RowPlan *plan) {
    const IndexerChunk *chunk = screen->chunk;
    const size_t size = (size_t)chunk->heads * chunk->dim;
    screen->math->widen(chunk->type, chunk->q, row * size, size, scratch->q);
    head_set_fill(&plan->heads, chunk->heads, scratch->q, chunk->weights + (size_t)row * chunk->heads, NULL);
    plan->row = row;
    plan->first = chunk->ks[row];
    plan->end = chunk->ke[row];
    plan->threshold = -INFINITY;
    plan->seeds = plan->seeds_through = 0;
    plan->candidates = plan->survivors = 0;
}

// The row's distinct visible seeds.
static int list_seeds(const Screen *screen, const RowPlan *plan, int32_t *keys) {
    const Screening *screening = screen->screening;
    const int32_t *seeds = screen->seeds;
    int total = screen->seed_count, count = 0;
    if (screening->known) {
        memcpy(keys, screening->known + (size_t)plan->row * screening->known_count,
               screening->known_count * sizeof *keys);
        total = keys_sort(keys, screening->known_count);
        seeds = keys;
    }
    for (int i = 0; i < total; i++)
        if (seeds[i] >= plan->first && seeds[i] < plan->end && (count == 0 || seeds[i] != keys[count - 1]))
            keys[count++] = seeds[i];
    return count;
}

// Lists an even sample of the row's keys. `place` receives the rank in the sample whose score about twice top_k of all
// keys should reach. With a rank of 16 or more, that guess is rarely too high.
static int list_sample(const Screen *screen, const RowPlan *plan, int32_t *keys, int *place) {
    const int top_k = screen->chunk->top_k, stride = MIN(MAX(top_k / 16, 4), 64);
    const int count = (plan->end - plan->first) / stride;
    for (int i = 0; i < count; i++)
        keys[i] = plan->first + i * stride + (int)((uint32_t)i * 2654435761U >> 16) % stride;
    *place = MIN(MAX(CEIL_DIV(2 * top_k, stride), 16), top_k);
    return count;
}

// A head's activation is the share of keys with q.k > 0. It is measured on keys taken evenly from those that were
// scored for the threshold. The best keys alone would mislead on trained layers, because they are the few on which a
// head with a negative weight is inactive.
static void plan_bound(const Screen *screen, int scored, ThreadScratch *scratch, RowPlan *plan) {
    const IndexerChunk *chunk = screen->chunk;
    const int count = MIN(scored, ACTIVATION_KEYS);
    int32_t chosen[ACTIVATION_KEYS];
    float activation[MOST_HEADS];
    for (int i = 0; i < count; i++) chosen[i] = scratch->keys[(int64_t)i * scored / count];
    gather_keys(screen, chosen, count, scratch);
    measure_activation(scratch->q, chunk->heads, chunk->dim, scratch->tile, count, activation);
    const CertificateInput input = {
        .heads = chunk->heads,
        .dim = chunk->dim,
        .q = scratch->q,
        .weights = chunk->weights + (size_t)plan->row * chunk->heads,
        .activation = activation,
        .center = screen->center,
        .largest_key = screen->largest_key,
    };
    bound_plan(&input, screen->screening, &plan->bound);
    head_set_fill(&plan->bound_rows, plan->bound.count, plan->bound.rows, plan->bound.weights, plan->bound.floors);
}

void plan_screened(const Screen *screen, int row, ThreadScratch *scratch, RowPlan *plan) {
    plan_full(screen, row, scratch, plan);
    const bool seeded = screen->screening->threshold == THRESHOLD_SEEDS;
    int place = screen->chunk->top_k;
    const int count =
        seeded ? list_seeds(screen, plan, scratch->keys) : list_sample(screen, plan, scratch->keys, &place);
    for (int start = 0; start < count; start += KEY_TILE) {
        const int size = MIN(KEY_TILE, count - start);
        float scores[KEY_TILE];
        gather_keys(screen, scratch->keys + start, size, scratch);
        score_tile(screen, plan, scratch->tile, screen->places, scratch->keys + start, size, scores);
        for (int i = 0; i < size; i++) scratch->ranks[start + i] = rank_of(scores[i], scratch->keys[start + i]);
    }
    if (count >= place) {
        ranks_keep_best(scratch->ranks, count, place);
        plan->threshold = rank_score(scratch->ranks[place - 1]);
    }
    if (screen->bounded) plan_bound(screen, count, scratch, plan);
    plan->seeds = seeded ? count : 0;
    if (screen->reporting) plan->seeds_through = count_survivors(screen, plan, scratch->keys, plan->seeds, scratch);
}
