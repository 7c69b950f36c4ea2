#include "experiments/model/recommend.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/replay/catalog.h"
#include "engine/workloads/model_source.h"
#include "experiments/model/ladder.h"

#define QUALITY_METRICS "kl|kl_p99|top1|perplexity|accuracy"
#define READ_METRICS "keys_read|bytes_read"
#define SPEED_METRICS "tokens_per_second|token_us|speedup"

enum { MOST_SEARCH_PROMPTS = 8, MOST_CAPTURES = 2 };

static const double LEAST_SAVING = 0.05; // for which budgets by layer are worth their trouble

typedef struct {
    Workbench *workbench;
    const RecommendRequest *request;
    ModelRecommendation *found;
    Sweep prompts;        // each with dense attention
    int stride;           // every so many-th of them serves the search
    Settings timed_shape; // what was given for throughput alone
    Settings labels;
    Ladder ladder;
} ModelSearch;

static void search_free(ModelSearch *search) {
    sweep_free(&search->prompts);
    ladder_free(&search->ladder);
}

__attribute__((format(printf, 2, 3))) static void tell(const ModelSearch *search, const char *format, ...) {
    char text[256];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (search->request->tell) search->request->tell(search->request->progress->context, text);
}

static Status check_requirements(const RecommendRequest *request, Error *error) {
    bool has_quality = false;
    for (int i = 0; i < request->requirement_count; i++) {
        const char *name = request->requirements[i].name;
        has_quality |= param_word_index(QUALITY_METRICS, name) >= 0;
        if (param_word_index(QUALITY_METRICS "|" READ_METRICS "|" SPEED_METRICS, name) < 0)
            return FAIL(error, STATUS_BAD_INPUT, "a model is not judged by %s; --require takes %s", name,
                        QUALITY_METRICS "|" READ_METRICS "|" SPEED_METRICS);
    }
    if (has_quality) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "--require must bound the model's quality too, as in 'kl<=0.02'");
}

static Status list_prompts(ModelSearch *search, Error *error) {
    Settings lists = catalog_without_method(&search->request->lists);
    for (Setting each = {0}; settings_next(&search->request->lists, &each);) {
        if (param_word_index("batch|weights", each.name) < 0) continue;
        TRY(settings_set(&search->timed_shape, each.name, each.value, error));
        settings_remove(&lists, each.name);
    }
    TRY(model_continue_by_default(&lists, error));
    const char *task = settings_get(&lists, "task");
    if ((!task && !settings_get(&lists, "prompts")) || (task && strcasestr(task, "throughput")))
        return FAIL(error, STATUS_BAD_INPUT, "a model is judged on your own data: give --text FILE or --prompts FILE");
    TRY(settings_set(&lists, "method", "dense", error));
    TRY(sweep_add(&search->prompts, search->workbench, search->request->sources.names.items[0], &lists, error));
    search->stride = CEIL_DIV(search->prompts.count, MOST_SEARCH_PROMPTS);
    for (int place = 0; place < search->prompts.count; place++) {
        Settings prompt;
        sweep_point(&search->prompts, place, &prompt);
        if (settings_is(&prompt, "task", "continue")) continue;
        search->stride = MAX(search->stride, 2);
        if (search->prompts.count == 1)
            return FAIL(error, STATUS_BAD_INPUT, "one prompt leaves none to confirm on; give more, or --samples 2");
    }
    return STATUS_OK;
}

static Status resolve_candidate(void *context, const Settings *given, Settings *candidate, Error *error) {
    (void)context;
    TRY(catalog_resolve(given, KIND_ATTENTION, candidate, error));
    if (!settings_get(candidate, "budget"))
        return FAIL(error, STATUS_BAD_INPUT, "%s has no budget to search", settings_get(candidate, "method"));
    settings_remove(candidate, "source");
    return STATUS_OK;
}

static Status list_candidates(ModelSearch *search, Error *error) {
    Ladder *ladder = &search->ladder;
    Settings prompt;
    Settings lists = {0};
    ladder->request = search->request;
    sweep_point(&search->prompts, 0, &prompt);
    TRY(recommend_read_budgets(search->request, &ladder->arena, &ladder->budgets, error));
    TRY(recommend_usual_candidates(search->request, "refined", &lists, error));
    TRY(settings_merge(&lists, &search->request->lists, error));
    for (const Param *row = MODEL_PARAMS; row->name; row++) settings_remove(&lists, row->name);
    TRY(settings_set(&lists, "budget", ladder->budgets.values[0], error));
    TRY(settings_set(&lists, "source", settings_get(&prompt, "source"), error));
    TRY(settings_set(&lists, "backend", settings_get(&prompt, "backend"), error));
    TRY(sweep_combine(&ladder->candidates, &lists, &(Resolver){resolve_candidate, NULL}, error));
    for (Setting each = {0}; settings_next(&search->request->lists, &each);)
        if (!catalog_applied(&ladder->candidates.applied, each.name) &&
            !settings_get(&search->prompts.applied, each.name) && !settings_get(&search->timed_shape, each.name))
            return FAIL(error, STATUS_BAD_INPUT, "--%s applies to none of these prompts and methods", each.name);
    return STATUS_OK;
}

