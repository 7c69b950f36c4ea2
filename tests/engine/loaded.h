// Opens a source and loads a layer in one call.
#pragma once

#include "engine/workloads/workload.h"

typedef struct {
    Workload *workload;
    Layer layer;
} Loaded;

#define SCOPED_LOADED(name) SCOPED(loaded_free) Loaded name = {0}

// `pairs` reads like "keys=100 task=single". Loads the first layer, after freeing what was loaded before. Failures are
// described in test_error.
Status loaded_open(Loaded *loaded, const char *source, const char *pairs);
void loaded_free(Loaded *loaded);

Settings settings_of_pairs(const char *pairs);
float loaded_item(DType type, const void *array, size_t index);
