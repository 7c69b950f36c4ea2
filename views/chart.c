#include "views/chart.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "views/text.h"

Status chart_add_trace(Chart *chart, const char *name, TraceStyle style, int capacity, Trace **trace, Error *error) {
    if (chart->trace_count == MOST_TRACES)
        return FAIL(error, STATUS_BAD_INPUT, "a chart holds at most %d lines: choose fewer runs", MOST_TRACES);
    const Trace added = {.name = arena_copy_text(&chart->arena, name),
                         .style = style,
                         .colour = chart->trace_count,
                         .points = ARENA_NEW(&chart->arena, Point, capacity)};
    TRY(arena_check(&chart->arena, error));
    *trace = &chart->traces[chart->trace_count++];
    **trace = added;
    return STATUS_OK;
}

static int compare_points(const void *a, const void *b) {
    const Point *first = a, *second = b;
    return (first->x > second->x) - (first->x < second->x);
}

void chart_warn(Chart *chart, const char *format, ...) {
    char text[512];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    chart->warning = chart->warning ? arena_print(&chart->arena, "%s; %s", chart->warning, text)
                                    : arena_copy_text(&chart->arena, text);
}

void trace_sort(Trace *trace) {
    qsort(trace->points, (size_t)trace->count, sizeof(Point), compare_points);
}

void chart_fit(Chart *chart) {
    Extent x = EXTENT_EMPTY, y = EXTENT_EMPTY, heat = EXTENT_EMPTY;
    if (chart->kind == CHART_HEATMAP) {
        for (int i = 0; i < chart->x.count * chart->y.count; i++)
            if (chart->tiles[i].state == TILE_DONE) extent_add(&heat, chart->tiles[i].value);
    } else if (chart->kind == CHART_BARS) {
        for (int row = 0; row < chart->y.count; row++) extent_add(&x, chart_bar_drawn(chart, row, chart->trace_count));
    } else {
        for (const Trace *trace = chart->traces; trace < chart->traces + chart->trace_count; trace++)
            for (const Point *point = trace->points; point < trace->points + trace->count; point++) {
                extent_add(&x, point->x);
                extent_add(&y, point->y);
                // An interval may reach past what a share can be; the bar is then cut at the frame.
                const bool is_share = chart->y.unit == UNIT_FRACTION && point->y <= 1;
                extent_add(&y, is_share ? fmin(point->y + point->error, 1) : point->y + point->error);
            }
    }
    axis_fit(&chart->x, x);
    axis_fit(&chart->y, y);
    axis_fit(&chart->heat, heat);
}

void chart_fit_closely(Chart *chart) {
    if (chart->kind != CHART_LINES || chart->traces[0].style == TRACE_SPIKES) return;
    chart->x.from_zero = false;
    if (chart->y.unit == UNIT_FRACTION) chart->y.from_zero = false;
    chart->y.fixed = false;
    chart_fit(chart);
}

Tile *chart_tile(const Chart *chart, int column, int row) {
    return &chart->tiles[row * chart->x.count + column];
}

uint32_t chart_tile_colour(const Chart *chart, const Tile *tile) {
    return palette_heat(chart->scale, axis_share(&chart->heat, tile->value));
}

Label chart_tile_label(const Chart *chart, const Tile *tile) {
    const double value = tile->value / chart->heat.divisor;
    if (chart->scale == SCALE_DIFFERENCE) return fabs(value) < 0.005 ? label_of("0") : label_of("%+.2f", value);
    if (fabs(value) >= 99999) return label_of("%.0e", value);
    return label_of("%.*f", fabs(value) >= 100 ? 0 : fabs(value) >= 10 ? 1 : 2, value);
}

static double layer_length(const Trace *layer, int row) {
    for (int i = 0; i < layer->count; i++)
        if (layer->points[i].y == row) return layer->points[i].x;
    return 0;
}

double chart_bar_length(const Chart *chart, int row, int layers) {
    double length = 0;
    for (int i = 0; i < layers; i++) length += layer_length(&chart->traces[i], row);
    return length;
}

