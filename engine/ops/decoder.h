// The decoder behind keysieve.h. It adds a KV cache of its own to the in-place operations, and checks every value that
// it is given. keysieve.h gives the shapes.
#pragma once

#include "engine/ops/library.h"

// It is safe to close a zeroed decoder.
typedef struct {
    OpenLayer layer;
    Plan plan;
    PlanMemory memory;
    KvCache cache;
    int length;   // keys in the cache; 0 until there is an index
    int new_keys; // of those, the ones that the next step adds to the index
    int fitted;   // the length at the index's last fit

    // In the back end's memory.
    char *k, *v, *q;
    int32_t *lengths;
    float *output;
    Arena arena;
} Decoder;

typedef struct {
    const void *k, *v, *queries;
    int keys, spare_keys, query_count;
} Prefill;

Status decoder_open(Decoder *decoder, const KeysieveLayer *layer, const char *const *params, Error *error);
Status decoder_index(Decoder *decoder, const Prefill *prefill, Error *error);
Status decoder_append(Decoder *decoder, const void *k, const void *v, int keys, Error *error);
Status decoder_step(Decoder *decoder, const void *q, float *output, Error *error);
void decoder_close(Decoder *decoder);
