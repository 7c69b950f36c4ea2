// What can be done to the charts of any screen.
#include "app/tui/ui.h"

Status front_chart(Ui *ui, Pane **pane) {
    PaneSet *pane_set = ui_pane_set(ui);
    *pane = &pane_set->panes[pane_set->front];
    if (pane_set->count && (*pane)->chart.title) return STATUS_OK;
    return FAIL(&ui->error, STATUS_BAD_INPUT, "there is no chart here yet; Tab moves to another");
}

// From the side pane Tab goes to the chart in front, and from the last chart back to the side and the first.
static Status move_focus(Ui *ui) {
    PaneSet *pane_set = ui_pane_set(ui);
    const int places = pane_set->count + 1;
    const bool enters = pane_set->focus == SIDE && ui->amount > 0 && pane_set->count;
    pane_set_focus(pane_set, enters ? pane_set->front : (pane_set->focus + 1 + ui->amount + places) % places - 1);
    if (pane_set->focus == SIDE) pane_set->front = 0;
    return STATUS_OK;
}

static Status zoom(Ui *ui) {
    ui_pane_set(ui)->zoomed ^= true;
    return STATUS_OK;
}

static Status flip_scale(Ui *ui) {
    Pane *pane = NULL;
    TRY(front_chart(ui, &pane));
    Axis *axis = ui->amount ? &pane->chart.x : &pane->chart.y;
    const bool was_log = axis->log;
    axis->log = !was_log && pane->chart.kind == CHART_LINES;
    chart_fit(&pane->chart);
    if (axis->log == was_log) return FAIL(&ui->error, STATUS_BAD_INPUT, "this axis has no log scale");
    *(ui->amount ? &pane->flip_x : &pane->flip_y) ^= true;
    return STATUS_OK;
}

static Status switch_palette(Ui *ui) {
    ui->palette = ui->palette == SCALE_FIELD ? SCALE_VIRIDIS : SCALE_FIELD;
    return STATUS_OK;
}

const Action PANE_ACTIONS[] = {
    {"next-pane", "Tab", "move to the next chart", move_focus, 1, "Tab charts"},
    {"previous-pane", "Shift-Tab", "move to the previous chart", move_focus, -1},
    {"export", "e", "export the chart as a file", export_front_chart, .hint = "e export", .ask = ask_chart_file},
    {"size", "E", "choose the size of exported figures", choose_size, .ask = ask_size},
    {"zoom", "z", "give the pane the whole screen", zoom, .hint = "z zoom"},
    {"log-y", "L", "switch the y axis to or from log", flip_scale, 0},
    {"log-x", "X", "switch the x axis to or from log", flip_scale, 1},
    {"palette", "p", "switch the heatmap's colours", switch_palette},
    {0},
};

static Status move_across(Ui *ui) {
    Pane *pane = pane_set_focused(ui_pane_set(ui));
    pane->cursor = chart_move(&pane->chart, chart_move(&pane->chart, pane->cursor, 0, 0), ui->amount, 0);
    return STATUS_OK;
}

static Status move_down(Ui *ui) {
    Pane *pane = pane_set_focused(ui_pane_set(ui));
    pane->cursor = chart_move(&pane->chart, chart_move(&pane->chart, pane->cursor, 0, 0), 0, ui->amount);
    return STATUS_OK;
}

const Action CURSOR_ACTIONS[] = {
    {"left", "h|Left", "move the cursor left", move_across, -1, "←→↑↓ read"},
    {"right", "l|Right", "move the cursor right", move_across, 1},
    {"up", "k|Up", "move up, or to the previous line", move_down, -1},
    {"down", "j|Down", "move down, or to the next line", move_down, 1},
    {"far-left", "PgUp", "move the cursor 16 to the left", move_across, -16},
    {"far-right", "PgDn", "move the cursor 16 to the right", move_across, 16},
    {0},
};
