// Plans the runs, hands those that are not yet stored to Python, and stores each answer as it arrives.
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "app/cli/json.h"
#include "app/cli/progress_bar.h"
#include "app/cli/python.h"
#include "app/cli/sweep.h"
#include "engine/methods/method.h"
#include "experiments/point.h"

#define PROMPT_PARAMS "keys|depth|task|seed"
static const char *const MODEL_FLAGS[] = {"text", "device", "dtype", NULL};

typedef struct {
    const Arguments *arguments;
    Workbench workbench;
    Sweep plan;
    char salt[1024]; // what sets these runs apart besides their parameters
} Evaluation;

static void evaluation_free(Evaluation *evaluation) {
    sweep_free(&evaluation->plan);
    workbench_close(&evaluation->workbench);
}

// A run has the model as its source, the prompt's four parameters, and the method's.
static Status resolve(void *context, const Settings *given, Settings *resolved, Error *error) {
    Evaluation *evaluation = context;
    Settings all;
    Backend *backend = NULL;
    TRY(catalog_resolve(given, KIND_ATTENTION, &all, error));
    TRY(engine_backend(evaluation->workbench.engine, settings_get(&all, "backend"), &backend, error));
    *resolved = (Settings){0};
    TRY(settings_set(resolved, "source", evaluation->arguments->operands[0], error));
    const ParamList rows = catalog_for(&all, KIND_ATTENTION);
    for (Setting each = {0}; settings_next(&all, &each);) {
        const Stage stage = catalog_find(&rows, each.name)->stage;
        if ((stage != STAGE_WORKLOAD && stage != STAGE_MEASURE) || param_word_index(PROMPT_PARAMS, each.name) >= 0)
            TRY(settings_set(resolved, each.name, each.value, error));
    }
    TRY(workbench_make_paths_absolute(resolved, error));
    return settings_set(resolved, "backend", backend->name, error);
}

static Status plan(Evaluation *evaluation, Error *error) {
    const Arguments *arguments = evaluation->arguments;
    Settings lists = {0};
    TRY(settings_set(&lists, "source", "gen:needle", error)); // whose rows describe a prompt
    TRY(settings_set(&lists, "keys", "1K..4K:x2", error));
    TRY(settings_set(&lists, "depth", "0%..100%:25%", error));
    TRY(settings_merge(&lists, &arguments->params, error));
    char methods[PARAM_TEXT_SIZE];
    snprintf(methods, sizeof methods, "dense,%s",
             settings_get(&lists, "method") ? settings_get(&lists, "method") : "binarypc");
    TRY(settings_set(&lists, "method", methods, error));
    TRY(sweep_combine(&evaluation->plan, &lists, &(Resolver){resolve, evaluation}, error));
    for (int place = 0; place < evaluation->plan.count; place++) {
        Settings point;
        sweep_point(&evaluation->plan, place, &point);
        if (settings_is(&point, "source", "gen:needle"))
            return resolve(evaluation, &point, &lists, error); // for its cause
        if (param_word_index("single|multikey|multivalue", settings_get(&point, "task")) < 0)
            return FAIL(error, STATUS_BAD_INPUT, "a model's --task is single, multikey or multivalue");
    }
    const char *text = settings_get(&arguments->flags, "text"), *dtype = settings_get(&arguments->flags, "dtype");
    const char *device = settings_get(&arguments->flags, "device");
    snprintf(evaluation->salt, sizeof evaluation->salt, "answers %" PRIx64 " %s %s",
             text ? point_hash_files(1, text) : 0, dtype ? dtype : "", device ? device : "");
    return sweep_check_applied(arguments, &evaluation->plan, error);
}

static PointId identify(const Evaluation *evaluation, const Settings *point) {
    char salt[sizeof evaluation->salt + 16];
    snprintf(salt, sizeof salt, "%s %s", evaluation->salt, settings_get(point, "backend"));
    return point_id(point, salt);
}

