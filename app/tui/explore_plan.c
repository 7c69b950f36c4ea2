// Works out from Explore's settings which tasks its numbers and charts need.
#include <inttypes.h>
#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "views/text.h"

enum { MOST_POINTS = 24, MOST_LENGTHS = 8, MOST_SIDE = 12, SHORTEST = 1 << 10, LONGEST_AT_LEAST = 1 << 14 };

static const char DEPTHS[] = "0%|10%|20%|30%|40%|50%|60%|70%|80%|90%|100%";

static const char MODEL_BUDGETS[] = "0.5%|1%|2%|3%|5%|10%"; // fewer, since each is a run of the model

// One axis of a curve or a map.
typedef struct {
    const char *name;
    char values[1024]; // as in "16|32|64"
} Range;

static bool applies(const Explore *explore, const char *name) {
    return settings_get(&explore->settings, name) != NULL;
}

// A parameter's steps and its present value. Words such as "auto" have no place on an axis of numbers.
static Range range_of(const Explore *explore, const char *name, int most) {
    Range range = {name};
    Param row;
    if (!explore_row(explore, name, &row)) return range;
    const char *steps = row.steps ? row.steps : row.words, *present = explore_value(explore, name);
    if (explore_has_model(explore) && strcmp(name, "budget") == 0) steps = MODEL_BUDGETS;
    const bool numeric = row.type < PARAM_CHOICE;
    char word[PARAM_TEXT_SIZE];
    double number = 0;
    for (int i = 0; i < most && param_word_at(steps, i, word); i++)
        if (!numeric || param_number(word, &number))
            text_append(range.values, sizeof range.values, "%s%s", *range.values ? "|" : "", word);
    if (numeric && present && param_number(present, &number) && param_word_index(range.values, present) < 0)
        text_append(range.values, sizeof range.values, "%s%s", *range.values ? "|" : "", present);
    return range;
}

static Range needle_lengths(const Explore *explore) {
    Range range = {"keys"};
    const int longest = MAX(settings_int(&explore->settings, "keys", 0), LONGEST_AT_LEAST);
    for (int halvings = MOST_LENGTHS - 1; halvings >= 0; halvings--)
        if (longest >> halvings >= SHORTEST)
            text_append(range.values, sizeof range.values, "%s%d", *range.values ? "|" : "", longest >> halvings);
    return range;
}

Status explore_plan_task(TaskPlan *plan, JobRole role, const Task *task, Error *error) {
    if (plan->count == MOST_PLANNED_TASKS)
        return FAIL(error, STATUS_FAILED, "the charts need over %d runs", MOST_PLANNED_TASKS);
    PlannedTask *planned = &plan->tasks[plan->count++];
    *planned = (PlannedTask){.role = role, .task = *task};
    planned->task.inputs = point_hash_inputs(0, &task->settings);
    planned->key = task_key(&planned->task);
    return STATUS_OK;
}

// `base` with one parameter changed, which may bring others in or out.
static Status vary(const Explore *explore, const Settings *base, const char *name, const char *value, Settings *varied,
                   Error *error) {
    Settings given = *base;
    TRY(settings_set(&given, name, value, error));
    return catalog_resolve(&given, explore->choice.kind, varied, error);
}

// The baseline's settings, measured as the present ones are. False if it has none that go with this workload's kind.
static bool baseline_settings(const Explore *explore, Settings *settings) {
    const ParamList rows = catalog_for(&explore->settings, explore->choice.kind);
    Error error;
    *settings = explore->baseline.params;
    for (int i = 0; i < rows.count; i++) {
        const char *name = rows.rows[i]->name, *value = settings_get(&explore->settings, name);
        if (rows.rows[i]->stage == STAGE_MEASURE && value && settings_set(settings, name, value, &error)) return false;
    }
    return explore->baseline.id && catalog_resolve(settings, explore->choice.kind, settings, &error) == STATUS_OK;
}

