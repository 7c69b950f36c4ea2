// What the keys do while the form has the focus.
#include <string.h>

#include "app/tui/ui.h"

static const char WORKLOAD_ENDINGS[] = ".safetensors|.npz|.npy|.pt|.pth";

Status explore_change(Ui *ui, const char *name, const char *value) {
    const Kind kind = ui->explore.choice.kind;
    TRY(explore_set(&ui->explore, name, value, &ui->error));
    if (kind != ui->explore.choice.kind) *ui->explore.plotted = '\0';
    return explore_refresh(ui);
}

static Status move(Ui *ui) {
    form_move(&ui->explore, ui->amount);
    return STATUS_OK;
}

static Status step_file(Ui *ui, const char *name) {
    const TextList *paths = &ui->explore.files.paths;
    const int place = (explore_file_place(&ui->explore, name) + ui->amount + paths->count) % paths->count;
    Settings given = ui->explore.choice.given;
    TRY(settings_set(&given, name, paths->items[place], &ui->error));
    TRY(explore_adopt(&ui->explore, &given, &ui->error));
    ui_say(ui, MUTED, "file %d of %d", place + 1, paths->count);
    return explore_refresh(ui);
}

static Status step(Ui *ui) {
    Param row = form_selected(&ui->explore);
    if (explore_file_place(&ui->explore, row.name) >= 0) return step_file(ui, row.name);
    const ParamList all = catalog_all();
    if (strcmp(row.name, "method") == 0 && !explore_has_model(&ui->explore))
        row = *catalog_find(&all, "method"); // on into the other kind's
    const char *value = explore_value(&ui->explore, row.name);
    char stepped[PARAM_TEXT_SIZE];
    snprintf(ui->explore.selected, NAME_SIZE, "%s", row.name);
    if (param_step(&row, value ? value : "", ui->amount, stepped)) return explore_change(ui, row.name, stepped);
    ui_say(ui, MUTED, "no further step; Enter takes a typed value");
    return STATUS_OK;
}

static void offer_sources(const Ui *ui, LineEditor *editor) {
    (void)ui;
    for (int i = 0; workload_builtin(i); i++)
        line_editor_offer(editor, workload_builtin(i),
                          strncmp(workload_builtin(i), "gen:", 4) == 0 ? "generated" : "recorded from a model");
    line_editor_offer_paths(editor, WORKLOAD_ENDINGS);
}

Status ask_source(Ui *ui, LineEditor *editor) {
    (void)ui;
    editor->label = label_of("open");
    editor->complete = offer_sources;
    return STATUS_OK;
}

Status open_source(Ui *ui) {
    char path[PATH_MAX];
    path_expand(ui->argument, path);
    return *path ? explore_change(ui, "source", path) : STATUS_OK;
}

static void offer_values(const Ui *ui, LineEditor *editor) {
    const Param row = form_selected(&ui->explore);
    line_editor_offer_words(editor, row.words);
    if (row.type == PARAM_PATH) line_editor_offer_paths(editor, NULL);
}

static Status ask_value(Ui *ui, LineEditor *editor) {
    const Param row = form_selected(&ui->explore);
    const char *value = explore_value(&ui->explore, row.name);
    editor->help = row.help;
    if (strcmp(row.name, "source") == 0) return ask_source(ui, editor);
    editor->label = label_of("%s", row.name);
    editor->complete = offer_values;
    line_editor_suggest(editor, value ? value : "");
    return STATUS_OK;
}

static Status take_value(Ui *ui) {
    const Param row = form_selected(&ui->explore);
    if (strcmp(row.name, "source") == 0) return open_source(ui);
    char value[PATH_MAX];
    path_expand(ui->argument, value);
    return explore_change(ui, row.name, value);
}

static Status reset(Ui *ui) {
    return explore_change(ui, form_selected(&ui->explore).name, "");
}

static Status sweep(Ui *ui) {
    Explore *explore = &ui->explore;
    const Param row = form_selected(explore);
    if (row.type == PARAM_PATH || row.type == PARAM_TEXT || !(row.steps || row.words) ||
        !settings_get(&explore->settings, row.name))
        return FAIL(&ui->error, STATUS_BAD_INPUT, "%s has no values to sweep", row.name);
    snprintf(explore->swept, NAME_SIZE, "%s", row.name);
    explore->pane_set.front = PANE_CURVE;
    return explore_refresh(ui);
}

static Status show_all(Ui *ui) {
    ui->explore.all_rows ^= true;
    return STATUS_OK;
}

const Action FORM_ACTIONS[] = {
    {"down", "j|Down", "select the next parameter", move, 1},
    {"up", "k|Up", "select the previous parameter", move, -1},
    {"increase", "l|Right", "step the value up", step, 1, "↑↓←→ change"},
    {"decrease", "h|Left", "step the value down", step, -1},
    {"sweep", "s", "sweep the parameter into the curve", sweep, .hint = "s sweep"},
    {"type", "Enter", "type a value", take_value, .hint = "Enter type", .ask = ask_value},
    {"reset", "Backspace", "go back to the default", reset},
    {"all", "a", "show all parameters, or the usual ones", show_all},
    {0},
};
