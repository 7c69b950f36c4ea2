// An attention layer on a back end, split into a prompt and decode steps, and a method made ready on it.
#pragma once

#include "engine/replay/run.h"

typedef struct {
    const AttentionLayer *layer;
    Prompt prompt; // without settings; its count may be 0
    int first_query, steps;
    const char *q; // one [sequences, group, dim] for each step, q_pitch bytes apart, in the back end's memory
    size_t q_pitch;
} Replay;

typedef struct {
    void *index;
    double index_us;
    bool diagnosed;
    Result diagnosis;
} CachedIndex;

typedef struct {
    const LayerRun *run;
    const Replay *replay;
    CacheEntry *replay_entry, *index_entry;
    const Method *method;
    Prompt prompt;
    CachedIndex *built;
    const Plan *plan;
    double *plan_us; // in the cache
    bool reused;     // the index came from the cache
} Prepared;

// Finds or makes the replay, as the value of a cache entry.
Status replay_open(const LayerRun *run, CacheEntry **entry, Error *error);
Query replay_query(const Replay *replay, int step);

// Host. `head` counts over the whole batch, `q` is [dim], and `log_sum` is dense attention's for that query.
void replay_read_query(const Replay *replay, int step, int head, float *q);
double replay_probability(const Replay *replay, const float *q, int head, int key, float log_sum);

// One past the last key that any step sees.
static inline int replay_end(const Replay *replay) {
    return replay_query(replay, replay->steps - 1).end;
}

// Runs the index stage, says how long it took, and then appends the keys up to `end`.
Status build_index(const Method *method, const Prompt *prompt, int end, Arena *arena, void **index,
                   double *microseconds, Error *error);

// The same for the plan.
Status build_plan(const Method *method, const Prompt *prompt, const void *index, Arena *arena, Plan *plan,
                  double *microseconds, Error *error);

// Finds or makes the method's index and plan.
Status prepare_method(const LayerRun *run, CacheEntry *replay_entry, const Method *method, Prepared *prepared,
                      Error *error);

// What one step wrote, on the host.
typedef struct {
    int lists, width;
    int32_t *indices; // NULL if the method attends to every key
    float *output, *log_sums;
    int32_t *slow_lists; // NULL unless the step has a slow path
    uint32_t *seen;      // a clear bitmap of all keys, for count_common and its like
} Outcome;

// The caller checks the arena.
Outcome outcome_allocate(const Prepared *prepared, Arena *arena);
Status take_step(const Prepared *prepared, int step, const Outcome *outcome, Error *error);

// Distinct KV rows for each sequence, and all the bytes that the step read.
double count_keys_read(const Prepared *prepared, const Query *query, const Outcome *outcome);
double count_bytes_read(const Prepared *prepared, const Query *query, double keys_read);

// Runs every step, scores it against dense attention and exact top-k, and saves it if asked.
Status score_attention(const Prepared *prepared, Result *result, Error *error);

// `bytes` is what the last step reads.
Status time_attention(const Prepared *prepared, double bytes, Result *result, Error *error);
