// A method is one file under methods/ and one line of methods/registry.h. It is written once, against a back end, and
// never reads or writes the back end's memory itself. Each stage may read only the settings of its own and earlier
// stages, because that is what it is cached by.
#pragma once

#include "engine/base/limits.h"
#include "engine/kernels/backend.h"
#include "engine/methods/files.h"

// What an attention method works on. Keys [0, count) are the prompt; later ones arrive through `append`.
typedef struct {
    Backend *backend;
    const FileReaders *files;
    const Settings *settings; // resolved
    KvCache cache;
    int kv_heads; // sequence s is KV head s % kv_heads of request s / kv_heads
    int count;    // at least 1
    int total;    // the keys that a share is taken of
    int window;   // 0 for none
    int steps;    // decode steps to come; 0 if that is not known
    int layer;
    int model_layers; // above `layer`

    // The last queries before the decode steps, oldest first. Host.
    int earlier;
    const float *earlier_q;           // [sequences, group, earlier, dim]
    const int32_t *earlier_positions; // [earlier]
} Prompt;

typedef struct {
    // What every step shares. `budget` is the width of the lists; a method that attends to every key has no indices.
    Decode decode;
    int budget; // as asked for, which is what exact top-k gets in a comparison; 0 for a method without one
    double
        bytes_per_key; // that a step reads for each visible key, over all sequences, besides the KV rows it attends to
    double bytes;      // that it reads besides those
    int reranked;      // keys of each list, the chosen ones among them, whose rows a step reads to choose; or 0
    int appended;      // keys of the prompt that the index took in after its fit
    void *state;       // the method's own
} Plan;

typedef struct {
    const void *q; // [sequences, group, dim], in the back end's memory
    int first, end;
    int number; // 0 for the first decode step
} Query;

// A host array for --save. Its first axis is the sequence. The runner copies it.
typedef struct {
    const char *name;
    bool is_bytes; // or else fp32
    int rows, columns;
    const void *data;
} IndexPart;

enum { MOST_INDEX_PARTS = 4, METHOD_TABLES = 5 };

// Only `step` is required. `append` and `step` are timed, so they do nothing but call kernels, unless the method is
// untuned. A step must not depend on keys at or past its `end`, which may have been appended already.
typedef struct {
    Status (*index)(const Prompt *, Arena *, void **index, Error *);

    // Adds the cache's keys [first, first + count). Adding a key again is harmless.
    Status (*append)(const Prompt *, void *index, int first, int count, Error *);

    // Finds budget, rule, sink and recent in the plan already, and may change them. The outputs are allocated after it.
    Status (*plan)(const Prompt *, const void *index, Arena *, Plan *, Error *);

    // `decode` is the plan's, with the query filled in.
    Status (*step)(const Prompt *, const void *index, const Plan *, const Decode *decode, int number, Error *);

    // Untimed. Adds metrics and series of an index that holds the keys [0, end).
    Status (*diagnose)(const Prompt *, const void *index, int end, Result *, Error *);

    Status (*save)(const Prompt *, const void *index, Arena *, IndexPart parts[MOST_INDEX_PARTS], Error *);

    // The index's squared reconstruction errors [sequences, capacity], in the back end's memory.
    const float *(*errors)(const void *index);

    bool every_key;  // attends to all that is visible, and writes no indices
    bool unbudgeted; // takes as many keys as it happens to, so no exact top-k compares with it
    bool biased;     // changes the logits, so that its log-sums are not dense attention's
} AttentionStages;

// What an indexer method works on: one prefill chunk, or one decode step.
typedef struct {
    Backend *backend;
    const Settings *settings; // resolved
    IndexerChunk chunk;
    IndexerChunk host; // the same in host memory
} IndexerJob;

// Every indexer method selects the same keys, so a method is only a way to screen. Without `plan` it scores in full.
typedef struct {
    // Records in `choices` what each parameter left at auto came to.
    Status (*plan)(const IndexerJob *, Screening *, Settings *choices, Error *);

    // Untimed. `thresholds` are the rows' own, and the result holds the screening's counts already.
    Status (*diagnose)(const IndexerJob *, const Screening *, const float *thresholds, Result *, Error *);
} IndexerStages;

typedef struct {
    const char *name;
    Kind kind;
    int revision;                       // goes up when the same settings give other results
    const Param *params[METHOD_TABLES]; // any may be NULL
    bool untuned;                       // its step does host work, so its time says little about the method
    const char *departure;              // how it differs from its paper; may be NULL
    AttentionStages attention;
    IndexerStages indexer;
} Method;

// NULL past the last one, or for an unknown name.
const Method *method_at(int index);
const Method *method_find(const char *name);

// Rows that several methods take.
extern const Param BUDGET_PARAMS[]; // budget and min-budget
extern const Param GROUP_PARAMS[];  // group
extern const Param FORCED_PARAMS[]; // sink and recent
extern const Param SEED_PARAMS[];   // fit-seed

// Runs the plan stage and allocates the step's outputs.
Status method_plan(const Method *method, const Prompt *prompt, const void *index, Arena *arena, Plan *plan,
                   Error *error);

// Leaves the selection and the output in the plan's arrays.
Status method_step(const Method *method, const Prompt *prompt, const void *index, const Plan *plan, const Query *query,
                   Error *error);

// The first key that the query at `position` sees.
static inline int prompt_first_visible(const Prompt *prompt, int position) {
    return prompt->window > 0 && position >= prompt->window ? position + 1 - prompt->window : 0;
}

static inline size_t cache_row_bytes(const KvCache *cache) {
    return cache->dim * dtype_size(cache->type);
}

static inline KeyRange cache_keys(const KvCache *cache, int first, int count) {
    return (KeyRange){
        .type = cache->type,
        .sequences = cache->sequences,
        .dim = cache->dim,
        .first = first,
        .count = count,
        .pitch = cache->capacity,
        .rows = (const char *)cache->k + first * cache_row_bytes(cache),
    };
}