// Sets `takes_part` to whether the prompt at this place serves the search, or else the confirmation.
static Status find_prompt(const ModelSearch *search, int place, bool confirms, Settings *prompt, bool *takes_part,
                          Error *error) {
    sweep_point(&search->prompts, place, prompt);
    const bool is_text = settings_is(prompt, "task", "continue");
    const bool searches = place % search->stride == 0;
    *takes_part = confirms ? is_text || !searches : searches;
    if (confirms || !is_text) return STATUS_OK;
    const int64_t skipped = (int64_t)settings_int(prompt, "skip-tokens", 0) + settings_int(prompt, "new-tokens", 0);
    return settings_set_integer(prompt, "skip-tokens", skipped, error);
}

static Status narrow(ModelSearch *search, Error *error) {
    Ladder *ladder = &search->ladder;
    const int searched = CEIL_DIV(search->prompts.count, search->stride);
    const int captures = MIN(searched, MOST_CAPTURES);
    search->found->replayed = ladder->candidates.count * ladder->budgets.count;
    for (int i = 0; i < captures; i++) {
        Settings prompt;
        tell(search, "Replaying %d settings on a capture, %d of %d", search->found->replayed, i + 1, captures);
        TRY(find_prompt(search, i * searched / captures * search->stride, false, &prompt, &(bool){0}, error));
        TRY(ladder_add_prompt(ladder, search->workbench, &prompt, error));
    }
    return ladder_finish(ladder, error);
}

// Adds the setting's runs on the search's prompts, or on those that confirm.
static Status run_setting(ModelSearch *search, const Settings *setting, bool confirms, RunList *runs, Error *error) {
    for (int place = 0; place < search->prompts.count; place++) {
        SCOPED_RESULT(result);
        Settings settings;
        bool takes_part = false;
        TRY(find_prompt(search, place, confirms, &settings, &takes_part, error));
        if (!takes_part) continue;
        TRY(settings_merge(&settings, setting, error));
        TRY(recommend_run(search->workbench, search->request, &settings, &search->labels, confirms, &result, error));
        TRY(run_list_add(runs, &result, error));
    }
    return STATUS_OK;
}

// Whether the means over the runs from `first` on meet the conditions on the metrics in `names`.
static Status check_means(const ModelSearch *search, const RunList *runs, int first, const char *names, bool *meets,
                          Error *error) {
    const RecommendRequest *request = search->request;
    *meets = true;
    for (const Filter *each = request->requirements; each < request->requirements + request->requirement_count;
         each++) {
        if (param_word_index(names, each->name) < 0) continue;
        double sum = 0;
        int count = 0;
        for (int i = first; i < runs->count; i++) {
            const double value = result_number(runs->items[i], each->name);
            sum += isnan(value) ? 0 : value;
            count += !isnan(value);
        }
        if (!count) return FAIL(error, STATUS_BAD_INPUT, "these prompts have no answers, and so no %s", each->name);
        *meets &= filter_accepts(each, sum / count);
    }
    return STATUS_OK;
}

static void tell_of_setting(const ModelSearch *search, const char *doing, const Settings *setting) {
    const char *bits = settings_get(setting, "bits");
    tell(search, "%s %s%s%s, budget %s%s", doing, settings_get(setting, "method"), bits ? ", bits " : "",
         bits ? bits : "", settings_get(setting, "budget"),
         settings_get(setting, "by-layer") ? ", varied by layer" : "");
}

static Status try_in_search(ModelSearch *search, const Settings *setting, bool *meets, Error *error) {
    RunList *runs = &search->found->searched;
    const int first = runs->count;
    tell_of_setting(search, "Trying", setting);
    TRY(run_setting(search, setting, false, runs, error));
    return check_means(search, runs, first, QUALITY_METRICS, meets, error);
}

// Sets `lowest` to the cheapest rung that meets the requirement in the search, or to the number of rungs.
static Status bisect(ModelSearch *search, int *lowest, Error *error) {
    *lowest = search->ladder.count;
    for (int failing = -1; *lowest - failing > 1;) {
        const int middle = (failing + *lowest) / 2;
        Settings setting;
        bool meets = false;
        TRY(ladder_setting(&search->ladder, search->ladder.rungs[middle], &setting, error));
        TRY(try_in_search(search, &setting, &meets, error));
        *(meets ? lowest : &failing) = middle;
    }
    return STATUS_OK;
}

