// A method is one file under methods/ and one line of methods/registry.h. It is written once, against a back end, and
// never reads or writes the back end's memory itself. Each stage may read only the settings of its own and earlier
// stages, because that is what it is cached by.
#pragma once

#include "engine/base/limits.h"
#include "engine/kernels/backend.h"
#include "engine/methods/files.h"

// What an attention method works on: some requests of equal length, which have the slots from `slot` on. Keys
// [0, count) are the prompt, and later ones arrive through `append` or `step`.
typedef struct {
    Backend *backend;
    const FileReaders *files;
    const Settings *settings; // resolved
    KvCache cache;            // of these requests alone
    int count;                // at least 1
    int total;                // the number of keys that a percentage refers to
    int window;               // 0 for none
    int steps;                // decode steps to come; 0 if that is not known
    int layer;
    int model_layers; // above `layer`

    // The caller's memory on the back end, as large as the method's Needs say. The first two serve all `slots`.
    int slot, slots;
    char *index_memory, *plan_memory;
    char *step_memory; // scratch, whose contents are undefined at the start of a step

    // The last queries before the decode steps, oldest first. Host.
    int earlier;
    const float *earlier_q;           // [sequences, group, earlier, dim]
    const int32_t *earlier_positions; // [earlier]

    const struct ScriptLink *script; // NULL outside a replay
} Prompt;

// What holds for all requests of a layer, whatever their lengths.
typedef struct {
    GroupRule rule;
    int list_length; // the most keys of a list; 0 for a method that attends to every key
    int queries;     // the most earlier queries that the index learns from
    size_t index_bytes, plan_bytes, step_bytes;

    // What a step reads for one request besides the KV rows that it attends to: for each visible key, and in all.
    double bytes_per_key, bytes;
    int rerank;         // it also reads so many budgets of keys, the chosen ones among them, to choose; 0 for none
    bool has_slow_path; // its kernel sets Decode.slow_lists
} Needs;

// The number of keys that the budget's settings give one prompt.
typedef struct {
    Budget budget;
    int asked;   // keys, which is what exact top-k gets in a comparison; 0 for a method without a budget
    void *state; // an untuned method's own
} Allotment;

// Hands out the arrays of the index's or the plan's memory, each with a part for every slot. With NULL memory it only
// counts the bytes.
typedef struct {
    char *memory;
    size_t used;
    int slot, slots;
} SlotArrays;

// The part for `slot` of the next array.
void *slot_array(SlotArrays *arrays, size_t bytes_of_slot);

static inline SlotArrays prompt_arrays(const Prompt *prompt, char *memory) {
    return (SlotArrays){.memory = memory, .slot = prompt->slot, .slots = prompt->slots};
}

// A host array for --save. Its first axis is the sequence. The runner copies it.
typedef struct {
    const char *name;
    bool is_bytes;  // or else fp32
    bool is_by_key; // it has a row for each key
    int rows, columns;
    const void *data;
} IndexPart;

enum { MOST_INDEX_PARTS = 4, METHOD_TABLES = 5 };

// Only `step` is required. A step must not depend on keys at or past its `end`, which may have been appended already.
//
// A method keeps all that it knows of a request in the prompt's memory, and its `step` does nothing but call kernels,
// so that a GPU can capture it. Its `state` is NULL, and its arenas last only for the call. An untuned method instead
// takes one request at a time, and may keep a `state` on the host.
typedef struct {
    // Says what the method needs. `largest` is the largest prompt that the plan allows: it fills every slot, and has
    // neither keys nor memory. The rule and the list's length are filled in already.
    Status (*describe)(const Prompt *largest, Needs *, Error *);

    Status (*index)(const Prompt *, Arena *, void **state, Error *);

    // Adds the cache's keys [first, first + count). Adding a key again is harmless.
    Status (*append)(const Prompt *, void *state, int first, int count, Error *);

    // Fits the index again in place, on the keys [0, end). The earlier queries end there too, and without any it takes
    // those of its own latest steps.
    Status (*refit)(const Prompt *, int end, Error *);

    // How many new keys may follow a fit on so many before `refit` is due; 0 for any number.
    int (*refit_interval)(const Prompt *, int fitted);

    // The allotment already holds the budget that the settings ask for. This stage may change it.
    Status (*plan)(const Prompt *, const void *state, const Needs *, Arena *, Allotment *, Error *);

    // Adds the step's new keys, selects and attends. For an untuned method `append` has added them already, and only it
    // gets an allotment. `number` counts the decode steps from 0, where that is known.
    Status (*step)(const Prompt *, const void *state, const Allotment *, const Decode *, int number, Error *);

    // Untimed. Adds metrics and series of an index that holds the keys [0, end).
    Status (*diagnose)(const Prompt *, const void *state, int end, Result *, Error *);

    Status (*save)(const Prompt *, Arena *, IndexPart parts[MOST_INDEX_PARTS], Error *);

    // In the back end's memory: the index's squared reconstruction errors [sequences, capacity], and the bitmaps of the
    // keys that are protected for them, or NULL.
    void (*safeguard)(const Prompt *, const float **errors, const uint32_t **protect);

    // The keys of the prompt that the index took in after its fit.
    int (*appended)(const Prompt *);

    bool every_key;      // attends to all that is visible, and writes no indices
    bool unbudgeted;     // takes as many keys as it happens to, so no exact top-k compares with it
    bool biased;         // changes the logits, so that its log-sums are not dense attention's
    bool estimates_tail; // its log-sums include an estimate of the keys that it does not choose
} AttentionStages;

