#include "engine/base/metric.h"

#include <string.h>

const Metric METRICS[] = {
    {"recall", "recall", UNIT_FRACTION, 1, "share of exact top-k that was chosen"},
    {"mass", "mass kept", UNIT_FRACTION, 1, "dense softmax probability on the chosen keys"},
    {"mass_exact", "mass of top-k", UNIT_FRACTION, 1, "dense softmax probability on exact top-k: the budget's limit"},
    {"mass_worst", "worst head", UNIT_FRACTION, 1, "mass kept by the head that keeps least", FOLD_LEAST},
    {"tail_estimate", "estimated tail", UNIT_FRACTION, 0, "what the method takes 1 - mass to be, from the keys' codes"},
    {"recall_worst", "worst recall", UNIT_FRACTION, 1, "recall of the head that has least", FOLD_LEAST},
    {"cosine", "cosine", UNIT_FRACTION, 1, "cosine between the output and dense attention's"},
    {"output_error", "output error", UNIT_NUMBER, -1, "relative L2 distance from dense attention's output"},
    {"cosine_worst", "worst cosine", UNIT_FRACTION, 1, "cosine of the head that has least", FOLD_LEAST},
    {"model_error", "dense vs model", UNIT_NUMBER, -1,
     "relative L2 distance of dense attention from the recorded output"},
    {"needle_recall", "needle retention", UNIT_FRACTION, 1, "share of needle tokens chosen; not a model's accuracy"},
    {"accuracy", "accuracy", UNIT_FRACTION, 1, "share of the asked-for answers that the model gave"},
    {"accuracy_dense", "dense accuracy", UNIT_FRACTION, 1, "the same under the model's own attention"},
    {"kl", "KL", UNIT_NUMBER, -1, "mean KL divergence of the next token from the model's own attention's, in nats"},
    {"kl_p99", "KL p99", UNIT_NUMBER, -1, "its 99th percentile over the scored tokens"},
    {"top1", "agreement", UNIT_FRACTION, 1, "share of tokens at which the model's own attention predicts the same"},
    {"perplexity", "perplexity", UNIT_NUMBER, -1, "of the scored tokens, under the method"},
    {"perplexity_dense", "dense perplexity", UNIT_NUMBER, -1, "the same under the model's own attention"},
    {"sparse_layers", "sparse layers", UNIT_COUNT, 0, "layers of the model that went through the method"},
    {"sparse_steps", "sparse steps", UNIT_COUNT, 0, "scored tokens that went through the method"},
    {"residual", "residual", UNIT_FRACTION, -1, "norm of what the codes miss over the norm of the prompt's keys"},
    {"residual_appended", "later residual", UNIT_FRACTION, -1, "the same for keys encoded after the fit"},
    {"keys_read", "keys read", UNIT_COUNT, -1, "distinct KV rows per KV head and step"},
    {"bytes_read", "bytes read", UNIT_BYTES, -1, "all that one step of one layer reads, index included"},
    {"slow_path", "slow path", UNIT_FRACTION, -1, "share of the lists of keys that left the GPU step's fast path"},
    {"index_bytes", "index size", UNIT_BYTES, -1, "memory that one layer's index holds"},
    {"peak_bytes", "peak memory", UNIT_BYTES, -1, "the most that the device held while a whole model decoded"},
    {"dense_peak_bytes", "dense peak", UNIT_BYTES, -1, "the same under dense attention"},
    {"survival", "survival", UNIT_FRACTION, -1, "share of visible non-seed pairs that were scored in full"},
    {"mismatches", "mismatches", UNIT_COUNT, -1,
     "IDs that differ from full scoring, or in sampled rows from a plain scorer", FOLD_SUM},
    {"recoveries", "recoveries", UNIT_COUNT, -1, "rows redone in full after an overflow or a failed threshold",
     FOLD_SUM},
    {"retained", "retained heads", UNIT_COUNT, 0, "heads that the bound evaluates; all of them if there is no bound"},
    {"seed_share", "seed share", UNIT_FRACTION, -1, "share of visible pairs that were scored as seeds"},
    {"projected_rows", "projected rows", UNIT_FRACTION, -1, "share of rows with a positive head that is not retained"},
    {"peak_candidates", "peak candidates", UNIT_COUNT, -1, "most keys at or above one row's threshold", FOLD_MOST},
    {"threshold_gap", "threshold gap", UNIT_NUMBER, -1,
     "true cutoff less the threshold, in deviations of a row's scores"},
    {"slack", "bound slack", UNIT_NUMBER, -1, "mean bound less score, in deviations of a row's scores"},
    {"slack_positive", "positive slack", UNIT_NUMBER, -1, "the slack that omitted positive heads cause"},
    {"slack_missed", "missed slack", UNIT_NUMBER, -1, "the slack from active negative heads outside the support"},
    {"slack_cancelled", "cancelled slack", UNIT_NUMBER, -1, "the slack from inactive heads inside the support"},
    {"cost_model", "modelled work", UNIT_RATIO, -1, "dot products over full scoring's, by the paper's cost model"},
    {"workspace", "workspace", UNIT_BYTES, -1, "memory that the screening of one chunk needs", FOLD_MOST},
    {"step_us", "step", UNIT_MICROSECONDS, -1, "one decode step, or one prefill chunk, of one layer"},
    {"append_us", "append", UNIT_MICROSECONDS, -1, "what adding its new key to the index adds to a step"},
    {"refit_us", "refit", UNIT_MICROSECONDS, -1, "a step's share of fitting the index again as keys are added"},
    {"dense_us", "dense", UNIT_MICROSECONDS, -1, "the same step by dense attention or full scoring"},
    {"tokens_per_second", "tokens a second", UNIT_NUMBER, 1, "that a whole model decodes, over the whole batch"},
    {"token_us", "token", UNIT_MICROSECONDS, -1, "one step of a whole model, with the append and its share of refits"},
    {"dense_token_us", "dense token", UNIT_MICROSECONDS, -1, "the same step with the fastest dense attention"},
    {"floor_token_us", "no attention", UNIT_MICROSECONDS, -1, "the same step with no attention at all"},
    {"speedup", "vs dense", UNIT_RATIO, 1, "dense time over the step with its append and its share of refits"},
    {"fused_us", "fused", UNIT_MICROSECONDS, -1, "the same chunk with every head scored but only candidates written"},
    {"fusion_gain", "fusion gain", UNIT_RATIO, 1, "full scoring's time over fused full scoring's"},
    {"screening_gain", "screening gain", UNIT_RATIO, 1, "fused full scoring's time over the step's"},
    {"spread", "noise", UNIT_FRACTION, -1, "interquartile range of the step's samples over their median"},
    {"index_us", "index build", UNIT_MICROSECONDS, -1, "building one layer's index, or all of a model's, for a prompt"},
    {"encode_us", "encode prompt", UNIT_MICROSECONDS, -1, "adding all the prompt's keys to an index that exists"},
    {"plan_us", "plan", UNIT_MICROSECONDS, -1, "choosing protected keys, or what auto stands for, once for each layer"},
    {"break_even", "break-even", UNIT_COUNT, -1,
     "steps after which the time saved has paid for the index and the plan"},
    {0},
};

