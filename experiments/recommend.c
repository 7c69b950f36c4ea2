#include "experiments/recommend.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/metric.h"
#include "engine/base/spelling.h"
#include "engine/base/value_list.h"
#include "engine/replay/by_layer.h"
#include "engine/replay/catalog.h"

#define USUAL_BUDGETS "0.1%,0.25%,0.5%,1%,1.5%,2%,3%,4%,5%,7%,10%,15%,20%,30%,50%"

typedef struct {
    Workbench *workbench;
    const RecommendRequest *request;
    Sweep candidates;  // without a source or a budget
    Settings workload; // what was given of it, which takes no lists
    ValueList budgets;
    Settings *searched, *unseen; // for each source: its name and which queries to take
    RunList dense;               // a run of dense attention on each source
    Arena arena;
} ReplaySearch;

typedef struct {
    int budget; // its place in the list; the list's length if none will do
    double cost;
} Standing;

Status recommend_require(RecommendRequest *request, const char *text, Arena *arena, Error *error) {
    FilterTexts parts;
    request->required = text;
    TRY(filter_split(text ? text : "", arena, &parts, error));
    for (int i = 0; i < parts.count; i++) {
        const char *part = parts.items[i];
        if (request->requirement_count == MOST_REQUIREMENTS)
            return FAIL(error, STATUS_BAD_INPUT, "--require takes at most %d conditions", MOST_REQUIREMENTS);
        Filter *filter = &request->requirements[request->requirement_count++];
        TRY(filter_parse(part, filter, error));
        Suggestion suggestion = {filter->name};
        for (const Metric *metric = METRICS; metric->name && !metric_find(filter->name); metric++)
            suggestion_consider(&suggestion, metric->name);
        if (!metric_find(filter->name) || isnan(filter->number) || filter->relation == IS_CONTAINING)
            return FAIL(error, STATUS_BAD_INPUT,
                        "--require compares a metric with a number, as in 'mass>=0.9', not '%s'%s", part,
                        suggestion.question);
    }
    if (request->requirement_count) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "recommend needs a requirement, such as --require 'mass>=0.9'");
}

static void search_free(ReplaySearch *search) {
    sweep_free(&search->candidates);
    run_list_free(&search->dense);
    arena_free(&search->arena);
}

Status recommend_run(Workbench *workbench, const RecommendRequest *request, const Settings *settings,
                     const Settings *labels, bool confirms, Result *result, Error *error) {
    Settings all = labels ? *labels : (Settings){0};
    bool was_stored = false;
    TRY(settings_set(&all, "origin", "recommend", error));
    if (confirms) TRY(settings_set(&all, "require", request->required, error));
    TRY(sweep_reuse_or_run(workbench, settings, &all, request->progress, result, &was_stored, error));
    if (!confirms || settings_is(&result->facts, "require", request->required)) return STATUS_OK;
    return workbench_store_again(workbench, &all, result, error);
}

static Status run_one(ReplaySearch *search, const Settings *settings, Result *result, Error *error) {
    return recommend_run(search->workbench, search->request, settings, NULL, false, result, error);
}

static Status check_requirements(const RecommendRequest *request, const Result *run, bool *meets, Error *error) {
    for (int i = 0; i < request->requirement_count; i++) {
        const Filter *requirement = &request->requirements[i];
        const double value = result_number(run, requirement->name);
        if (isnan(value))
            return FAIL(error, STATUS_BAD_INPUT, "%s does not report %s on %s", settings_get(&run->params, "method"),
                        requirement->name, settings_get(&run->params, "source"));
        *meets = *meets && filter_accepts(requirement, value);
    }
    return STATUS_OK;
}

static bool keeps_dense(const Recommendation *found, int layer) {
    for (int i = 0; i < found->failing_count; i++)
        if (found->failing_layers[i] == layer) return true;
    return false;
}

double recommend_cost(const RecommendRequest *request, const Result *run) {
    const double refit = strcmp(request->cost, "step_us") == 0 ? values_get(&run->timings, "refit_us") : NAN;
    return result_number(run, request->cost) + (isnan(refit) ? 0 : refit);
}

