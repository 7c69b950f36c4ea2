#include "engine/base/numbers.h"
#include "views/terminal/drawers.h"
#include "views/text.h"

Style trace_style(const Trace *trace) {
    // Okabe and Ito's blue is too dark for thin strokes on black.
    return (Style){.ink = trace->colour == 0 ? ACCENT.ink : palette_terminal(palette_trace(trace->colour))};
}

int widest_name(const Axis *axis) {
    int widest = 0;
    for (int i = 0; i < axis->count; i++) widest = MAX(widest, text_width(axis->names[i]));
    return widest;
}

void draw_chart(Area area, const Chart *chart, const ChartCursor *cursor) {
    const ChartCursor inside = chart_move(chart, cursor ? *cursor : (ChartCursor){0}, 0, 0);
    if (cursor) cursor = &inside;
    if (chart->warning) {
        char text[1024];
        snprintf(text, sizeof text, "Warning: %s.", chart->warning);
        const int lines = area_paragraph(area, 0, (Style){.ink = CAUTION.ink, .flags = STYLE_BOLD}, text);
        area = area_part(area, (Rect){0, lines, area.width, area.height - lines});
    }
    switch (chart->kind) {
    case CHART_LINES: draw_lines(area, chart, cursor); break;
    case CHART_BARS: draw_bars(area, chart, cursor); break;
    case CHART_HEATMAP: draw_heatmap(area, chart, cursor); break;
    }
}

static int natural_height(const Chart *chart) {
    if (chart->kind == CHART_HEATMAP) return chart->y.count + 4;
    return chart->kind == CHART_BARS ? 2 * chart->y.count + chart->trace_count + 1 : 17 + chart->trace_count / 3;
}

Status draw_to_file(FILE *file, const Chart *chart, int width, Look look, Error *error) {
    SCOPED_CANVAS(canvas);
    const int height = natural_height(chart) + (chart->warning ? 2 + text_width(chart->warning) / width : 0);
    TRY(canvas_reset(&canvas, width, height + 16, look, error));
    const Area area = canvas_area(&canvas);
    area_text(area, 0, 0, STRONG, chart->title);
    const int top = area_paragraph(area, 1, MUTED, chart->subject ? chart->subject : "");
    draw_chart(area_part(area, (Rect){0, top, width, height}), chart, NULL);
    const int end = area_paragraph(area, top + height, MUTED, chart->note ? chart->note : "");
    canvas.height = MIN(canvas.height, end);
    canvas_write(&canvas, file);
    return STATUS_OK;
}