const SeriesKind SERIES_KINDS[] = {
    {"residual", "Key residual by bit", "bits", "relative residual", NULL},
    {"residual_appended", "Residual of appended keys by bit", "bits", "relative residual", NULL},
    {"mass_by_layer", "Mass kept by layer", "layer", "mass kept", NULL},
    {"mass_by_head", "Mass kept by layer and head", "head", "mass kept", "layer", FOLD_JOIN},
    {"tail_by_head", "Estimated against true tail mass", "true tail mass", "estimated tail mass", "layer", FOLD_JOIN},
    {"drift_residual", "Residual as keys are appended", "keys appended", "relative residual", NULL},
    {"drift_mass", "Mass kept as keys are appended", "keys appended", "mass kept", NULL},
    {"reply_ends", "Where the reply's tokens end", "token", "byte", NULL},
    {"reply_dense_ends", "Where the dense reply's tokens end", "token", "byte", NULL},
    {"continuation_ends", "Where the continuation's tokens end", "token", "byte", NULL},
    {"missed_keys", "The heaviest keys that were missed", "position", "attention mass", NULL},
    {"kl_by_token", "KL by token", "scored token", "KL in nats", NULL},
    {"survival", "Survival by retained heads", "retained heads", "share of pairs scored in full", NULL},
    {"survival_by_layer", "Survival by layer", "layer", "share of pairs scored in full", NULL},
    {"survival_by_row", "Survival by query", "query", "share of pairs scored in full", NULL},
    {"retained_by_head", "Heads retained for the last queries", "head", "share of queries", NULL, FOLD_FIRST},
    {"bound", "Bound against score for the last query", "score", "bound", "threshold", FOLD_FIRST},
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