// The mean cost of a run's layers. Unless they have settings of their own, a run's time is that of one sparse layer,
// which stands for the others but not for those under --dense-layers.
static double price(const ReplaySearch *search, int source, const Result *run) {
    const RecommendRequest *request = search->request;
    const Series *layers = result_series(run, "bytes_read_by_layer");
    if (!layers || strcmp(request->cost, "step_us") != 0 || settings_get(&run->params, "by-layer"))
        return recommend_cost(request, run);
    double sum = 0;
    for (int i = 0; i < layers->count; i++) {
        const bool is_dense = layers->x[i] < settings_int(&run->params, "dense-layers", 0);
        sum += recommend_cost(request, is_dense ? search->dense.items[source] : run);
    }
    return sum / layers->count;
}

// Runs a candidate on every source. The cost is infinite if any misses the requirement. `runs` may be NULL.
static Status try_setting(ReplaySearch *search, int candidate, int budget, const Settings *splits, RunList *runs,
                          double *cost, Error *error) {
    const RecommendRequest *request = search->request;
    const int sources = request->sources.names.count;
    bool meets = true;
    *cost = 0;
    for (int source = 0; meets && source < sources; source++) {
        SCOPED_RESULT(result);
        Settings settings;
        sweep_point(&search->candidates, candidate, &settings);
        TRY(settings_merge(&settings, &splits[source], error));
        TRY(settings_set(&settings, "budget", search->budgets.values[budget], error));
        const Status status = run_one(search, &settings, &result, error);
        // A method may refuse a small budget. Any other refusal recurs at the largest, and ends the search there.
        meets = status != STATUS_BAD_INPUT || budget == search->budgets.count - 1;
        if (!meets) break;
        TRY(status);
        TRY(check_requirements(request, &result, &meets, error));
        *cost += price(search, source, &result) / sources;
        if (runs) TRY(run_list_add(runs, &result, error));
    }
    if (!meets) *cost = INFINITY;
    return STATUS_OK;
}

// The smallest budget from `low` up that meets the requirement in the search.
static Status find_budget(ReplaySearch *search, int candidate, int low, Standing *standing, Error *error) {
    *standing = (Standing){.budget = low, .cost = INFINITY};
    for (; standing->budget < search->budgets.count; standing->budget++) {
        TRY(try_setting(search, candidate, standing->budget, search->searched, NULL, &standing->cost, error));
        if (isfinite(standing->cost)) break;
    }
    return STATUS_OK;
}

// Runs dense attention, for its cost and to learn how many queries there are to split.
static Status split_source(ReplaySearch *search, int source, double *dense_cost, Error *error) {
    Settings dense, *searched = &search->searched[source], *unseen = &search->unseen[source];
    SCOPED_RESULT(result);
    TRY(settings_set(searched, "source", search->request->sources.names.items[source], error));
    TRY(workbench_make_paths_absolute(searched, error));
    sweep_point(&search->candidates, 0, &dense);
    TRY(settings_merge(&dense, searched, error));
    TRY(settings_set(&dense, "method", "dense", error));
    TRY(run_one(search, &dense, &result, error));
    TRY(run_list_add(&search->dense, &result, error));
    *dense_cost += result_number(&result, search->request->cost) / search->request->sources.names.count;
    *unseen = *searched;
    if (settings_get(&result.params, "seed"))
        return settings_set_integer(unseen, "seed", ((int64_t)settings_int(&result.params, "seed", 0) + 1) % INT32_MAX,
                                    error);
    const int queries = settings_int(&result.facts, "evaluated_queries", 0), later = queries / 2;
    if (later == 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s has one query, which leaves none to confirm on",
                    settings_get(searched, "source"));
    TRY(settings_set_integer(searched, "queries", queries - later, error));
    TRY(settings_set_integer(searched, "skip-queries", settings_int(&result.params, "skip-queries", 0) + later, error));
    return settings_set_integer(unseen, "queries", later, error);
}

// Keeps what was given and applies, so that each source still fills in its own defaults.
static Status resolve_candidate(void *context, const Settings *given, Settings *kept, Error *error) {
    ReplaySearch *search = context;
    Settings resolved;
    Kind kind;
    *kept = *given;
    TRY(settings_merge(kept, &search->workload, error));
    TRY(engine_resolve(search->workbench->engine, kept, &resolved, &kind, error));
    if (!settings_get(&resolved, "budget"))
        return FAIL(error, STATUS_BAD_INPUT, "%s has no budget to search", settings_get(&resolved, "method"));
    const Settings all = *kept;
    for (Setting each = {0}; settings_next(&all, &each);)
        if (!catalog_applied(&resolved, each.name)) settings_remove(kept, each.name);
    return STATUS_OK;
}

