// Stacked bars that run to the right, and under them the layers of the bar under the cursor.
#include "engine/base/numbers.h"
#include "views/terminal/drawers.h"
#include "views/text.h"

// Without colour a layer is drawn in a letter of its own.
static uint32_t layer_glyph(Area area, int layer) {
    return area.canvas->look.colour && area.canvas->look.unicode ? L'█' : (uint32_t)('a' + layer);
}

static void draw_bar(Area area, const Chart *chart, int row, double longest) {
    const double whole = chart_bar_length(chart, row, chart->trace_count);
    const double cells = longest > 0 ? MAX(area.width - 8, 1) / longest : 0;
    int x = 0;
    for (int layer = 0; layer < chart->trace_count; layer++) {
        const double end = chart_bar_drawn(chart, row, layer + 1);
        for (; end > 0 && x < MAX(lround(end * cells), 1); x++)
            area_put(area, x, 0, trace_style(&chart->traces[layer]), layer_glyph(area, layer));
    }
    if (chart_bar_drawn(chart, row, chart->trace_count) < whole) area_text(area, MAX(x - 4, 0), 0, MUTED, "//");
    area_text(area, x + 1, 0, STRONG, format_value(chart->x.unit, whole).text);
}

// As a list with figures if there is room, or else as names alone.
static void draw_layers(Area area, const Chart *chart, int row, int chosen) {
    const bool listed = area.height >= chart->trace_count;
    const double whole = chart_bar_length(chart, row, chart->trace_count);
    int x = 0, y = 0, widest = 0;
    for (int i = 0; i < chart->trace_count; i++) widest = MAX(widest, text_width(chart->traces[i].name));
    for (int i = 0; i < chart->trace_count; i++) {
        const Trace *layer = &chart->traces[i];
        if (x > 0 && (listed || x + 2 + text_width(layer->name) > area.width)) {
            x = 0;
            y++;
        }
        area_put(area, x, y, trace_style(layer), layer_glyph(area, i) == L'█' ? L'■' : layer_glyph(area, i));
        x = area_text(area, x + 2, y, i == chosen ? CHOSEN : PLAIN, layer->name) + 2;
        const double length = chart_bar_length(chart, row, i + 1) - chart_bar_length(chart, row, i);
        if (!listed || length <= 0 || area.width < widest + 18) continue;
        area_text_right(area, widest + 12, y, PLAIN, format_value(chart->x.unit, length).text);
        area_text_right(area, widest + 18, y, MUTED, label_of("%.0f%%", 100 * length / whole).text);
    }
}

void draw_bars(Area area, const Chart *chart, const ChartCursor *cursor) {
    const int rows = chart->y.count, gutter = MIN(widest_name(&chart->y), area.width / 3) + 1;
    const int pitch = area.height > 2 * rows + chart->trace_count ? 2 : 1;
    const int shown = MIN(rows, MAX(area.height - 2, 1)), first = cursor ? MAX(cursor->row - shown + 1, 0) : 0;
    const int top = pitch - 1;
    double longest = 0;
    for (int row = 0; row < rows; row++) longest = fmax(longest, chart_bar_drawn(chart, row, chart->trace_count));
    for (int i = 0; i < shown; i++) {
        const int row = first + i, y = top + i * pitch;
        area_text(area_part(area, (Rect){0, y, gutter - 1, 1}), 0, 0, cursor && cursor->row == row ? CHOSEN : PLAIN,
                  chart->y.names[row]);
        draw_bar(area_part(area, (Rect){gutter, y, area.width, 1}), chart, row, longest);
    }
    if (chart->trace_count == 1) return;
    const int below = top + (shown - 1) * pitch + 2;
    draw_layers(area_part(area, (Rect){0, below, area.width, area.height}), chart, cursor ? cursor->row : 0,
                cursor ? cursor->column : -1);
}
