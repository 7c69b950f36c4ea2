// How the method "python" reaches the user's script. A replay provides this; the library does not.
#pragma once

#include "engine/methods/method.h"

typedef struct {
    double bytes_per_key; // as the script declares them, for one key of one KV head
    bool attends;         // it forms its own output, and may read more keys than the budget
} ScriptTraits;

// What a script made of all the steps of one request. Host.
typedef struct {
    int width;
    int32_t *lists; // [steps, lists, width], padded with -1
    float *output;  // [steps, heads, value_dim]; NULL unless the script attends
} ScriptChoices;

typedef struct ScriptLink {
    Status (*describe)(const struct ScriptLink *, const Prompt *, ScriptTraits *, Error *);
    Status (*choose)(const struct ScriptLink *, const Prompt *, const Needs *, Budget, Arena *, ScriptChoices *,
                     Error *);
} ScriptLink;
