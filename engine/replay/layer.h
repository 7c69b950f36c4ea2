// An attention layer on a back end, split into a prompt and decode steps. Here keys are numbered as the workload does
// it, padding included; the in-place operations number them from each request's first key.
#pragma once

#include "engine/ops/plan.h"
#include "engine/replay/run.h"

// Consecutive requests with the same padding, which can be worked on together. Usually the whole batch is one.
typedef struct {
    int row, count;
    int first_key;
} Cohort;

typedef struct Replay {
    const AttentionLayer *layer;
    Prompt shape;    // as plan_make takes it, but without settings
    int prompt_end;  // the position of the first step; may be 0
    int first_query; // of the layer's
    int steps;
    int32_t *first_keys; // host [batch]
    int cohort_count;
    Cohort *cohorts;

    // In the back end's memory.
    KvCache cache;
    const char *q; // one [batch, heads, dim] for each step, q_pitch bytes apart
    size_t q_pitch;
    const int32_t *lengths;           // [steps, batch]
    const int32_t *placed_first_keys; // NULL if no request is padded
    const float *sink_logits;         // may be NULL
} Replay;

// Finds or makes the replay, as the value of a cache entry.
Status replay_open(const LayerRun *run, CacheEntry **entry, Error *error);

// One past the last key that a step sees.
static inline int replay_end(const Replay *replay, int step) {
    return replay->layer->positions[replay->first_query + step] + 1;
}

// The keys that a request sees at a step.
Span replay_visible(const Replay *replay, int step, int request);

// The inputs of a step.
Step replay_step(const Replay *replay, int step);

// A cohort as the operations take it, without earlier queries.
Requests replay_requests(const Replay *replay, const Cohort *cohort);

// Adds at most `most` earlier queries, widened into the arena.
Status replay_add_queries(const Replay *replay, int most, Arena *arena, Requests *requests, Error *error);

// A cohort at a step, for calling kernels directly. The decode has its queries, visible keys and sink logits.
KvCache replay_cohort_cache(const Replay *replay, const Cohort *cohort);
Decode replay_decode(const Replay *replay, const Cohort *cohort, int step);

// Host. `head` counts over the whole batch, `q` is [dim], and `log_sum` is dense attention's for that query.
void replay_read_query(const Replay *replay, int step, int head, float *q);
double replay_probability(const Replay *replay, const float *q, int head, int key, float log_sum);
