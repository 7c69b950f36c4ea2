#include "engine/replay/attention.h"

#include <math.h>
#include <string.h>

#include "engine/methods/registry.h"
#include "engine/replay/attention_score.h"
#include "engine/replay/attention_time.h"
#include "engine/replay/explain.h"

// Joins one more cohort's diagnosis to those of the requests before it. Sizes add up, and the rest are means over the
// requests, in which the cohort has this share.
static void add_cohort(Result *total, const Result *own, double share) {
    for (int i = 0; i < own->metrics.count; i++) {
        const char *name = own->metrics.items[i].name;
        const double value = own->metrics.items[i].value, so_far = values_get(&total->metrics, name);
        const double joined = strcmp(name, "index_bytes") == 0 ? so_far + value : so_far + share * (value - so_far);
        values_set(&total->metrics, name, isnan(so_far) ? value : joined);
    }
    for (Series *series = total->series; series < total->series + total->series_count; series++) {
        const Series *part = result_series(own, series->name);
        for (int i = 0; part && part->count == series->count && i < part->count; i++)
            series->y[i] += share * (part->y[i] - series->y[i]);
    }
}

static Status diagnose_index(const Prepared *prepared, Result *diagnosis, Error *error) {
    const Replay *replay = prepared->replay;
    result_free(diagnosis);
    for (const Cohort *cohort = replay->cohorts; cohort < replay->cohorts + replay->cohort_count; cohort++) {
        SCOPED_RESULT(own);
        const Prompt prompt = prepared_prompt(prepared, cohort);
        const int end = replay_end(replay, replay->steps - 1) - cohort->first_key;
        TRY(prepared->plan.method->attention.diagnose(&prompt, prepared->memory.slots[cohort->row].state, end,
                                                      cohort->row == 0 ? diagnosis : &own, error));
        add_cohort(diagnosis, &own, (double)cohort->count / (cohort->row + cohort->count));
    }
    return STATUS_OK;
}

static Status add_diagnosis(const Prepared *prepared, Result *result, Error *error) {
    CachedIndex *built = prepared->built;
    if (!prepared->plan.method->attention.diagnose) return STATUS_OK;
    if (!built->diagnosed) TRY(diagnose_index(prepared, &built->diagnosis, error));
    built->diagnosed = true;
    return result_include(result, &built->diagnosis, error);
}

// Counts what the last step reads, which is the step that gets timed.
static Status measure_traffic(const Prepared *prepared, Values *traffic, Error *error) {
    SCOPED_ARENA(arena);
    const Outcome outcome = outcome_allocate(prepared, &arena);
    TRY(arena_check(&arena, error));
    const int last = prepared->replay->steps - 1;
    TRY(take_step(prepared, last, &outcome, error));
    const Reads reads = count_step_reads(prepared, last, &outcome);
    values_set(traffic, "keys_read", reads.keys);
    values_set(traffic, "bytes_read", reads.bytes);
    return STATUS_OK;
}

Status run_attention(const LayerRun *run, Result *result, Error *error) {
    CacheEntry *replay_entry = NULL;
    TRY(replay_open(run, &replay_entry, error));
    const Replay *replay = replay_entry->value;
    const bool dense = replay->prompt_end == 0 || run->layer->number < settings_int(run->settings, "dense-layers", 0);
    Prepared prepared;
    TRY(prepare_method(run, replay_entry, dense ? &DENSE_METHOD : run->method, &prepared, error));
    if (run->focus) return explain_attention(&prepared, run->focus, result, error);
    TRY(settings_set_integer(&result->facts, "keys", replay->layer->keys, error));
    TRY(settings_set_integer(&result->facts, "evaluated_queries", replay->steps, error));
    if (prepared.plan.method->attention.index)
        TRY(settings_set(&result->facts, "index", prepared.reused ? "reused" : "built", error));

    if (run->timed || !run->scored) TRY(measure_traffic(&prepared, &result->metrics, error));
    const double bytes = values_get(&result->metrics, "bytes_read");
    if (run->scored) TRY(score_attention(&prepared, result, error));
    if (run->scored) TRY(add_diagnosis(&prepared, result, error));
    return run->timed ? time_attention(&prepared, bytes, result, error) : STATUS_OK;
}