double chart_bar_drawn(const Chart *chart, int row, int layers) {
    return fmin(chart_bar_length(chart, row, layers), chart->longest_bar > 0 ? chart->longest_bar : INFINITY);
}

static int within(int place, int count) {
    return MAX(MIN(place, count - 1), 0);
}

ChartCursor chart_move(const Chart *chart, ChartCursor cursor, int columns, int rows) {
    const int row = within(cursor.row + rows, chart->kind == CHART_LINES ? chart->trace_count : chart->y.count);
    const int count = chart->kind == CHART_LINES  ? chart->traces[row].count
                      : chart->kind == CHART_BARS ? chart->trace_count
                                                  : chart->x.count;
    const int column = within(cursor.column + columns, count);
    if (chart->kind != CHART_BARS) return (ChartCursor){column, row};
    // A bar may lack some layers: take the next one that it has, in the direction of the move if there is one.
    for (int side = columns < 0 ? -1 : 1, tries = 0; tries < 2; side = -side, tries++)
        for (int layer = column; layer >= 0 && layer < count; layer += side)
            if (layer_length(&chart->traces[layer], row) > 0) return (ChartCursor){layer, row};
    return (ChartCursor){column, row};
}

static Label read_tile(const Chart *chart, ChartCursor cursor) {
    static const char *const STATES[] = {
        [TILE_ABSENT] = "not run", [TILE_PENDING] = "pending", [TILE_FAILED] = "failed"};
    const Tile *tile = chart_tile(chart, cursor.column, cursor.row);
    const Label value = tile->state != TILE_DONE           ? label_of("%s", STATES[tile->state])
                        : chart->scale == SCALE_DIFFERENCE ? format_change(chart->heat.unit, tile->value)
                                                           : format_value(chart->heat.unit, tile->value);
    Label label = label_of("%s %s, %s %s: %s", chart->x.label, chart->x.names[cursor.column], chart->y.label,
                           chart->y.names[cursor.row], value.text);
    if (tile->count > 1) text_append(label.text, sizeof label.text, " (mean of %d)", tile->count);
    if (tile->run) text_append(label.text, sizeof label.text, " #%" PRId64, tile->run);
    return label;
}

static Label read_bar(const Chart *chart, ChartCursor cursor) {
    const double length = layer_length(&chart->traces[cursor.column], cursor.row);
    const double whole = chart_bar_length(chart, cursor.row, chart->trace_count);
    return label_of("%s, %s: %s (%.0f%%)", chart->y.names[cursor.row], chart->traces[cursor.column].name,
                    format_value(chart->x.unit, length).text, whole > 0 ? 100 * length / whole : 0);
}

static Label read_point(const Chart *chart, ChartCursor cursor) {
    const Trace *trace = &chart->traces[cursor.row];
    const Point *point = &trace->points[cursor.column];
    Label label = label_of("%s %s: %s", chart->x.label, axis_spell(&chart->x, point->x).text,
                           format_value(chart->y.unit, point->y).text);
    if (point->error > 0)
        text_append(label.text, sizeof label.text, " ±%s", format_value(chart->y.unit, point->error).text);
    if (chart->trace_count > 1) text_append(label.text, sizeof label.text, " (%s)", trace->name);
    return label;
}

Label chart_read(const Chart *chart, ChartCursor cursor) {
    cursor = chart_move(chart, cursor, 0, 0);
    if (chart->kind == CHART_HEATMAP) return chart->x.count && chart->y.count ? read_tile(chart, cursor) : (Label){0};
    if (!chart->traces[chart->kind == CHART_BARS ? 0 : cursor.row].count) return (Label){0};
    return chart->kind == CHART_BARS ? read_bar(chart, cursor) : read_point(chart, cursor);
}

void chart_free(Chart *chart) {
    arena_free(&chart->arena);
    memset(chart, 0, sizeof *chart);
}
