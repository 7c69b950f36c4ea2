// Writing charts and tables from the screen to files.
#include <ctype.h>
#include <unistd.h>

#include "app/tui/ui.h"

static void offer_files(const Ui *ui, LineEditor *editor) {
    (void)ui;
    if (!editor->suggested) line_editor_offer_paths(editor, "");
}

static void ask_for_file(LineEditor *editor, const char *title, const char *ending) {
    Label stem = {0}, name;
    for (size_t length = 0; *title && length < 60; title++) {
        if (isalnum((unsigned char)*title))
            stem.text[length++] = (char)tolower((unsigned char)*title);
        else if (length && stem.text[length - 1] != '-')
            stem.text[length++] = '-';
    }
    // A figure comes with its data, so the name must be free for both.
    for (int number = 1;; number++) {
        name = number == 1 ? stem : label_of("%s-%d", stem.text, number);
        if (access(label_of("%s%s", name.text, ending).text, F_OK) && access(label_of("%s.csv", name.text).text, F_OK))
            break;
    }
    line_editor_suggest(editor, label_of("%s%s", name.text, ending).text);
    editor->complete = offer_files;
}

Status ask_chart_file(Ui *ui, LineEditor *editor) {
    Pane *pane = NULL;
    TRY(front_chart(ui, &pane));
    editor->label = label_of("export '%s' to", pane->chart.title);
    editor->help = ".pdf, .svg or .png for a figure; .csv, .md or .tex for its data";
    ask_for_file(editor, pane->chart.title, ".pdf");
    return STATUS_OK;
}

Status export_front_chart(Ui *ui) {
    Pane *pane = NULL;
    TRY(front_chart(ui, &pane));
    if (pane->stale)
        return FAIL(&ui->error, STATUS_BAD_INPUT, "this chart is of earlier settings; wait for the new one");
    TRY(drawing_finish(&ui->drawing, &ui->error));
    char path[PATH_MAX];
    path_expand(ui->argument, path);
    Chart chart = pane->chart; // borrowed, in colours that every reader can tell apart
    if (chart.scale == SCALE_FIELD) chart.scale = SCALE_VIRIDIS;
    TRY(drawing_start(&ui->drawing, &chart, path, ui->figure_size, &ui->error));
    ui_say(ui, GOOD, "%s %s", export_is_figure(path) ? "drawing" : "wrote", path);
    return STATUS_OK;
}

void ui_finish_figure(Ui *ui) {
    if (drawing_finish(&ui->drawing, &ui->error) == STATUS_OK)
        ui_say(ui, GOOD, "wrote %s, with its data (.csv) and script (.gp)", ui->drawing.figure.path);
    else
        ui_say(ui, BAD, "%s", ui->error.message);
}

static void offer_sizes(const Ui *ui, LineEditor *editor) {
    (void)ui;
    line_editor_offer_words(editor, FIGURE_SIZES);
}

Status ask_size(Ui *ui, LineEditor *editor) {
    char size[PARAM_TEXT_SIZE];
    param_word_at(FIGURE_SIZES, (int)ui->figure_size, size);
    editor->label = label_of("size");
    editor->complete = offer_sizes;
    line_editor_suggest(editor, size);
    return STATUS_OK;
}

Status choose_size(Ui *ui) {
    const int size = param_typed_index(FIGURE_SIZES, ui->argument);
    if (size < 0) return FAIL(&ui->error, STATUS_BAD_INPUT, "a size is %s, not '%s'", FIGURE_SIZES, ui->argument);
    ui->figure_size = (FigureSize)size;
    return STATUS_OK;
}

Status ask_table_file(Ui *ui, LineEditor *editor) {
    editor->label = label_of("export the table to");
    editor->help = ".csv, .md or .tex";
    ask_for_file(editor, ui->view->title, ".md");
    return STATUS_OK;
}

Status export_as_table(Ui *ui, const Table *table) {
    char path[PATH_MAX];
    path_expand(ui->argument, path);
    TRY(export_table(table, path, &ui->error));
    ui_say(ui, GOOD, "wrote %s", path);
    return STATUS_OK;
}