// Leaves the confirmation empty if the setting fails it.
static Status confirm(ModelSearch *search, const Settings *setting, Error *error) {
    RunList *runs = &search->found->confirmation;
    bool meets = false;
    tell_of_setting(search, "Confirming", setting);
    TRY(run_setting(search, setting, true, runs, error));
    TRY(check_means(search, runs, 0, QUALITY_METRICS "|" READ_METRICS, &meets, error));
    if (!meets) run_list_free(runs);
    search->found->rejected += !meets;
    return STATUS_OK;
}

// It keeps to the layers' own settings if the user gave any.
static Status try_budgets_by_layer(ModelSearch *search, const Rung *rung, Error *error) {
    Settings setting;
    double saving = 0;
    bool meets = false;
    TRY(ladder_setting(&search->ladder, rung, &setting, error));
    if (settings_get(&setting, "by-layer") || strcmp(search->request->cost, "bytes_read") != 0) return STATUS_OK;
    TRY(ladder_allot(&search->ladder, rung, &setting, &saving, error));
    tell(search, "Budgets by layer would save %.0f%% of the bytes", 100 * fmax(saving, 0));
    if (saving >= LEAST_SAVING) TRY(try_in_search(search, &setting, &meets, error));
    return meets ? confirm(search, &setting, error) : STATUS_OK;
}

static Status choose(ModelSearch *search, Error *error) {
    const Ladder *ladder = &search->ladder;
    int place = 0;
    TRY(bisect(search, &place, error));
    tell(search, "Running dense attention on the tokens that were kept back");
    TRY(run_setting(search, &(Settings){0}, true, &search->found->dense, error));
    if (place < ladder->count) TRY(try_budgets_by_layer(search, ladder->rungs[place], error));
    for (; place < ladder->count && !search->found->confirmation.count; place++) {
        Settings setting;
        TRY(ladder_setting(ladder, ladder->rungs[place], &setting, error));
        TRY(confirm(search, &setting, error));
    }
    return STATUS_OK;
}

// At the prompts' mean length. The choice stands without a time if the model cannot be timed.
static Status price(ModelSearch *search, Error *error) {
    ModelRecommendation *found = search->found;
    const RunList *runs = &found->confirmation;
    double keys = 0;
    for (int i = 0; i < runs->count; i++) keys += settings_number(&runs->items[i]->facts, "keys", 0) / runs->count;
    Settings settings;
    TRY(model_timing_settings(&runs->items[0]->params, (int)lround(keys), &settings, error));
    TRY(settings_merge(&settings, &search->timed_shape, error));
    if (settings_is(&settings, "weights", "random")) settings_remove(&settings, "text");
    tell(search, "Timing the whole model");
    const Status status = recommend_run(search->workbench, search->request, &settings, &search->labels, true,
                                        &found->speed, &found->why_untimed);
    if (status == STATUS_CANCELLED) return FAIL(error, status, "cancelled");
    if (status != STATUS_OK) result_free(&found->speed);
    return STATUS_OK;
}

Status recommend_model(Workbench *workbench, const RecommendRequest *request, ModelRecommendation *found,
                       Error *error) {
    SCOPED(search_free) ModelSearch search = {.workbench = workbench, .request = request, .found = found};
    TRY(check_requirements(request, error));
    TRY(list_prompts(&search, error));
    TRY(list_candidates(&search, error));
    Settings identity = request->lists;
    TRY(settings_set(&identity, "require", request->required, error));
    found->id = point_id(&identity, sweep_id(&search.prompts).text);
    *found->id.text = 's';
    TRY(settings_set(&search.labels, "sweep", found->id.text, error));
    TRY(narrow(&search, error));
    TRY(choose(&search, error));
    return found->confirmation.count ? price(&search, error) : STATUS_OK;
}

Status model_recommendation_runs(const ModelRecommendation *found, RunList *runs, Error *error) {
    const RunList *lists[] = {&found->searched, &found->dense, &found->confirmation};
    for (int list = 0; list < COUNT_OF(lists); list++)
        for (int i = 0; i < lists[list]->count; i++) TRY(run_list_add(runs, lists[list]->items[i], error));
    return found->speed.id ? run_list_add(runs, &found->speed, error) : STATUS_OK;
}

void model_recommendation_free(ModelRecommendation *found) {
    run_list_free(&found->searched);
    run_list_free(&found->dense);
    run_list_free(&found->confirmation);
    result_free(&found->speed);
}
