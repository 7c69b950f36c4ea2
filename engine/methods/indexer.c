// Full scoring, as serving stacks do it: every score is written out, and then the best are selected.
#include "engine/methods/registry.h"

const Method INDEXER_METHOD = {.name = "indexer", .kind = KIND_INDEXER, .revision = 1};
