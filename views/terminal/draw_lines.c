// Curves are braille dots, 2 by 4 to a cell. Where colour or Unicode is lacking, each trace has a character instead.
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "views/terminal/drawers.h"
#include "views/text.h"

enum { BRAILLE = 0x2800 };

typedef struct {
    Area area;
    const Chart *chart;
    bool braille;
} Plot;

typedef struct {
    int x, y;
} Dot;

static uint32_t trace_glyph(const Plot *plot, const Trace *trace) {
    static const char MARKERS[] = "*ox+#@%&";
    if (!plot->braille) return (uint32_t)MARKERS[(trace - plot->chart->traces) % (COUNT_OF(MARKERS) - 1)];
    return trace->style == TRACE_DASHED ? L'╌' : trace->style == TRACE_LINE ? L'━' : L'●';
}

// The ends of the y axis lie in the middle of the first and the last line, as their labels do.
static Dot locate(const Plot *plot, double x, double y) {
    return (Dot){(int)lround(axis_share(&plot->chart->x, x) * (2 * plot->area.width - 1)),
                 (int)lround(1.5 + (1 - axis_share(&plot->chart->y, y)) * 4 * (plot->area.height - 1))};
}

static void put_dot(const Plot *plot, const Trace *trace, Dot dot) {
    static const uint8_t BITS[4][2] = {{0x01, 0x08}, {0x02, 0x10}, {0x04, 0x20}, {0x40, 0x80}};
    const Cell *cell = area_cell(plot->area, dot.x / 2, dot.y / 4);
    if (!cell) return;
    const Style style = trace_style(trace);
    const bool joins = cell->glyph >> 8 == BRAILLE >> 8 && (!cell->style.ink || cell->style.ink == style.ink);
    const uint32_t dots = (joins ? cell->glyph : BRAILLE) | BITS[dot.y % 4][dot.x % 2];
    area_put(plot->area, dot.x / 2, dot.y / 4, style, plot->braille ? dots : trace_glyph(plot, trace));
}

static void put_line(const Plot *plot, const Trace *trace, Dot from, Dot to) {
    const int steps = MAX(MAX(abs(to.x - from.x), abs(to.y - from.y)), 1);
    for (int i = 0; i <= steps; i++) {
        const Dot dot = {from.x + (int)lround((double)(to.x - from.x) * i / steps),
                         from.y + (int)lround((double)(to.y - from.y) * i / steps)};
        if (trace->style != TRACE_DASHED || dot.x % 4 < 2) put_dot(plot, trace, dot);
    }
}

static void draw_trace(const Plot *plot, const Trace *trace) {
    for (int i = 0; i < trace->count; i++) {
        const Point *point = &trace->points[i];
        const Dot dot = locate(plot, point->x, point->y);
        if (trace->style == TRACE_SPIKES) {
            if (point->y > plot->chart->y.low) put_line(plot, trace, dot, locate(plot, point->x, 0));
        } else if (i > 0 && trace->style != TRACE_DOTS) {
            put_line(plot, trace, locate(plot, point[-1].x, point[-1].y), dot);
        } else {
            put_dot(plot, trace, dot);
        }
        if (point->error > 0)
            put_line(plot, trace, locate(plot, point->x, point->y - point->error),
                     locate(plot, point->x, point->y + point->error));
    }
    // A few points stand out as blocks of two by two dots.
    const bool marked = trace->style == TRACE_POINTS || trace->style == TRACE_DOTS || trace->count == 1;
    for (int i = 0; marked && plot->braille && trace->count * 2 <= plot->area.width && i < trace->count; i++) {
        const Dot dot = locate(plot, trace->points[i].x, trace->points[i].y);
        for (int corner = 0; corner < 4; corner++)
            put_dot(plot, trace, (Dot){(dot.x & ~1) + corner % 2, dot.y - corner / 2});
    }
}

// Returns the lines that it takes. With an area of no height it only measures.
static int draw_legend(Area area, const Plot *plot) {
    const Chart *chart = plot->chart;
    int x = 0, y = 0;
    for (int i = 0; i < chart->trace_count + (chart->mark_name != NULL); i++) {
        const Trace *trace = i < chart->trace_count ? &chart->traces[i] : NULL;
        const char *name = trace ? trace->name : chart->mark_name;
        if (x > 0 && x + 2 + text_width(name) > area.width) {
            x = 0;
            y++;
        }
        area_put(area, x, y, trace ? trace_style(trace) : MUTED, trace ? trace_glyph(plot, trace) : L'┊');
        x = area_text(area, x + 2, y, PLAIN, name) + 2;
    }
    return y + 1;
}

