// A workload is a file, a folder, a built-in sample or a generator, opened into layers of one standard form.
// Everything past this header can rely on that form: contiguous, aligned by element, finite and of agreeing shapes.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/arena.h"
#include "engine/base/dtype.h"
#include "engine/base/limits.h"
#include "engine/base/progress.h"
#include "engine/base/settings.h"
#include "engine/base/text_list.h"

typedef struct {
    int32_t start, end;
} Span;

// Query head h reads KV head h / (heads / kv_heads). The query at position p sees keys up to p, or the last
// `window` of those.
typedef struct {
    DType type; // of q, k and v alike; never FP8, which is widened to bf16
    int batch, heads, kv_heads, queries, keys, dim;
    const void *q;            // [batch, heads, queries, dim]
    const void *k, *v;        // [batch, kv_heads, keys, dim] and [..., value_dim]; v may be NULL
    const int32_t *positions; // [queries], never falling, each below `keys`
    const float *output;      // [batch, heads, queries, value_dim], the model's own; may be NULL
    const Span *needles;      // what the evaluated queries ask for
    int needle_count;
    float scale, softcap; // logit = softcap * tanh(scale * q.k / softcap), or scale * q.k if softcap is 0
    int window;           // 0 for none
    int value_dim;        // equal to `dim` if there are no values
    // [heads], or NULL. A head's softmax has one more term, of this logit and with no value. Neither the scale nor the
    // softcap applies to it.
    const float *sink_logits;
    // [batch], or NULL. A request's keys before this one are padding. None is above positions[0], so every query sees a
    // key.
    const int32_t *first_keys;
} AttentionLayer;

// score = k_scale * sum over heads of weight * relu(q.k), for the keys ks <= j < ke of the row's own request.
typedef struct {
    DType type; // of q and k alike
    int batch, heads, queries, keys, dim;
    const void *q;          // [batch, queries, heads, dim]
    const void *k;          // [batch, keys, dim]
    const float *weights;   // [batch, queries, heads], with any q_scale folded in
    const float *k_scale;   // [batch, keys], positive; ones if the source has none
    const int32_t *ks, *ke; // [batch, queries], with 0 <= ks <= ke <= keys
} IndexerLayer;

// Points into its arena and into the workload, which must outlive it.
typedef struct {
    Kind kind;
    int number; // in the model
    union {
        AttentionLayer attention;
        IndexerLayer indexer;
    };
    uint64_t hash;  // of the contents, whatever file they came from; a generator hashes what it was given
    char note[200]; // what the user should know of how it was read; usually empty
    Arena arena;
} Layer;

typedef struct {
    Kind kind;
    bool generated;
    char model[256];  // empty if unknown
    int model_layers; // in the whole model; 0 if unknown
    int layer_count;
    const int *layer_numbers; // ascending
    int top_k;                // that the source suggests for its indexer; 0 if it has no view
    int queries;        // that it suggests to evaluate, such as the steps that emit an answer; 0 if it has no view
    double layer_bytes; // of the largest layer, roughly
    TextList unused;    // all that its files hold and no layer uses
    const struct Recording *recording; // how a file was read; NULL for a generator
} WorkloadInfo;

// Where a layer of the model stands in layer_numbers, or -1.
static inline int workload_place(const WorkloadInfo *info, int number) {
    for (int place = 0; place < info->layer_count; place++)
        if (info->layer_numbers[place] == number) return place;
    return -1;
}

typedef struct Workload Workload;

// Some of a workload's layers, by their numbers in the model, ascending.
typedef struct {
    int count;
    int *numbers;
} LayerChoice;

// Those that a canonical value of --layer names, or all for NULL. Refuses a layer that the workload lacks.
Status workload_choose_layers(const WorkloadInfo *info, const char *set, Arena *arena, LayerChoice *choice,
                              Error *error);

// The rows that a source takes, ended by a NULL name: a generator's knobs, or how to read a file.
const Param *workload_params(const char *source);

// The `index`-th of all such tables; NULL past the last.
const Param *workload_params_at(int index);

// The `index`-th source that needs no file, such as "gen:needle" or "sample:smollm2"; NULL past the last.
const char *workload_builtin(int index);

// Opens settings' "source" without reading tensors. Parameters of the source that are unset take their defaults.
Status workload_open(const Settings *settings, Workload **workload, Error *error);
const WorkloadInfo *workload_info(const Workload *workload);

// Reads or generates the layer at `place` in layer_numbers, with all its queries, and checks its values.
// The caller frees the layer's arena; on failure there is nothing to free.
Status workload_load(Workload *workload, int place, const Progress *progress, Layer *layer, Error *error);

// Fails if one of its files has been written to since it was opened.
Status workload_check_unchanged(const Workload *workload, Error *error);

// Takes NULL too.
void workload_close(Workload *workload);

static inline void workload_release(Workload **workload) {
    workload_close(*workload);
}

static inline void layer_release(Layer *layer) {
    arena_free(&layer->arena);
}

#define SCOPED_WORKLOAD(name) SCOPED(workload_release) Workload *(name) = NULL
#define SCOPED_LAYER(name) SCOPED(layer_release) Layer name = {0}

// A zeroed one is empty.
typedef struct {
    TextList names;
    TextList skipped; // files that lie beside those and are no workloads, each with the reason
} Sources;

// Adds the source to the list or, for a folder of separate workloads, each of those. `given` says how to read files.
Status workload_expand(const char *source, const Settings *given, Arena *arena, Sources *sources, Error *error);
