#include "views/verdict/verdict.h"

#include <string.h>

#include "engine/base/limits.h"
#include "views/model/scoreboard.h"
#include "views/model/throughput.h"

// A smaller gain is within the noise of a timing, and does not repay the index or any loss of quality.
static const double LEAST_SPEEDUP = 1.05;

static const struct {
    const char *usual_requirement;
    const char *quality, *cost;
} SUBJECTS[] = {
    [SUBJECT_MODEL] = {"kl<=0.02", "kl", "bytes_read"},
    [SUBJECT_REPLAY] = {"mass>=0.9", "mass", "bytes_read"},
    [SUBJECT_INDEXER] = {"mismatches<=0", "mismatches", "step_us"},
    [SUBJECT_SPEED] = {NULL, "speedup", "token_us"},
    [SUBJECT_NONE] = {0},
};

static VerdictSubject subject_of(const Result *run) {
    if (run_judges_model(run)) return SUBJECT_MODEL;
    if (run_times_model(run)) return SUBJECT_SPEED;
    if (!isnan(result_number(run, "mass"))) return SUBJECT_REPLAY;
    return isnan(result_number(run, "mismatches")) ? SUBJECT_NONE : SUBJECT_INDEXER;
}

static bool is_dense(const Result *run) {
    return settings_is(&run->params, "method", "dense") && !settings_get(&run->params, "by-layer");
}

static bool is_of_search(const Result *run) {
    return settings_is(&run->facts, "origin", "recommend") && !run_text(run, "require");
}

// Ranks runs for being the subject of the verdict. Among equals, the newest is taken.
static int precedence(const Result *run) {
    const VerdictSubject subject = subject_of(run);
    if (subject == SUBJECT_NONE) return 0;
    const int of_kind = subject == SUBJECT_MODEL ? 16 : subject == SUBJECT_SPEED ? 0 : 8;
    if (run_text(run, "require")) return 1 + of_kind + 4;
    return 1 + of_kind + 2 * !is_of_search(run) + !is_dense(run);
}

static const Result *find_anchor(Runs runs) {
    const Result *anchor = NULL;
    int highest = 0;
    for (int i = 0; i < runs.count; i++) {
        const int own = precedence(runs.items[i]);
        if (own < highest || (own == highest && (!anchor || runs.items[i]->id < anchor->id))) continue;
        anchor = runs.items[i];
        highest = own;
    }
    return anchor;
}

const char *verdict_usual_requirement(Runs runs) {
    const Result *anchor = find_anchor(runs);
    if (!anchor || subject_of(anchor) == SUBJECT_SPEED) return NULL;
    return run_text(anchor, "require") ? run_text(anchor, "require") : SUBJECTS[subject_of(anchor)].usual_requirement;
}

// Captures of one model may be pooled, but never two models, two devices, or generated data with anything else.
static bool is_of_same_thing(const Result *run, const Result *anchor) {
    const bool is_capture = subject_of(anchor) == SUBJECT_REPLAY && run_text(anchor, "model");
    return runs_agree(run, anchor, &(Names){4, {is_capture ? "model" : "source", "data", "device", "dtype"}});
}

// A model's other prompts add to what confirmed its recommendation. A replay's other runs take the same queries.
static bool is_evidence(const Result *run, const Result *anchor) {
    if (subject_of(run) != subject_of(anchor) || !is_of_same_thing(run, anchor)) return false;
    if (subject_of(anchor) == SUBJECT_REPLAY && run_text(anchor, "require")) return run_text(run, "require") != NULL;
    return is_of_search(run) == is_of_search(anchor);
}

static bool led_to(const Result *run, const Result *anchor) {
    return subject_of(run) == subject_of(anchor) && is_of_same_thing(run, anchor) && is_of_search(run) &&
           run_text(anchor, "require");
}

