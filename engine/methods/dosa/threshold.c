#include "engine/methods/dosa/threshold.h"

#include <stdio.h>

#include "engine/base/numbers.h"

enum { LEAST_CAPACITY = 1024 };

const Param THRESHOLD_PARAMS[] = {
    {"threshold", PARAM_CHOICE, STAGE_PLAN, "auto", .words = "auto|" THRESHOLD_RULES,
     .help = "take the cutoff from seeds, as the paper does, or guess it from a sample"},
    {"seed-keys", PARAM_COUNT, STAGE_PLAN, "auto", 0, MOST_KEYS, "auto", "auto|512|1024|2048|4096|8192|16384|32768",
     "keys", "seeds that rows share under --threshold seeds; auto is 4 times top-k"},
    {"capacity", PARAM_COUNT, STAGE_PLAN, "auto", 1, MOST_KEYS, "auto", "auto|1024|2048|4096|8192|16384|65536", "keys",
     "candidates that a row can hold before it is redone in full"},
    {0},
};

int setting_choice(const Settings *settings, const char *name, const char *words, int otherwise) {
    const char *value = settings_get(settings, name);
    const int place = value ? param_word_index(words, value) : -1;
    return place < 0 ? otherwise : place;
}

Status record_choice(const IndexerJob *job, const char *name, const char *words, int place, Settings *choices,
                     Error *error) {
    if (!choices || !settings_is(job->settings, name, "auto")) return STATUS_OK;
    char fact[NAME_SIZE], word[PARAM_TEXT_SIZE];
    snprintf(fact, sizeof fact, "chosen_%s", name);
    if (!param_word_at(words, place, word)) return settings_set_integer(choices, fact, place, error);
    return settings_set(choices, fact, word, error);
}

// A sampled threshold lets about twice top-k keys through. One from seeds can let through many more, and one from the
// last step's selection any number.
static int default_capacity(const IndexerChunk *chunk, ThresholdRule rule) {
    const int64_t wanted = rule == THRESHOLD_SAMPLE ? 4L * chunk->top_k
                           : chunk->decode          ? chunk->keys
                                                    : 16L * chunk->top_k;
    const int64_t useful = MIN(MAX(wanted, LEAST_CAPACITY), chunk->keys);
    return (int)MAX(useful, chunk->top_k);
}

Status plan_threshold(const IndexerJob *job, Screening *screening, Settings *choices, Error *error) {
    const IndexerChunk *chunk = &job->chunk;
    const ThresholdRule rule = setting_choice(job->settings, "threshold", THRESHOLD_RULES, THRESHOLD_SAMPLE);
    *screening = (Screening){
        .threshold = rule,
        .seed_keys = settings_int(job->settings, "seed-keys", 4 * chunk->top_k),
        .retained = chunk->heads,
        .capacity = settings_int(job->settings, "capacity", default_capacity(chunk, rule)),
    };
    if (screening->capacity < chunk->top_k)
        return FAIL(error, STATUS_BAD_INPUT, "--capacity %d is below --top-k %d", screening->capacity, chunk->top_k);
    TRY(record_choice(job, "threshold", THRESHOLD_RULES, (int)rule, choices, error));
    if (rule == THRESHOLD_SEEDS && !chunk->decode)
        TRY(record_choice(job, "seed-keys", NULL, screening->seed_keys, choices, error));
    return record_choice(job, "capacity", NULL, screening->capacity, choices, error);
}