Status recommend_read_budgets(const RecommendRequest *request, Arena *arena, ValueList *budgets, Error *error) {
    const ParamList params = catalog_all();
    const char *given = settings_get(&request->lists, "budget");
    TRY(value_list_parse(catalog_find(&params, "budget"), given ? given : USUAL_BUDGETS, arena, budgets, error));
    for (int i = 1; i < budgets->count; i++) {
        const char *lower = budgets->values[i - 1], *higher = budgets->values[i];
        if (!strchr(lower, '%') != !strchr(higher, '%') || strtod(lower, NULL) > strtod(higher, NULL))
            return FAIL(error, STATUS_BAD_INPUT, "--budget must list rising counts, or rising shares");
    }
    return STATUS_OK;
}

// Of the cost, or of a requirement; NULL if none of them has to be timed.
static const char *name_of_timing(const RecommendRequest *request) {
    for (int i = -1; i < request->requirement_count; i++) {
        const char *name = i < 0 ? request->cost : request->requirements[i].name;
        if (metric_find(name)->unit == UNIT_MICROSECONDS || param_word_index("speedup|spread|break_even", name) >= 0)
            return name;
    }
    return NULL;
}

Status recommend_usual_candidates(const RecommendRequest *request, const char *fits, Settings *lists, Error *error) {
    if (settings_get(&request->lists, "plan")) return STATUS_OK;
    TRY(settings_set(lists, "method", "binarypc,quest", error));
    if (settings_get(&request->lists, "basis")) return STATUS_OK;
    TRY(settings_set(lists, "method", "binarypc,binarypc-tail,quest", error));
    TRY(settings_set(lists, "bits", "32,64,128", error));
    return settings_set(lists, "fit", fits, error);
}

static Status list_candidates(ReplaySearch *search, Error *error) {
    const RecommendRequest *request = search->request;
    const WorkloadInfo *info = NULL;
    Settings lists = {0};
    TRY(recommend_usual_candidates(request, "greedy,refined", &lists, error));
    const char *timed = name_of_timing(request), *timing = settings_get(&request->lists, "timing");
    if (timed && timing && strcasestr(timing, "off"))
        return FAIL(error, STATUS_BAD_INPUT, "--timing off does not measure %s, which %s; did you mean --timing quick?",
                    timed, timed == request->cost ? "--cost time compares" : "is required");
    if (timed && settings_get(&request->lists, "script"))
        return FAIL(error, STATUS_BAD_INPUT, "a script is not timed, so it has no %s", timed);
    TRY(settings_set(&lists, "timing", timed ? "quick" : "off", error));
    TRY(settings_merge(&lists, &request->lists, error));
    TRY(settings_set(&lists, "budget", search->budgets.values[0], error));
    TRY(settings_set(&lists, "source", request->sources.names.items[0], error));
    const ParamList params = catalog_all();
    for (Setting each = {0}; settings_next(&request->lists, &each);) {
        const Param *param = catalog_find(&params, each.name);
        if (param->is_set) {
            TRY(settings_set(&search->workload, each.name, each.value, error));
            settings_remove(&lists, each.name);
            continue;
        }
        if (param->stage == STAGE_WORKLOAD && param->type != PARAM_TEXT &&
            (strchr(each.value, ',') || strstr(each.value, "..")))
            return FAIL(error, STATUS_BAD_INPUT, "--%s describes the workload, so it takes one value here", each.name);
    }
    TRY(engine_source(search->workbench->engine, &lists, &info, error));
    if (info->kind == KIND_INDEXER)
        return FAIL(error, STATUS_BAD_INPUT,
                    "indexer methods are exact and dosa tunes itself, so there is nothing to recommend");
    return sweep_combine(&search->candidates, &lists, &(Resolver){resolve_candidate, search}, error);
}

static Status choose(ReplaySearch *search, Standing *standings, Recommendation *found, Error *error) {
    for (;; found->rejected++) {
        int best = 0;
        for (int i = 1; i < search->candidates.count; i++)
            if (standings[i].cost < standings[best].cost) best = i;
        run_list_free(&found->confirmation);
        if (!(standings[best].cost < found->dense_cost)) return STATUS_OK;
        TRY(try_setting(search, best, standings[best].budget, search->unseen, &found->confirmation, &found->sparse_cost,
                        error));
        if (isfinite(found->sparse_cost)) return STATUS_OK;
        TRY(find_budget(search, best, standings[best].budget + 1, &standings[best], error));
    }
}

