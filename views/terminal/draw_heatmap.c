// Tiles grow to fill the area. Where there are more tiles than cells, a cell shows the lowest of those that it covers.
#include <string.h>

#include "engine/base/numbers.h"
#include "views/terminal/drawers.h"
#include "views/text.h"

// How `count` tiles fall on one side of the area: in `blocks` blocks of `size` cells, each of `merged` tiles.
typedef struct {
    int blocks, size, merged;
} Tiling;

static Tiling tile_side(int count, int cells, int largest) {
    const int merged = CEIL_DIV(count, MAX(cells, 1)), blocks = CEIL_DIV(count, merged);
    return (Tiling){blocks, MAX(MIN(cells / blocks, largest), 1), merged};
}

static const Tile *lowest_tile(const Chart *chart, Rect tiles) {
    const Tile *lowest = chart_tile(chart, tiles.x, tiles.y);
    for (int row = tiles.y; row < MIN(tiles.y + tiles.height, chart->y.count); row++)
        for (int column = tiles.x; column < MIN(tiles.x + tiles.width, chart->x.count); column++) {
            const Tile *tile = chart_tile(chart, column, row);
            if (tile->state == TILE_DONE && (lowest->state != TILE_DONE || tile->value < lowest->value)) lowest = tile;
        }
    return lowest;
}

static uint32_t shade(double share) {
    return share >= 0.9 ? L'█' : share >= 0.7 ? L'▓' : share >= 0.4 ? L'▒' : L'░';
}

static Style heat_style(uint32_t rgb) {
    return (Style){.ink = palette_is_dark(rgb) ? 231 : 16, .paper = palette_terminal(rgb)};
}

static void draw_tile(Area area, const Chart *chart, const Tile *tile, bool chosen) {
    const int middle = (area.height - 1) / 2;
    Style style = tile->state == TILE_FAILED ? BAD : MUTED;
    if (tile->state != TILE_DONE) {
        const uint32_t glyph = tile->state == TILE_FAILED ? '!' : tile->state == TILE_PENDING ? '?' : ' ';
        area_put(area, (area.width - 1) / 2, middle, style, glyph == '?' && area.canvas->look.unicode ? L'·' : glyph);
    } else if (area.canvas->look.colour) {
        style = heat_style(chart_tile_colour(chart, tile));
        area_fill(area, style, ' ');
        const Label label = chart_tile_label(chart, tile);
        if (area.width > MAX(text_width(label.text), 4))
            area_text_centred(area, area.width / 2, middle, style, label.text);
    } else {
        area_fill(area, PLAIN, shade(axis_share(&chart->heat, tile->value)));
        if (area.width >= 9)
            area_text_centred(area, area.width / 2, middle, PLAIN,
                              label_of(" %s ", chart_tile_label(chart, tile).text).text);
    }
    if (!chosen) return;
    style = area.canvas->look.colour && tile->state == TILE_DONE ? style : CHOSEN;
    style.flags |= STYLE_BOLD | (area.canvas->look.colour && tile->state == TILE_DONE ? STYLE_REVERSE : 0);
    area_put(area, 0, middle, style, '[');
    area_put(area, area.width - 1, middle, style, area.width > 1 ? ']' : L'◆');
}

static void draw_scale(Area area, const Chart *chart) {
    const Axis *heat = &chart->heat;
    int x = 0;
    if (area.canvas->look.colour) {
        enum { SWATCHES = 10 };
        x = area_print(area, x, 0, MUTED, "%g ", heat->low / heat->divisor);
        for (int i = 0; i < SWATCHES; i++)
            area_put(area, x++, 0, heat_style(palette_heat(chart->scale, i / (SWATCHES - 1.0))), ' ');
        x = area_print(area, x, 0, MUTED, " %g ", heat->high / heat->divisor);
    } else {
        static const double FLOORS[] = {0, 0.4, 0.7, 0.9};
        for (int i = 0; i < COUNT_OF(FLOORS); i++) {
            area_put(area, x, 0, PLAIN, shade(FLOORS[i]));
            x = area_print(area, x + 1, 0, MUTED, " %.2g+ ",
                           (heat->low + FLOORS[i] * (heat->high - heat->low)) / heat->divisor);
        }
    }
    area_text(area, x + 1, 0, MUTED, axis_title(heat).text);
}

void draw_heatmap(Area area, const Chart *chart, const ChartCursor *cursor) {
    if (!chart->x.count || !chart->y.count) return;
    const int gutter = MIN(widest_name(&chart->y), area.width / 4) + 1;
    const int titled = area.height >= MIN(chart->y.count, 8) + 4;
    const Tiling across = tile_side(chart->x.count, area.width - gutter, 14);
    const Tiling down = tile_side(chart->y.count, area.height - 2 - 2 * titled, 3);
    for (int row = 0; row < down.blocks; row++) {
        const int y = titled + row * down.size;
        area_text_right(area, gutter - 1, y + (down.size - 1) / 2, MUTED, chart->y.names[row * down.merged]);
        for (int column = 0; column < across.blocks; column++) {
            const Rect tiles = {column * across.merged, row * down.merged, across.merged, down.merged};
            const bool chosen = cursor && cursor->column / across.merged == column && cursor->row / down.merged == row;
            draw_tile(area_part(area, (Rect){gutter + column * across.size, y, across.size, down.size}), chart,
                      lowest_tile(chart, tiles), chosen);
        }
    }
    const int floor = titled + down.blocks * down.size, stride = widest_name(&chart->x) / across.size + 1;
    for (int column = 0; column < across.blocks; column += stride)
        area_text_centred(area, gutter + column * across.size + across.size / 2, floor, MUTED,
                          chart->x.names[column * across.merged]);
    if (titled) {
        area_print(area, 0, 0, MUTED, "%s%s", chart->y.label,
                   across.merged * down.merged > 1 ? " (lowest in each cell)" : "");
        area_text_centred(area, gutter + across.blocks * across.size / 2, floor + 1, MUTED, chart->x.label);
    }
    draw_scale(area_part(area, (Rect){0, floor + 1 + titled, area.width, 1}), chart);
}