// Runs of one prompt are neighbours in the plan, and join one job so that they share its prefill.
static void add_trial(json_t *jobs, const Settings *point, int place) {
    json_t *job =
        json_pack("{s:i, s:s, s:s, s:i}", "keys", settings_int(point, "keys", 0), "depth", settings_get(point, "depth"),
                  "task", settings_get(point, "task"), "seed", settings_int(point, "seed", 0));
    json_t *last = json_array_get(jobs, json_array_size(jobs) - 1), *params = json_object();
    if (!json_equal(json_object_get(last, "prompt"), job)) {
        last = json_pack("{s:O, s:[]}", "prompt", job, "trials");
        json_array_append_new(jobs, last);
    }
    json_decref(job);
    for (Setting each = {0}; settings_next(point, &each);)
        if (param_word_index("source|" PROMPT_PARAMS, each.name) < 0)
            json_object_set_new(params, each.name, json_of_text(each.value));
    json_array_append_new(json_object_get(last, "trials"), json_pack("{s:i, s:o}", "place", place, "params", params));
}

static Status store_answer(Evaluation *evaluation, const char *line, Error *error) {
    json_auto_t *answer = json_loads(line, 0, NULL);
    int place = 0;
    double accuracy = 0;
    json_t *facts = NULL, *value = NULL;
    if (json_unpack(answer, "{s:i, s:F, s:o}", "place", &place, "accuracy", &accuracy, "facts", &facts) != 0 ||
        place < 0 || place >= evaluation->plan.count)
        return FAIL(error, STATUS_FAILED, "Python sent what is not an answer: %s", line);
    SCOPED_RESULT(result);
    sweep_point(&evaluation->plan, place, &result.params);
    Settings setting = result.params; // the cells of one setting are a grid, however many commands made them
    settings_remove(&setting, "keys");
    settings_remove(&setting, "depth");
    settings_remove(&setting, "seed");
    const PointId point = identify(evaluation, &result.params), grid = identify(evaluation, &setting);
    const Setting known[] = {{"kind", "attention"},       {"backend", settings_get(&setting, "backend")},
                             {"build", KEYSIEVE_VERSION}, {"data", "recorded"},
                             {"origin", "evaluate"},      {"point", point.text},
                             {"grid", grid.text},         {0}};
    for (const Setting *each = known; each->name; each++)
        TRY(settings_set(&result.facts, each->name, each->value, error));
    const Method *method = method_find(settings_get(&setting, "method"));
    TRY(settings_set_integer(&result.facts, "revision", method->revision, error));
    const char *name;
    json_object_foreach(facts, name, value) TRY(settings_set(&result.facts, name, json_string_value(value), error));
    values_set(&result.metrics, "accuracy", accuracy);
    return store_save(evaluation->workbench.store, &result, error);
}

static Status start_model(const Arguments *arguments, const json_t *jobs, Child *child, Error *error) {
    SCOPED_WORDS(words);
    TRY(python_begin("evaluate", &words, error));
    for (const char *const *flag = MODEL_FLAGS; *flag; flag++)
        if (arguments_have(arguments, *flag))
            words_add(&words, "--%s=%s", *flag, settings_get(&arguments->flags, *flag));
    words_add(&words, "--");
    words_add(&words, "%s", arguments->operands[0]);
    FILE *input = tmpfile();
    const bool is_written = input && json_dumpf(jobs, input, 0) == 0 && fseek(input, 0, SEEK_SET) == 0;
    const Status status = is_written ? child_start(child, &words, input, error)
                                     : FAIL(error, STATUS_FAILED, "cannot write a temporary file: %s", strerror(errno));
    if (is_written && status != STATUS_OK) python_explain(error);
    if (input) fclose(input);
    return status;
}

