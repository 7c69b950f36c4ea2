// Changes to Explore's settings. Each is checked as a whole before it takes effect, and can be undone.
#include <string.h>

#include "app/tui/explore.h"
#include "engine/replay/plan_file.h"
#include "engine/workloads/model_source.h"
#include "experiments/grid.h"
#include "experiments/scripts.h"
#include "views/command_line.h"
#include "views/text.h"

static const char MODEL_TASK_STEPS[] = "continue|single|multikey|multivalue|niah_multiquery|vt|cwe|fwe";

// What opening a source tells, without reading its tensors.
typedef struct {
    Kind kind;
    int top_k;
    char layers[LAYERS_SIZE];
} Outline;

static Status examine(const Settings *given, Outline *outline, Error *error) {
    *outline = (Outline){.kind = KIND_ATTENTION, .layers = "all"};
    if (model_source_name(settings_get(given, "source"))) return STATUS_OK; // Its first run checks it.
    Workload *workload = NULL;
    TRY(workload_open(given, &workload, error));
    const WorkloadInfo *info = workload_info(workload);
    *outline = (Outline){info->kind, info->top_k, "all"};
    for (int i = 0; i < info->layer_count && strlen(outline->layers) + 12 < LAYERS_SIZE; i++)
        text_append(outline->layers, LAYERS_SIZE, "|%d", info->layer_numbers[i]);
    workload_close(workload);
    return STATUS_OK;
}

// Of `evaluate`'s many prompts Explore takes one, and the form steps through the others.
static Status choose_prompt(Settings *given, Error *error) {
    if (!model_source_name(settings_get(given, "source"))) return STATUS_OK;
    settings_remove(given, "samples");
    return model_continue_by_default(given, error);
}

static Status install(Explore *explore, Choice *choice, Error *error) {
    Outline outline;
    const Settings earlier_prompt = catalog_without_method(&explore->settings);
    TRY(plan_file_expand(&choice->given, error));
    TRY(choose_prompt(&choice->given, error));
    TRY(explore_spread_files(explore, &choice->given, error));
    TRY(workbench_make_paths_absolute(&choice->given, error));
    TRY(examine(&choice->given, &outline, error));
    Settings asked = choice->given;
    if (outline.top_k && !settings_get(&asked, "top-k"))
        TRY(settings_set_integer(&asked, "top-k", outline.top_k, error));
    TRY(catalog_resolve(&asked, outline.kind, &explore->settings, error));
    const Settings prompt = catalog_without_method(&explore->settings);
    if (!settings_equal(&prompt, &earlier_prompt)) explore->prompt_keys = 0;
    if (!model_source_name(settings_get(&prompt, "source")) !=
        !model_source_name(settings_get(&earlier_prompt, "source"))) {
        *explore->plotted = '\0';
        *explore->series = '\0';
    }
    memcpy(explore->layers, outline.layers, LAYERS_SIZE);
    choice->kind = outline.kind;
    explore->choice = *choice;
    explore->others[choice->kind] = choice->given;
    return STATUS_OK;
}

Status explore_adopt(Explore *explore, const Settings *given, Error *error) {
    const Choice before = explore->choice;
    TRY(install(explore, &(Choice){*given}, error));
    if (settings_equal(&before.given, &explore->choice.given)) return STATUS_OK;
    if (explore->undo_count == MOST_UNDOS)
        memmove(explore->undos, explore->undos + 1, (size_t)--explore->undo_count * sizeof(Choice));
    explore->undos[explore->undo_count++] = before;
    return STATUS_OK;
}

// Only what is not a default counts as chosen, and an untimed cell is timed once it is the run on show.
Status explore_repeat(Explore *explore, const Settings *stored, Error *error) {
    Settings given = settings_without_defaults(stored);
    if (settings_is(stored, "timing", "off")) settings_remove(&given, "timing");
    return explore_adopt(explore, &given, error);
}

Status explore_undo(Explore *explore, Error *error) {
    if (!explore->undo_count) return FAIL(error, STATUS_BAD_INPUT, "there is nothing to undo");
    return install(explore, &explore->undos[--explore->undo_count], error);
}

// Gives the settings the first built-in source of a kind.
static Status choose_builtin(Settings *given, Kind kind, Error *error) {
    for (int i = 0; workload_builtin(i); i++) {
        Settings trial = {0};
        Outline outline;
        TRY(settings_set(&trial, "source", workload_builtin(i), error));
        TRY(examine(&trial, &outline, error));
        if (outline.kind == kind) return settings_merge(given, &trial, error);
    }
    return FAIL(error, STATUS_FAILED, "this build has no workload of that kind");
}