static bool fails_layer(const ReplaySearch *search, const Recommendation *found, int layer) {
    const RecommendRequest *request = search->request;
    for (int i = 0; i < found->confirmation.count * request->requirement_count; i++) {
        const Filter *requirement = &request->requirements[i % request->requirement_count];
        // Dense attention is no remedy for reading too much.
        const double dense = result_number(search->dense.items[i / request->requirement_count], requirement->name);
        if (!filter_accepts(requirement, dense)) continue;
        char name[2 * NAME_SIZE];
        snprintf(name, sizeof name, "%s_by_layer", requirement->name);
        const Series *series = result_series(found->confirmation.items[i / request->requirement_count], name);
        for (int point = 0; series && point < series->count; point++)
            if (series->x[point] == layer && !filter_accepts(requirement, series->y[point])) return true;
    }
    return false;
}

// Runs exactly what is advised, for its price and so that a report can show it.
static Status run_advice(ReplaySearch *search, Recommendation *found, Error *error) {
    Settings dense = {0};
    TRY(settings_set(&dense, "method", "dense", error));
    for (int source = 0; source < found->confirmation.count; source++) {
        SCOPED_RESULT(result);
        const Settings *confirmed = &found->confirmation.items[source]->params;
        Settings advice = *confirmed;
        settings_remove(&advice, "by-layer");
        for (int layer = 0; layer < MOST_LAYERS; layer++) {
            Settings own;
            TRY(by_layer_own(confirmed, layer, &own, error));
            TRY(by_layer_add(&advice, layer, keeps_dense(found, layer) ? &dense : &own, error));
        }
        TRY(recommend_run(search->workbench, search->request, &advice, NULL, true, &result, error));
        found->advice = result.params;
        found->cost += price(search, source, &result) / found->confirmation.count;
    }
    return STATUS_OK;
}

Status recommend(Workbench *workbench, const RecommendRequest *request, Recommendation *found, Error *error) {
    SCOPED(search_free) ReplaySearch search = {.workbench = workbench, .request = request};
    TRY(recommend_read_budgets(request, &search.arena, &search.budgets, error));
    TRY(list_candidates(&search, error));
    for (Setting each = {0}; settings_next(&request->lists, &each);)
        if (!settings_get(&search.candidates.applied, each.name))
            return FAIL(error, STATUS_BAD_INPUT, "--%s applies to none of the methods that are searched", each.name);
    search.searched = ARENA_NEW(&search.arena, Settings, request->sources.names.count);
    search.unseen = ARENA_NEW(&search.arena, Settings, request->sources.names.count);
    Standing *standings = ARENA_NEW(&search.arena, Standing, search.candidates.count);
    TRY(arena_check(&search.arena, error));
    for (int source = 0; source < request->sources.names.count; source++)
        TRY(split_source(&search, source, &found->dense_cost, error));
    for (int i = 0; i < search.candidates.count; i++) {
        SCOPED_RUN_LIST(runs);
        TRY(find_budget(&search, i, 0, &standings[i], error));
        if (isinf(standings[i].cost)) continue;
        TRY(try_setting(&search, i, standings[i].budget, search.searched, &runs, &standings[i].cost, error));
        if (runs.count) TRY(run_list_add(&found->frontier, runs.items[0], error));
    }
    TRY(choose(&search, standings, found, error));
    found->failing_layers = ARENA_NEW(&found->arena, int, MOST_LAYERS);
    TRY(arena_check(&found->arena, error));
    for (int layer = 0; layer < MOST_LAYERS; layer++)
        if (fails_layer(&search, found, layer)) found->failing_layers[found->failing_count++] = layer;
    return run_advice(&search, found, error);
}

void recommendation_spell_layers(const Recommendation *found, char text[PARAM_TEXT_SIZE]) {
    *text = '\0';
    for (int i = 0, used = 0; i < found->failing_count && used < PARAM_TEXT_SIZE; i++)
        used += snprintf(text + used, PARAM_TEXT_SIZE - used, "%s%d", i ? ", " : "", found->failing_layers[i]);
}

void recommendation_free(Recommendation *found) {
    arena_free(&found->arena);
    run_list_free(&found->frontier);
    run_list_free(&found->confirmation);
}
