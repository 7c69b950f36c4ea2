#include "app/tui/pane_set.h"

#include "engine/base/numbers.h"
#include "views/charts/charts.h"
#include "views/terminal/draw.h"
#include "views/terminal/passage.h"
#include "views/text.h"

static void pane_free(Pane *pane) {
    chart_free(&pane->chart);
    run_list_free(&pane->texts);
    pane->draw_text = NULL;
}

void pane_clear(Pane *pane, const char *reason) {
    pane_free(pane);
    error_describe(&pane->absence, "%s", reason);
    pane->stale = false;
}

void pane_wait(Pane *pane) {
    if (pane->chart.title)
        pane->stale = true;
    else
        pane_clear(pane, "Working…");
}

void pane_take(Pane *pane, Chart *chart, Status status, const Error *error) {
    pane_clear(pane, status == STATUS_OK ? "" : error->message);
    if (status != STATUS_OK) return;
    pane->chart = *chart;
    *chart = (Chart){0};
    if (pane->chart.kind != CHART_LINES) return;
    pane->chart.x.log ^= pane->flip_x;
    pane->chart.y.log ^= pane->flip_y;
    chart_fit(&pane->chart);
}

void pane_take_text(Pane *pane, Runs runs, const char *series, const char *title, TextDrawer *draw_text) {
    SCOPED_CHART(chart);
    Error error;
    Status status = chart_series(runs, series, &chart, &error);
    pane_take(pane, &chart, status, &error);
    for (int i = 0; i < runs.count && status == STATUS_OK; i++)
        if (result_series(runs.items[i], series)) status = run_list_add(&pane->texts, runs.items[i], &error);
    if (status != STATUS_OK) {
        pane_clear(pane, error.message);
        return;
    }
    pane->draw_text = draw_text;
    pane->text_title = title;
}

void pane_take_replies(Pane *pane, Runs runs, bool has_focus) {
    const Result *items[MOST_TRACES];
    Runs with_text = {.items = items};
    for (int i = 0; i < MIN(runs.count, MOST_TRACES); i++)
        if (run_has_text(runs.items[i])) items[with_text.count++] = runs.items[i];
    const bool is_reply = with_text.count && run_text(items[0], "reply");
    pane_take_text(pane, with_text, "kl_by_token", is_reply ? "Replies" : "Scored tokens", draw_replies);
    pane->enter = "explains this token";
    if (!has_focus && with_text.count) pane->cursor = (ChartCursor){.column = run_worst_token(items[0])};
}

void pane_set_offer(PaneSet *pane_set, const char *tab, Chart *chart, Status status) {
    if (status == STATUS_OK && pane_set->count < MOST_PANES) {
        pane_set->panes[pane_set->count].tab = tab;
        pane_take(&pane_set->panes[pane_set->count++], chart, status, NULL);
    }
    chart_free(chart);
}

void pane_set_settle(PaneSet *pane_set) {
    pane_set->focus = MIN(pane_set->focus, pane_set->count - 1);
    pane_set->front = MAX(MIN(pane_set->front, pane_set->count - 1), 0);
}

Pane *pane_set_focused(PaneSet *pane_set) {
    return pane_set->focus == SIDE ? NULL : &pane_set->panes[pane_set->focus];
}

void pane_set_focus(PaneSet *pane_set, int focus) {
    pane_set->focus = focus;
    if (focus != SIDE) pane_set->front = focus;
}

static void draw_tabs(const PaneSet *pane_set, Area line) {
    int x = 2;
    for (int i = 0; i < pane_set->count; i++)
        x = area_print(line, x, 0, i == pane_set->front ? CHOSEN : MUTED, i == pane_set->front ? "[%s]" : " %s ",
                       pane_set->panes[i].tab);
    area_text(line, x, 0, MUTED, " Tab ");
}

static void draw_text_pane(const Pane *pane, Area area, bool focused) {
    const ChartCursor cursor = chart_move(&pane->chart, pane->cursor, 0, 0);
    const Label title = pane->texts.count > 1
                            ? label_of("%s, ↑↓ %.80s", pane->text_title, pane->chart.traces[cursor.row].name)
                            : label_of("%s", pane->text_title);
    const Area inside = area_frame(area, title.text, focused);
    pane->draw_text(inside, pane->texts.items[cursor.row], focused ? cursor.column : -1);
    if (pane->stale) area_dim(inside);
}

// The subject and the note are for a chart that has the screen to itself. Any other still says if its data is made up.
static void draw_pane(const Pane *pane, Area area, bool focused, bool zoomed) {
    const Chart *chart = &pane->chart;
    Area inside = area_frame(area, chart->title ? chart->title : pane->tab, focused);
    if (!chart->title) {
        area_paragraph(inside, (inside.height - 1) / 2, MUTED, pane->absence.message);
        return;
    }
    if (zoomed && inside.height >= 16) {
        area_text(inside, 0, 0, MUTED, chart->subject ? chart->subject : "");
        area_text(inside, 0, inside.height - 1, MUTED, chart->note ? chart->note : "");
        inside = area_part(inside, (Rect){0, 2, inside.width, inside.height - 3});
    }
    draw_chart(inside, chart, focused ? &pane->cursor : NULL);
    if (pane->stale) area_dim(inside);
}

Area pane_set_draw(PaneSet *pane_set, Area body, int side_width, HeatScale palette) {
    const Arrangement arrangement = {.side_width = side_width,
                                     .charts = pane_set->count,
                                     .front = pane_set->front,
                                     .side_focused = pane_set->focus == SIDE,
                                     .zoomed = pane_set->zoomed};
    const Panes panes = layout_panes(body.width, body.height, &arrangement);
    for (int i = 0; i < pane_set->count; i++) {
        Pane *pane = &pane_set->panes[i];
        const Area area = area_part(body, panes.charts[i]);
        const Area foot = area_part(area, (Rect){0, area.height - 1, area.width - 1, 1});
        if (!area.width || !area.height) continue;
        // Red for low and green for high only suits a share of which more is better.
        if (pane->chart.scale != SCALE_DIFFERENCE) pane->chart.scale = pane->chart.heat.fixed ? palette : SCALE_VIRIDIS;
        if (pane->draw_text)
            draw_text_pane(pane, area, pane_set->focus == i);
        else
            draw_pane(pane, area, pane_set->focus == i, pane_set->zoomed);
        if (pane->chart.generated && (!panes.tabbed || foot.width >= 56))
            area_text_right(foot, foot.width - 1, 0, MUTED, " generated ");
        if (panes.tabbed) draw_tabs(pane_set, foot);
    }
    return area_part(body, panes.side);
}

void pane_set_free(PaneSet *pane_set) {
    for (int i = 0; i < MOST_PANES; i++) pane_free(&pane_set->panes[i]);
}