static bool times_setting(const Result *run, const Result *judged) {
    return run_times_model(run) && runs_agree(run, judged, &(Names){1, {"source"}}) && runs_share_setting(run, judged);
}

static const Result *nearest_length(Runs timed, double keys) {
    const Result *nearest = NULL;
    for (int i = 0; i < timed.count; i++) {
        const double distance = fabs(run_number(timed.items[i], "keys") - keys);
        if (!nearest || distance <= fabs(run_number(nearest, "keys") - keys)) nearest = timed.items[i];
    }
    return nearest;
}

// A condition on what the runs did not measure is not met.
static bool meets(const Requirement *requirement, Runs runs, Runs all) {
    SCOPED_ARENA(arena);
    for (const MetricLimit *bound = requirement->bounds; bound < requirement->bounds + requirement->count; bound++) {
        double mean = runs_mean(runs, bound->name).mean;
        if (isnan(mean)) {
            const Result *speed =
                nearest_length(runs_where(all, times_setting, runs.items[0], &arena), runs_mean(runs, "keys").mean);
            mean = speed ? result_number(speed, bound->name) : NAN;
        }
        if (isnan(mean) || (mean >= bound->low && mean <= bound->high) == bound->is_excluded) return false;
    }
    return true;
}

// Lower is better. What leaves a cost out, or was not timed, comes last.
static double demerit(const Verdict *verdict, Runs runs, bool by_cost) {
    const char *name = by_cost ? SUBJECTS[verdict->subject].cost : SUBJECTS[verdict->subject].quality;
    const double mean = runs_mean(runs, name).mean;
    return isnan(mean) || run_text(runs.items[0], "omits") ? INFINITY : -metric_or_plain(name).better * mean;
}

static void choose(Verdict *verdict, Runs all) {
    for (const Runs *each = verdict->contenders.items; each < verdict->contenders.items + verdict->contenders.count;
         each++) {
        if (is_dense(each->items[0])) {
            verdict->dense = *each;
            continue;
        }
        const bool is_enough = meets(&verdict->requirement, *each, all);
        const bool is_better = !verdict->chosen.count || is_enough > verdict->meets ||
                               (is_enough == verdict->meets &&
                                demerit(verdict, *each, is_enough) < demerit(verdict, verdict->chosen, is_enough));
        if (!is_better) continue;
        verdict->chosen = *each;
        verdict->meets = is_enough;
    }
}

Status verdict_make(Runs runs, const Requirement *requirement, Verdict *verdict, Error *error) {
    const Result *anchor = find_anchor(runs);
    Arena *arena = &verdict->arena;
    verdict->subject = anchor ? subject_of(anchor) : SUBJECT_NONE;
    verdict->requirement = *requirement;
    if (anchor) {
        verdict->searched = runs_where(runs, led_to, anchor, arena);
        TRY(contenders_find(runs_where(runs, is_evidence, anchor, arena), anchor, arena, &verdict->contenders, error));
        choose(verdict, runs);
    }
    if (verdict->chosen.count) {
        const double keys = verdict->subject == SUBJECT_SPEED ? MOST_KEYS : runs_mean(verdict->chosen, "keys").mean;
        verdict->timed = runs_where(runs, times_setting, verdict->chosen.items[0], arena);
        verdict->speed = nearest_length(verdict->timed, keys);
    }
    const double speedup =
        verdict->speed ? result_number(verdict->speed, "speedup") : runs_mean(verdict->chosen, "speedup").mean;
    const bool reads_more =
        runs_mean(verdict->chosen, "bytes_read").mean >= runs_mean(verdict->dense, "bytes_read").mean;
    verdict->prefers_dense = !verdict->meets || speedup < LEAST_SPEEDUP || (isnan(speedup) && reads_more);
    TRY(arena_check(arena, error));
    return verdict_put_in_words(verdict, error);
}

void verdict_free(Verdict *verdict) {
    arena_free(&verdict->arena);
    memset(verdict, 0, sizeof *verdict);
}