Status explore_plan_curve(Explore *explore, const Settings *base, Error *error) {
    TaskPlan *plan = &explore->plan;
    const Range range = range_of(explore, plan->swept, MOST_POINTS);
    const Unit unit = metric_or_plain(plan->plotted).unit;
    const bool timed = unit == UNIT_MICROSECONDS || unit == UNIT_RATIO || strcmp(plan->plotted, "spread") == 0 ||
                       !isnan(values_get(&explore->shown.timings, plan->plotted));
    Task task = {.kind = timed ? TASK_RUN : TASK_SCORE, .origin = ORIGIN_DETAIL};
    char value[PARAM_TEXT_SIZE];
    for (int i = 0; param_word_at(range.values, i, value); i++) {
        if (vary(explore, base, range.name, value, &task.settings, error) != STATUS_OK) continue;
        task.inputs = point_hash_inputs(0, &task.settings);
        const uint64_t key = task_key(&task);
        bool is_new = true;
        for (int j = 0; j < plan->count; j++) is_new &= plan->tasks[j].key != key;
        if (is_new && settings_get(&task.settings, range.name)) TRY(explore_plan_task(plan, ROLE_POINT, &task, error));
    }
    return STATUS_OK;
}

// The same cells make the same grid, whichever of them the form is on.
static Status name_grid(const Explore *explore, Task *task, Error *error) {
    Task cells = {.settings = task->settings};
    settings_remove(&cells.settings, "depth");
    TRY(settings_set(&cells.settings, "keys", needle_lengths(explore).values, error));
    cells.inputs = point_hash_inputs(0, &cells.settings);
    memcpy(cells.grid, explore->salt, sizeof cells.grid);
    snprintf(task->grid, sizeof task->grid, "g%012" PRIx64, task_key(&cells) >> 16);
    return STATUS_OK;
}

static Status plan_tiles(Explore *explore, const Settings *base, JobRole role, const Range *x, const Range *y,
                         Error *error) {
    Task task = {.kind = TASK_SCORE, .origin = ORIGIN_DETAIL, .settings = *base};
    if (strcmp(explore->plan.map, NEEDLE_MAP) == 0) TRY(name_grid(explore, &task, error));
    char column[PARAM_TEXT_SIZE], row[PARAM_TEXT_SIZE];
    for (int i = 0; param_word_at(x->values, i, column); i++)
        for (int j = 0; param_word_at(y->values, j, row); j++) {
            TRY(settings_set(&task.settings, x->name, column, error));
            TRY(settings_set(&task.settings, y->name, row, error));
            TRY(explore_plan_task(&explore->plan, role, &task, error));
        }
    return STATUS_OK;
}

static bool has_captured_needles(const Explore *explore) {
    return explore->files.are_needles && explore_file_place(explore, "source") >= 0;
}

static Status plan_captured_needles(Explore *explore, Error *error) {
    const TextList *paths = &explore->files.paths;
    Task task = {.kind = TASK_SCORE, .origin = ORIGIN_DETAIL, .settings = explore->settings};
    explore->plan.tile_x = "keys";
    explore->plan.tile_y = "depth";
    for (int i = 0; i < paths->count; i++) {
        TRY(settings_set(&task.settings, "source", paths->items[i], error));
        if (i == 0) TRY(name_grid(explore, &task, error));
        TRY(explore_plan_task(&explore->plan, ROLE_TILE, &task, error));
    }
    return STATUS_OK;
}

static Status plan_map(Explore *explore, Error *error) {
    TaskPlan *plan = &explore->plan;
    if (explore_has_model(explore)) return model_plan_rest(explore, error);
    if (strcmp(plan->map, NEEDLE_MAP) == 0 && has_captured_needles(explore))
        return plan_captured_needles(explore, error);
    Range x, y = {"depth"};
    if (strcmp(plan->map, NEEDLE_MAP) == 0) {
        x = needle_lengths(explore);
        snprintf(y.values, sizeof y.values, "%s", DEPTHS);
    } else if (strcmp(plan->map, SETTINGS_MAP) == 0) {
        x = range_of(explore, "bits", MOST_SIDE); // outermost, since each has an index of its own
        y = range_of(explore, "budget", MOST_SIDE);
    } else {
        return STATUS_OK;
    }
    plan->tile_x = x.name;
    plan->tile_y = y.name;
    TRY(plan_tiles(explore, &explore->settings, ROLE_TILE, &x, &y, error));
    if (!*explore->versus || strcmp(plan->map, NEEDLE_MAP) != 0) return STATUS_OK;
    Settings versus;
    if (strcmp(explore->versus, "baseline") != 0)
        TRY(vary(explore, &explore->choice.given, "method", explore->versus, &versus, error));
    else if (!baseline_settings(explore, &versus) || !settings_get(&versus, y.name))
        return STATUS_OK;
    return plan_tiles(explore, &versus, ROLE_VERSUS_TILE, &x, &y, error);
}

