#include "app/tui/pane_set.h"

#include "engine/base/numbers.h"
#include "views/terminal/draw.h"
#include "views/text.h"

void pane_clear(Pane *pane, const char *reason) {
    chart_free(&pane->chart);
    error_describe(&pane->absence, "%s", reason);
    pane->stale = false;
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

void pane_set_offer(PaneSet *pane_set, const char *tab, Chart *chart, Status status) {
    if (status == STATUS_OK) {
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
    const Arrangement arrangement = {side_width, pane_set->count, pane_set->front, pane_set->focus == SIDE,
                                     pane_set->zoomed};
    const Panes panes = layout_panes(body.width, body.height, &arrangement);
    for (int i = 0; i < pane_set->count; i++) {
        Pane *pane = &pane_set->panes[i];
        const Area area = area_part(body, panes.charts[i]);
        const Area foot = area_part(area, (Rect){0, area.height - 1, area.width - 1, 1});
        if (!area.width || !area.height) continue;
        // Red for low and green for high only suits a share of which more is better.
        if (pane->chart.scale != SCALE_DIFFERENCE) pane->chart.scale = pane->chart.heat.fixed ? palette : SCALE_VIRIDIS;
        draw_pane(pane, area, pane_set->focus == i, pane_set->zoomed);
        if (pane->chart.generated && (!panes.tabbed || foot.width >= 56))
            area_text_right(foot, foot.width - 1, 0, MUTED, " generated ");
        if (panes.tabbed) draw_tabs(pane_set, foot);
    }
    return area_part(body, panes.side);
}

void pane_set_free(PaneSet *pane_set) {
    for (int i = 0; i < MOST_PANES; i++) chart_free(&pane_set->panes[i].chart);
}
