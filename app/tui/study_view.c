#include <inttypes.h>
#include <string.h>

#include "app/cli/verdict.h"
#include "app/tui/ui.h"
#include "engine/workloads/model_source.h"
#include "experiments/recommend.h"
#include "experiments/study.h"
#include "views/figures.h"
#include "views/text.h"

// A task on Explore's back end and, if `with_workload`, on its workload.
static Status prepare(Ui *ui, TaskKind kind, bool with_workload) {
    const ParamList all = catalog_all();
    Task *task = &ui->task_view.task;
    *task = (Task){kind};
    if (snprintf(task->subject, sizeof task->subject, "%s", ui->argument) >= (int)sizeof task->subject)
        return FAIL(&ui->error, STATUS_BAD_INPUT, "that is over %zu bytes long", sizeof task->subject - 1);
    for (Setting each = {0}; settings_next(&ui->explore.choice.given, &each);)
        if (strcmp(each.name, "backend") == 0 ||
            (with_workload && catalog_find(&all, each.name)->stage == STAGE_WORKLOAD))
            TRY(settings_set(&task->settings, each.name, each.value, &ui->error));
    return STATUS_OK;
}

Status ask_requirement(Ui *ui, LineEditor *editor) {
    editor->label = label_of("require");
    if (explore_has_model(&ui->explore)) {
        editor->help = "what the model must reach on its texts or prompts, as in kl<=0.02; the fewest bytes read win";
        line_editor_suggest(editor, "kl<=0.02");
        return STATUS_OK;
    }
    editor->help = "what this workload must reach, as in mass>=0.9,cosine>0.95; the fewest bytes read win";
    line_editor_suggest(editor, "mass>=0.9");
    return STATUS_OK;
}

Status start_recommendation(Ui *ui) {
    SCOPED_ARENA(arena);
    TRY(recommend_require(&(RecommendRequest){0}, ui->argument, &arena, &ui->error));
    TRY(prepare(ui, TASK_RECOMMEND, true));
    settings_remove(&ui->task_view.task.settings, "sample"); // The search takes all the rows of a model's prompts.
    return task_view_open(ui, &STUDY_VIEW);
}

static void offer_studies(const Ui *ui, LineEditor *editor) {
    (void)ui;
    Study study;
    for (int i = 0; study_at(i, &study); i++) line_editor_offer(editor, study.name, study.about);
}

Status ask_study(Ui *ui, LineEditor *editor) {
    (void)ui;
    editor->label = label_of("experiment");
    editor->complete = offer_studies;
    return STATUS_OK;
}

// A study of a generator turns that generator's knobs, so it keeps its own workload. Any other takes Explore's, if that
// is of the right kind.
Status start_study(Ui *ui) {
    Study study;
    Settings own = {0};
    Workload *workload = NULL;
    if (!study_find(ui->argument, &study))
        return FAIL(&ui->error, STATUS_BAD_INPUT, "there is no experiment '%s'", ui->argument);
    TRY(settings_set(&own, "source", study.workload, &ui->error));
    bool takes_ours = explore_has_model(&ui->explore) && model_source_name(study.workload);
    if (!model_source_name(study.workload)) {
        TRY(workload_open(&own, &workload, &ui->error));
        const WorkloadInfo *info = workload_info(workload);
        takes_ours = !info->generated && info->kind == ui->explore.choice.kind && !explore_has_model(&ui->explore);
        workload_close(workload);
    }
    TRY(prepare(ui, TASK_STUDY, takes_ours));
    if (takes_ours && explore_has_model(&ui->explore))
        for (const Param *row = MODEL_PARAMS; row->name; row++)
            if (param_word_index("device|dtype", row->name) < 0)
                settings_remove(&ui->task_view.task.settings, row->name);
    if (!takes_ours) TRY(settings_merge(&ui->task_view.task.settings, &own, &ui->error));
    const char *joined = study.joins ? settings_get(&ui->explore.choice.given, study.joins) : NULL;
    if (joined) TRY(settings_set(&ui->task_view.task.settings, study.joins, joined, &ui->error));
    return task_view_open(ui, &STUDY_VIEW);
}

static bool recommends_for_model(const Task *task) {
    return task->kind == TASK_RECOMMEND && model_source_name(settings_get(&task->settings, "source"));
}

static void update(Ui *ui) {
    const TaskOutcome *outcome = task_view_collect(ui);
    PaneSet *pane_set = &ui->task_view.pane_set;
    Chart chart = {0};
    Error error;
    Study study;
    if (!outcome || !outcome->runs.count) return;
    const Runs runs = RUNS_OF(outcome->runs);
    if (recommends_for_model(&ui->task_view.task)) {
        SCOPED_VERDICT(verdict);
        if (verdict_of_runs(runs, ui->task_view.task.subject, &verdict, &error) == STATUS_OK)
            pane_set_offer(pane_set, "search", &chart, chart_tradeoff(&verdict, &chart, &error));
    } else if (ui->task_view.task.kind == TASK_RECOMMEND) {
        pane_set_offer(pane_set, "frontier", &chart,
                       chart_curve(runs, &(CurveSpec){"bits", "bytes_read", "fit", true}, &chart, &error));
    } else if (study_find(ui->task_view.task.subject, &study)) {
        const FigureAxes axes = {.x = study.x, .y = study.y, .by = study.by};
        pane_set_offer(pane_set, "figure", &chart, figure_find(study.figure)->build(runs, &axes, &chart, &error));
    }
    pane_set_settle(pane_set);
}