// What trials on one chunk showed of a layer. It holds for chunks of any size, and a zeroed one is a layer that was
// never tried.
enum { MOST_TRIALS = 14 };
typedef struct {
    int count;
    struct Trial {
        int retained;
        Certificate certificate;
        double exponent; // survival is the share of the keys that reach the threshold, to this power
        ScreenForecast seen;
    } trials[MOST_TRIALS];
} Tuning;

// What an indexer method works on: one prefill chunk, or one decode step.
typedef struct {
    Backend *backend;
    const Settings *settings; // resolved
    IndexerChunk chunk;
    IndexerChunk host; // the same in host memory; only `diagnose` reads it
    Tuning tuning;
} IndexerJob;

// Every indexer method selects the same keys, so a method is only a way to screen. Without `plan` it scores in full.
typedef struct {
    // Whether trials could change the plan for a chunk of this shape. `tune` makes them, and waits for the back end.
    bool (*wants_tuning)(const IndexerJob *);
    Status (*tune)(const IndexerJob *, Tuning *, Error *);

    // Chooses the screening. It reads the chunk's shape and none of its arrays, so it is cheap enough for every step.
    // It records the value of each parameter that was left at auto in `choices`, which may be NULL.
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
extern const Param BUDGET_PARAMS[];      // budget and min-budget
extern const Param GROUP_PARAMS[];       // group
extern const Param EXACT_GROUP_PARAMS[]; // group, for a method that knows every key's probability
extern const Param FORCED_PARAMS[];      // sink and recent
extern const Param SEED_PARAMS[];        // fit-seed

// Rows that every attention method takes, in the workbench and in the library.
#define BACKEND_PARAM                                                                                                  \
    {                                                                                                                  \
        "backend", PARAM_CHOICE, STAGE_MEASURE, "auto", .words = "auto|cuda|cpu|reference",                            \
                                                        .help = "where to run; auto takes a GPU if there is one"       \
    }
#define DENSE_LAYERS_PARAM                                                                                             \
    {                                                                                                                  \
        "dense-layers", PARAM_COUNT, STAGE_STEP, "0", 0, 1 << 16, NULL, "0|1|2|3|4|8", "layers",                       \
            "the model's first layers attend densely"                                                                  \
    }

// Run `describe` and `plan`, on top of what the shared rows say.
Status method_describe(const Method *method, const Prompt *largest, Needs *needs, Error *error);
Status method_allot(const Method *method, const Prompt *prompt, const void *state, const Needs *needs, Arena *arena,
                    Allotment *allotment, Error *error);

// The length of the lists that a layer's budget can come to.
int method_list_length(const Prompt *prompt);

// Keys [first, first + count) as plain rows: where they lie if they are such, or else gathered into the arena.
Status prompt_keys(const Prompt *prompt, int first, int count, Arena *arena, KeyRange *keys, Error *error);

// The first key that the query at `position` sees.
static inline int prompt_first_visible(const Prompt *prompt, int position) {
    return prompt->window > 0 && position >= prompt->window ? position + 1 - prompt->window : 0;
}