static bool has_needle_map(const Explore *explore) {
    return applies(explore, "depth") || has_captured_needles(explore) || explore_has_model(explore);
}

Label explore_maps(const Explore *explore) {
    Label maps = label_of("%s", has_needle_map(explore) ? NEEDLE_MAP : "");
    if (explore_has_model(explore)) return maps;
    list_series(&explore->shown, true, maps.text, sizeof maps.text);
    if (applies(explore, "budget") && applies(explore, "bits"))
        text_append(maps.text, sizeof maps.text, "%s%s", *maps.text ? "|" : "", SETTINGS_MAP);
    return maps;
}

// The run on show may be the last method's, but it tells whether the workload lacks the values for an output.
static const char *attention_quality(const Explore *explore) {
    const Values *known = &explore->shown.metrics;
    if (explore_has_model(explore)) return "kl";
    const bool lacks_values = !isnan(values_get(known, "mass")) && isnan(values_get(known, "output_error"));
    return settings_is(&explore->settings, "method", "binarypc-tail") && !lacks_values ? "output_error" : "mass";
}

static void choose_charts(Explore *explore) {
    static const char *const USUAL[] = {"budget", "retained", "top-k", "method"};
    TaskPlan *plan = &explore->plan;
    const bool has_map = *explore->map && param_word_index(explore_maps(explore).text, explore->map) >= 0;
    snprintf(plan->map, NAME_SIZE, "%s", has_map ? explore->map : has_needle_map(explore) ? NEEDLE_MAP : "");
    const char *swept = explore->swept;
    for (int i = 0; i < COUNT_OF(USUAL) && !applies(explore, swept); i++) swept = USUAL[i];
    snprintf(plan->swept, NAME_SIZE, "%s", swept);
    const char *usual = explore->choice.kind == KIND_ATTENTION             ? attention_quality(explore)
                        : settings_is(&explore->settings, "timing", "off") ? "survival"
                                                                           : "step_us";
    snprintf(plan->plotted, NAME_SIZE, "%s", *explore->plotted ? explore->plotted : usual);
}

static Status plan_main(Explore *explore, Error *error) {
    TRY(explore_plan_task(&explore->plan, ROLE_PREVIEW, &(Task){TASK_PREVIEW, explore->settings}, error));
    Task shown = {TASK_RUN, explore->settings, ORIGIN_MAIN};
    if (applies(explore, "depth")) TRY(name_grid(explore, &shown, error));
    return explore_plan_task(&explore->plan, ROLE_MAIN, &shown, error);
}

static Status make_plan(Explore *explore, Error *error) {
    TaskPlan *plan = &explore->plan;
    plan->count = 0;
    plan->tile_x = plan->tile_y = NULL;
    choose_charts(explore);
    TRY((explore_has_model(explore) ? model_plan_main : plan_main)(explore, error));
    Settings asked = explore->choice.given, baseline; // with the parameters of other methods, for a sweep over those
    TRY(settings_merge(&asked, &explore->settings, error));
    TRY(explore_plan_curve(explore, &asked, error));
    if (baseline_settings(explore, &baseline)) TRY(explore_plan_curve(explore, &baseline, error));
    return plan_map(explore, error);
}

Status explore_refresh(Ui *ui) {
    ui->paused = false;
    if (*ui->explore.notice.message) ui_say(ui, CAUTION, "%s", ui->explore.notice.message);
    ui->explore.notice = (Error){0};
    TRY(make_plan(&ui->explore, &ui->error));
    TRY(ui_submit(ui));
    return explore_update(ui);
}