static const Names CHOSEN_NAMES = {4, {"method", "bits", "fit", "budget"}};

static void describe_recommendation(const Task *task, const TaskOutcome *outcome, Area area) {
    const Result *choice = &outcome->result;
    const char *failing = settings_get(&choice->facts, "failing_layers");
    char text[1024] = "";
    if (choice->id)
        text_append(text, sizeof text,
                    "It meets %s on queries that the search did not see (#%" PRId64
                    "), and reads %s a step where dense attention reads %s.",
                    task->subject, choice->id, format_value(UNIT_BYTES, result_number(choice, "advised_bytes")).text,
                    format_value(UNIT_BYTES, result_number(choice, "dense_bytes")).text);
    else
        text_append(text, sizeof text, "No setting that was tried meets %s for less than dense attention reads.",
                    task->subject);
    if (failing)
        text_append(text, sizeof text, " That is with these layers kept dense, which miss it on their own: %s.",
                    failing);
    int y = area_paragraph(area, 0, (Style){(choice->id ? GOOD : BAD).ink, 0, STYLE_BOLD},
                           choice->id ? run_label(choice, &CHOSEN_NAMES).text : "Nothing qualifies.");
    y = area_paragraph(area, y, PLAIN, text) + 1;
    if (outcome->runs.count) area_text(area, 0, y++, MUTED, "The least budget in the search:");
    for (int i = 0; i < outcome->runs.count; i++, y++) {
        area_text(area, 0, y, PLAIN, run_label(outcome->runs.items[i], &(Names){3, {"method", "bits", "fit"}}).text);
        area_text_right(area, area.width, y, STRONG, run_text(outcome->runs.items[i], "budget"));
    }
}

static void describe_verdict(const Task *task, const TaskOutcome *outcome, Area area) {
    SCOPED_VERDICT(verdict);
    Error error;
    if (verdict_of_runs(RUNS_OF(outcome->runs), task->subject, &verdict, &error) != STATUS_OK) {
        area_paragraph(area, 0, BAD, error.message);
        return;
    }
    int y = area_paragraph(area, 0, (Style){.ink = (verdict.prefers_dense ? CAUTION : GOOD).ink, .flags = STYLE_BOLD},
                           verdict.headline);
    for (int i = 1; i < verdict.finding_count; i++) // The first names the model, as the line below the panes does.
        y = area_paragraph(area, y + 1, PLAIN, verdict.findings[i].text);
}

static void draw(Ui *ui, Area body, Area help) {
    const Task *task = &ui->task_view.task;
    Area inside;
    Study study;
    const TaskOutcome *outcome =
        task_view_draw(ui, body, task->kind == TASK_STUDY ? task->subject : "Recommended", &inside);
    area_print(help, 0, 0, PLAIN, "%s on %s", task->subject,
               format_setting(settings_get(&task->settings, "source")).text);
    if (outcome && recommends_for_model(task)) {
        describe_verdict(task, outcome, inside);
    } else if (outcome && task->kind == TASK_RECOMMEND) {
        describe_recommendation(task, outcome, inside);
    } else if (outcome && study_find(task->subject, &study)) {
        const int y = area_paragraph(inside, 0, STRONG, study.about);
        area_paragraph(
            inside, y + 1, PLAIN,
            label_of("Its %d runs are stored; in Runs, the filter origin=experiment finds them.", outcome->runs.count)
                .text);
    }
}

static Status adopt(Ui *ui) {
    const Result *choice = outcome_cache_result(&ui->outcomes, task_key(&ui->task_view.task));
    if (!choice || !choice->id) return FAIL(&ui->error, STATUS_BAD_INPUT, "there is no recommended setting here");
    const ParamList all = catalog_all();
    Settings settings = ui->task_view.task.settings; // the workload as it was asked for, not the half that confirmed
    for (Setting each = {0}; settings_next(&choice->params, &each);) {
        const Param *row = catalog_find(&all, each.name);
        if (row && row->stage != STAGE_WORKLOAD) TRY(settings_set(&settings, each.name, each.value, &ui->error));
    }
    TRY(explore_repeat(&ui->explore, &settings, &ui->error));
    TRY(explore_refresh(ui));
    return ui_show(ui, &EXPLORE_VIEW);
}

static const Action ACTIONS[] = {
    {"back", "Esc", "go back", back_out, .hint = "Esc back"},
    {"repeat", "x", "explore the recommended setting", adopt, .hint = "x explore"},
    {0},
};

const View STUDY_VIEW = {
    .title = "Study",
    .actions = ACTIONS,
    .draw = draw,
    .update = update,
    .panes_at = offsetof(Ui, task_view.pane_set),
};