static Status answer_missing(Evaluation *evaluation, Error *error) {
    json_auto_t *jobs = json_array();
    SCOPED_PROGRESS_BAR(bar, evaluation->plan.count);
    SCOPED_RESULT(stored);
    for (int place = 0; place < evaluation->plan.count; place++) {
        Settings point;
        sweep_point(&evaluation->plan, place, &point);
        TRY(point_find(evaluation->workbench.store, "point", identify(evaluation, &point), &stored, error));
        if (stored.id)
            progress_bar_advance(&bar, true);
        else
            add_trial(jobs, &point, place);
    }
    fprintf(stderr, "%d answers, of which %d are stored already\n", bar.total, bar.done);
    if (bar.done == bar.total) return STATUS_OK;
    SCOPED_CHILD(child);
    TRY(start_model(evaluation->arguments, jobs, &child, error));
    for (char line[1 << 16]; fgets(line, sizeof line, child.output);) {
        TRY(store_answer(evaluation, line, error));
        progress_bar_advance(&bar, false);
        TRY(progress_report(&bar.progress, STAGE_STEP, 0, error));
    }
    const int status = child_finish(&child);
    if (status == 0) return STATUS_OK;
    return FAIL(error, status == STATUS_BAD_INPUT ? STATUS_BAD_INPUT : STATUS_FAILED,
                "the model stopped with %d of %d answers stored; the same command resumes", bar.done, bar.total);
}

// A heatmap for each setting, in the order in which they first appear.
static Status print_grids(Runs runs, Error *error) {
    SCOPED_ARENA(arena);
    const Result **cells = ARENA_NEW(&arena, const Result *, runs.count);
    bool *is_drawn = ARENA_NEW(&arena, bool, runs.count);
    TRY(arena_check(&arena, error));
    for (int first = 0; first < runs.count; first++) {
        if (is_drawn[first]) continue;
        const char *grid = settings_get(&runs.items[first]->facts, "grid");
        int count = 0;
        double sum = 0;
        for (int i = first; i < runs.count; i++) {
            if (!settings_is(&runs.items[i]->facts, "grid", grid)) continue;
            is_drawn[i] = true;
            cells[count++] = runs.items[i];
            sum += values_get(&runs.items[i]->metrics, "accuracy");
        }
        TRY(print_figure("niah", (Runs){count, cells}, error));
        printf("Accuracy %.3f over %d prompts; grid=%s\n", sum / count, count, grid);
    }
    return STATUS_OK;
}

static Status evaluate(const Arguments *arguments, Error *error) {
    SCOPED(evaluation_free) Evaluation evaluation = {.arguments = arguments};
    TRY(arguments_open_workbench(arguments, &evaluation.workbench, error));
    TRY(plan(&evaluation, error));
    TRY(answer_missing(&evaluation, error));
    SCOPED_RUN_LIST(runs);
    SCOPED_RESULT(stored);
    for (int place = 0; place < evaluation.plan.count; place++) {
        Settings point;
        sweep_point(&evaluation.plan, place, &point);
        TRY(point_find(evaluation.workbench.store, "point", identify(&evaluation, &point), &stored, error));
        if (stored.id) TRY(run_list_add(&runs, &stored, error));
    }
    return arguments_have(arguments, "json") ? print_runs(arguments, RUNS_OF(runs), error)
                                             : print_grids(RUNS_OF(runs), error);
}

static const Flag FLAGS[] = {{"text", "FILE", "hide the needles in this text, instead of in generated sentences"},
                             {"device", "DEVICE", "where PyTorch runs the model (cuda if there is one)"},
                             {"dtype", "WORD", "fp32|fp16|bf16 (fp32 on the CPU, else the model's own)"},
                             FLAG_DB,
                             FLAG_JSON,
                             {0}};

const Command EVALUATE_COMMAND = {"evaluate",
                                  "MODEL",
                                  "Scores a model's answers to needle prompts under lists of methods, beside dense",
                                  1,
                                  1,
                                  FLAGS,
                                  .takes_params = true,
                                  .run = evaluate};
