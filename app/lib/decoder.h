// One layer's KV cache and a method's stages over it, as keys arrive. keysieve.h gives the shapes.
#pragma once

#include "engine/methods/method.h"
#include "engine/ops/keysieve.h"
#include "engine/replay/engine.h"

// {0} may be closed.
typedef struct {
    Settings settings;
    const Method *method;
    Prompt prompt;
    int length;      // keys in the cache; 0 until there is an index
    char *k, *v, *q; // in the back end's memory
    void *index;
    Plan plan;
    Arena arena;
} Decoder;

typedef struct {
    const void *k, *v, *queries;
    int keys, room, query_count;
} Prefill;

Status decoder_open(Decoder *decoder, Engine *engine, const KeysieveLayer *layer, const char *const *params,
                    Error *error);
Status decoder_index(Decoder *decoder, const Prefill *prefill, Error *error);
Status decoder_append(Decoder *decoder, const void *k, const void *v, int keys, Error *error);
Status decoder_step(Decoder *decoder, const void *q, float *output, Error *error);
void decoder_close(Decoder *decoder);