// The last choice of a kind, or a first one. How to measure carries over from the present choice.
static Status recall_kind(const Explore *explore, Kind kind, Settings *given, Error *error) {
    const ParamList all = catalog_all();
    *given = explore->others[kind];
    for (Setting each = {0}; settings_next(&explore->choice.given, &each);)
        if (catalog_find(&all, each.name)->stage == STAGE_MEASURE)
            TRY(settings_set(given, each.name, each.value, error));
    return settings_get(given, "source") ? STATUS_OK : choose_builtin(given, kind, error);
}

Status explore_switch_kind(Explore *explore, Error *error) {
    Settings given;
    TRY(recall_kind(explore, explore->choice.kind == KIND_ATTENTION ? KIND_INDEXER : KIND_ATTENTION, &given, error));
    return explore_adopt(explore, &given, error);
}

// Changing the source drops the old source's parameters. The method's parameters stay if the new source is of the same
// kind.
static Status change_source(Explore *explore, const char *source, Error *error) {
    const ParamList all = catalog_all();
    Settings given = {0}, last;
    Outline outline;
    TRY(settings_set(&given, "source", source, error));
    TRY(explore_spread_files(explore, &given, error));
    TRY(examine(&given, &outline, error));
    TRY(recall_kind(explore, outline.kind, &last, error));
    for (Setting each = {0}; settings_next(&last, &each);)
        if (catalog_find(&all, each.name)->stage != STAGE_WORKLOAD)
            TRY(settings_set(&given, each.name, each.value, error));
    return explore_adopt(explore, &given, error);
}

Status explore_set(Explore *explore, const char *name, const char *value, Error *error) {
    if (strcmp(name, "source") == 0) return change_source(explore, *value ? value : workload_builtin(0), error);
    Settings given = explore->choice.given;
    Kind kind = explore->choice.kind;
    Param row;
    if (!explore_row(explore, name, &row))
        return FAIL(error, STATUS_BAD_INPUT, "this workload and method have no parameter '%s'", name);
    if (strcmp(name, "method") == 0 && catalog_method_kind(value, &kind) && kind != explore->choice.kind)
        TRY(recall_kind(explore, kind, &given, error));
    // The run checks the members of a list.
    if (strcmp(name, "layer") == 0 && *value && !strpbrk(value, ",.") && param_typed_index(explore->layers, value) < 0)
        return FAIL(error, STATUS_BAD_INPUT, "--layer takes %s here, not '%s'", explore->layers, value);
    if (*value && strcmp(name, "script") == 0) TRY(scripts_allow(value, error));
    if (*value && strcmp(name, "plan") == 0) given = catalog_without_method(&given);
    if (*value)
        TRY(settings_set(&given, name, value, error));
    else
        settings_remove(&given, name);
    return explore_adopt(explore, &given, error);
}

bool explore_row(const Explore *explore, const char *name, Param *row) {
    const ParamList rows = catalog_for(&explore->settings, explore->choice.kind);
    const Param *found = catalog_find(&rows, name);
    if (!found) return false;
    *row = *found;
    if (strcmp(name, "layer") == 0) row->steps = explore->layers;
    if (explore_has_model(explore) && strcmp(name, "task") == 0) row->steps = MODEL_TASK_STEPS;
    return true;
}

const char *explore_value(const Explore *explore, const char *name) {
    const char *value = settings_get(&explore->settings, name);
    if (value || !explore_has_model(explore) || !explore->prompt_keys) return value;
    for (const Param *row = MODEL_PARAMS; row->name; row++)
        if (strcmp(row->name, name) == 0) return settings_get(&explore->shown.params, name);
    return NULL;
}

bool explore_has_model(const Explore *explore) {
    return model_source_name(settings_get(&explore->settings, "source")) != NULL;
}

Status explore_open(Explore *explore, const Settings *given, Error *error) {
    Choice choice = {*given};
    const char *method = settings_get(given, "method");
    if (method) catalog_method_kind(method, &choice.kind);
    if (!settings_get(given, "source")) TRY(choose_builtin(&choice.given, choice.kind, error));
    TRY(install(explore, &choice, error));
    grid_draw_id(explore->salt);
    snprintf(explore->selected, NAME_SIZE, "budget");
    explore->pane_set = (PaneSet){.count = MOST_PANES, .focus = SIDE};
    if (explore_has_model(explore)) explore->pane_set.front = PANE_SERIES; // The replies arrive first.
    return STATUS_OK;
}

void explore_close(Explore *explore) {
    result_free(&explore->shown);
    result_free(&explore->baseline);
    pane_set_free(&explore->pane_set);
    arena_free(&explore->files.arena);
}
