#include "app/tui/layout.h"

#include "engine/base/numbers.h"

enum {
    WIDTH_FOR_TWO = 60,
    WIDTH_FOR_ALL = 100,
    HEIGHT_FOR_ALL = 26,
    CHART_WIDTH_FOR_ONE = 30,
    CHART_WIDTH_FOR_ALL = 60
};

Frame layout_frame(int width, int height) {
    const int status = height >= 2, hints = height >= 6, header = height >= 8, help = height >= 16;
    const int body = height - status - hints - header - help;
    return (Frame){.header = {0, 0, width, header},
                   .body = {0, header, width, body},
                   .help = {0, header + body, width, help},
                   .status = {0, header + body + help, width, status},
                   .hints = {0, height - hints, width, hints}};
}

// Two rows of two. With fewer charts the first, and then both, take a whole row.
static void tile(Rect space, int count, Rect *charts) {
    const int upper = count > 1 ? (space.height * 11 + 10) / 20 : space.height;
    const int in_upper = count == 4 ? 2 : 1;
    for (int i = 0; i < count; i++) {
        const bool is_upper = i < in_upper;
        const int across = is_upper ? in_upper : count - in_upper, place = is_upper ? i : i - in_upper;
        const int left = space.width * place / across, right = space.width * (place + 1) / across;
        charts[i] = (Rect){space.x + left, is_upper ? 0 : upper, right - left, is_upper ? upper : space.height - upper};
    }
}

Panes layout_panes(int width, int height, const Arrangement *arrangement) {
    Panes panes = {0};
    const bool alone =
        arrangement->zoomed || width < WIDTH_FOR_TWO || width - arrangement->side_width < CHART_WIDTH_FOR_ONE;
    if (!arrangement->charts || (alone && arrangement->side_focused)) {
        panes.side = (Rect){0, 0, width, height};
        return panes;
    }
    if (!alone) panes.side = (Rect){0, 0, arrangement->side_width, height};
    const Rect space = {panes.side.width, 0, width - panes.side.width, height};
    if (!alone && space.width >= CHART_WIDTH_FOR_ALL && width >= WIDTH_FOR_ALL && height >= HEIGHT_FOR_ALL) {
        tile(space, arrangement->charts, panes.charts);
    } else {
        panes.charts[arrangement->front] = space;
        panes.tabbed = arrangement->charts > 1;
    }
    return panes;
}

int layout_scroll(int first, int chosen, int count, int height) {
    first = MAX(MIN(first, chosen), chosen - height + 1);
    return MAX(MIN(first, count - height), 0);
}