static void draw_upright(const Plot *plot, double x, Style style, uint32_t glyph) {
    area_fill(area_part(plot->area, (Rect){locate(plot, x, 0).x / 2, 0, 1, plot->area.height}), style, glyph);
}

// Ticks that fall between lines look unevenly spaced, so it gives up some ticks or a few lines to avoid that.
static Ticks choose_rows(const Axis *axis, int *height) {
    for (int lines = *height; lines >= MAX(*height - 1 - *height / 8, 3); lines--)
        for (int sparseness = 1; sparseness <= 2; sparseness++) {
            const Ticks ticks = axis_ticks(axis, (lines - 1.0) / sparseness, true);
            bool even = ticks.count > 2;
            for (int i = 0; i < ticks.count; i++)
                even &= fabs(remainder(axis_share(axis, ticks.places[i]) * (lines - 1), 1)) < 0.01;
            if (!even) continue;
            *height = lines;
            return ticks;
        }
    return axis_ticks(axis, *height - 1, true);
}

// Draws both axes around the plot, and returns what is left for it.
static Area draw_axes(Area area, const Chart *chart) {
    const int titled = area.height >= 9;
    int height = area.height - 2 - titled * 2;
    const Ticks rows = choose_rows(&chart->y, &height);
    int gutter = 0;
    for (int i = 0; i < rows.count; i++) gutter = MAX(gutter, text_width(rows.labels[i].text));
    const Plot plot = {area_part(area, (Rect){gutter + 1, titled, area.width - gutter - 1, height}), chart, false};
    const int floor = titled + height;
    area_fill(area_part(area, (Rect){gutter, titled, 1, height}), MUTED, L'│');
    area_fill(area_part(area, (Rect){gutter, floor, area.width, 1}), MUTED, L'─');
    area_put(area, gutter, floor, MUTED, L'└');
    for (int i = 0; i < rows.count; i++) {
        const int y = titled + locate(&plot, 0, rows.places[i]).y / 4;
        area_text_right(area, gutter, y, MUTED, rows.labels[i].text);
        area_put(area, gutter, y, MUTED, L'┤');
    }
    // The last label moves inwards and every label snaps to a cell, so the ticks plan for a shorter axis.
    const Ticks columns = axis_ticks(&chart->x, plot.area.width * 0.8, false);
    for (int i = 0; i < columns.count; i++) {
        const int x = gutter + 1 + locate(&plot, columns.places[i], 0).x / 2;
        area_put(area, x, floor, MUTED, L'┬');
        area_text_centred(area, x, floor + 1, MUTED, columns.labels[i].text);
    }
    if (titled) {
        area_print(area, 0, 0, MUTED, "%s%s", axis_title(&chart->y).text, chart->y.log ? ", log" : "");
        area_text_centred(area, gutter + 1 + plot.area.width / 2, floor + 2, MUTED, axis_title(&chart->x).text);
    }
    return plot.area;
}

void draw_lines(Area area, const Chart *chart, const ChartCursor *cursor) {
    const Look look = area.canvas->look;
    Plot plot = {.chart = chart, .braille = look.unicode && (look.colour || chart->trace_count == 1)};
    const int legend = MIN(draw_legend(area_part(area, (Rect){0, 0, area.width, 0}), &plot), area.height / 4);
    draw_legend(area_part(area, (Rect){0, area.height - legend, area.width, legend}), &plot);
    plot.area = draw_axes(area_part(area, (Rect){0, 0, area.width, area.height - legend}), chart);
    if (!plot.area.width || !plot.area.height) return;
    const Trace *read = cursor && chart->traces[cursor->row].count ? &chart->traces[cursor->row] : NULL;
    if (chart->mark_name) draw_upright(&plot, chart->mark, MUTED, L'┊');
    if (read) draw_upright(&plot, read->points[cursor->column].x, MUTED, L'│');
    // The first trace lies on top, but for lone points, which a line would hide.
    for (int lone = 0; lone < 2; lone++)
        for (int i = chart->trace_count - 1; i >= 0; i--)
            if ((chart->traces[i].count == 1) == lone) draw_trace(&plot, &chart->traces[i]);
    if (!read) return;
    const Dot dot = locate(&plot, read->points[cursor->column].x, read->points[cursor->column].y);
    area_put(plot.area, dot.x / 2, dot.y / 4, CHOSEN, L'◆');
}
