// Fused full scoring, the paper's Full: every head is scored, but only scores that reach a threshold are written.
#include "engine/methods/dosa/threshold.h"
#include "engine/methods/registry.h"

const Method LITETOPK_METHOD = {
    .name = "litetopk",
    .kind = KIND_INDEXER,
    .revision = 1,
    .params = {THRESHOLD_PARAMS},
    .indexer = {.plan = plan_threshold},
};
