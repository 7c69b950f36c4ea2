#include "engine/replay/refits.h"

#include <math.h>

#include "engine/base/clock.h"

enum { TIMED_REFITS = 2 }; // of which the faster counts, as for the index

// The cohort's keys once a step has added its own.
static int keys_after(const Replay *replay, const Cohort *cohort, int step) {
    return replay_end(replay, step) - cohort->first_key;
}

static bool is_due(const Refits *refits, int cohort, int step) {
    const Replay *replay = refits->prepared.replay;
    const int fitted = refits->fitted[cohort], interval = plan_refit_interval(&refits->prepared.plan, fitted);
    return step > 0 && interval > 0 && keys_after(replay, &replay->cohorts[cohort], step - 1) - fitted >= interval;
}

Status refits_start(const Prepared *prepared, Arena *arena, Refits *refits, Error *error) {
    const Replay *replay = prepared->replay;
    *refits = (Refits){.prepared = *prepared, .fitted = ARENA_NEW(arena, int, replay->cohort_count)};
    TRY(arena_check(arena, error));
    bool any = false;
    for (int i = 0; i < replay->cohort_count; i++) {
        refits->fitted[i] = replay_requests(replay, &replay->cohorts[i]).prompt_keys;
        any |= is_due(refits, i, replay->steps - 1);
    }
    if (!any) return STATUS_OK;
    double microseconds = 0;
    TRY(build_index(replay, &prepared->plan, &replay->cache, arena, &refits->prepared.memory, &microseconds, error));
    return build_budgets(replay, &prepared->plan, &replay->cache, arena, &refits->prepared.memory, &microseconds,
                         error);
}

Status refits_catch_up(const Refits *refits, int step, Error *error) {
    const Prepared *prepared = &refits->prepared;
    const Replay *replay = prepared->replay;
    for (int i = 0; i < replay->cohort_count; i++) {
        if (!is_due(refits, i, step)) continue;
        const Cohort *cohort = &replay->cohorts[i];
        const Requests requests = replay_requests(replay, cohort);
        const int end = refits->fitted[i] = keys_after(replay, cohort, step - 1);
        const int later = keys_after(replay, cohort, replay->steps - 1) - end;
        TRY(plan_refit(&prepared->plan, &replay->cache, &prepared->memory, &requests, end, error));
        TRY(plan_append(&prepared->plan, &replay->cache, &prepared->memory, &requests, end, later, error));
    }
    return STATUS_OK;
}

static Status time_refit(const Prepared *prepared, const PlanMemory *memory, const Requests *requests, double *fastest,
                         Error *error) {
    Backend *backend = prepared->run->backend;
    *fastest = INFINITY;
    for (int i = 0; i < TIMED_REFITS; i++) {
        TRY(backend->finish(backend, error));
        const double start = clock_microseconds();
        TRY(plan_refit(&prepared->plan, &prepared->replay->cache, memory, requests, requests->prompt_keys, error));
        TRY(backend->finish(backend, error));
        *fastest = fmin(*fastest, clock_microseconds() - start);
    }
    return STATUS_OK;
}

Status refits_time(const Prepared *prepared, double *microseconds, Error *error) {
    SCOPED_ARENA(arena);
    const Replay *replay = prepared->replay;
    *microseconds = NAN;
    if (plan_refit_interval(&prepared->plan, replay->prompt_end) == 0) return STATUS_OK;
    PlanMemory spare;
    double index_us = INFINITY;
    TRY(build_index(replay, &prepared->plan, &replay->cache, &arena, &spare, &index_us, error));
    prepared->built->index_us = fmin(prepared->built->index_us, index_us);
    *microseconds = 0;
    for (int i = 0; i < replay->cohort_count; i++) {
        const Requests requests = replay_requests(replay, &replay->cohorts[i]);
        double refit_us = 0;
        TRY(time_refit(prepared, &spare, &requests, &refit_us, error));
        *microseconds += refit_us / plan_refit_interval(&prepared->plan, requests.prompt_keys);
    }
    return STATUS_OK;
}
