#include "engine/metric.h"

#include <string.h>

const Metric METRICS[] = {
    {"recall", "recall", UNIT_FRACTION, 1, "share of exact top-k that was chosen"},
    {"mass", "mass kept", UNIT_FRACTION, 1, "dense softmax probability on the chosen keys"},
    {"mass_exact", "mass of top-k", UNIT_FRACTION, 1, "dense softmax probability on exact top-k: the budget's limit"},
    {"mass_worst", "worst head", UNIT_FRACTION, 1, "mass kept by the head that keeps least"},
    {"cosine", "cosine", UNIT_FRACTION, 1, "cosine between the output and dense attention's"},
    {"output_error", "output error", UNIT_NUMBER, -1, "relative L2 distance from dense attention's output"},
    {"needle_recall", "needle retention", UNIT_FRACTION, 1, "share of needle tokens chosen; not a model's accuracy"},
    {"residual", "residual", UNIT_FRACTION, -1, "norm of what the codes miss over the norm of the prompt's keys"},
    {"keys_read", "keys read", UNIT_COUNT, -1, "distinct KV rows per KV head and step"},
    {"bytes_read", "bytes read", UNIT_BYTES, -1, "all that one step of one layer reads, index included"},
    {"index_bytes", "index size", UNIT_BYTES, -1, "memory that one layer's index holds"},
    {"survival", "survival", UNIT_FRACTION, -1, "share of visible non-seed pairs that were scored in full"},
    {"mismatches", "mismatches", UNIT_COUNT, -1, "IDs that differ from full scoring on the same back end"},
    {"recoveries", "recoveries", UNIT_COUNT, -1, "rows redone in full after an overflow or a failed threshold"},
    {"step_us", "step", UNIT_MICROSECONDS, -1, "one decode step, or one prefill chunk, of one layer"},
    {"append_us", "append", UNIT_MICROSECONDS, -1, "adding one step's new key to the index"},
    {"dense_us", "dense", UNIT_MICROSECONDS, -1, "the same step by dense attention or full scoring"},
    {"speedup", "vs dense", UNIT_RATIO, 1, "dense time over the step and the append together"},
    {"spread", "noise", UNIT_FRACTION, -1, "interquartile range of the step's samples over their median"},
    {"index_us", "index build", UNIT_MICROSECONDS, -1, "building one layer's index, once for each prompt"},
    {0},
};

const SeriesKind SERIES_KINDS[] = {
    {"residual", "Key residual by bit", "bits", "relative residual", NULL},
    {"residual_appended", "Residual of appended keys by bit", "bits", "relative residual", NULL},
    {"mass_by_layer", "Mass kept by layer", "layer", "mass kept", NULL},
    {"mass_by_head", "Mass kept by layer and head", "head", "mass kept", "layer"},
    {"survival", "Survival by retained heads", "retained heads", "share of pairs scored in full", NULL},
    {"survival_by_layer", "Survival by layer", "layer", "share of pairs scored in full", NULL},
    {0},
};

const Metric *metric_find(const char *name) {
    for (const Metric *metric = METRICS; metric->name; metric++)
        if (strcmp(metric->name, name) == 0) return metric;
    return NULL;
}

const SeriesKind *series_kind_find(const char *name) {
    for (const SeriesKind *kind = SERIES_KINDS; kind->name; kind++)
        if (strcmp(kind->name, name) == 0) return kind;
    return NULL;
}
