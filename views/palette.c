#include "views/palette.h"

#include <math.h>

#include "engine/base/numbers.h"

uint32_t palette_trace(int colour) {
    // Okabe and Ito's yellow and black would each vanish on one background, so a violet, an olive and a plum replace
    // them.
    static const uint32_t COLOURS[TRACE_COLOURS] = {0x0072B2, 0xE69F00, 0x009E73, 0xD55E00, 0xCC79A7,
                                                    0x56B4E9, 0x785EF0, 0x999933, 0xAA3377};
    return colour == TRACE_GREY ? 0x8A8A8A : COLOURS[colour % TRACE_COLOURS];
}

static int channel(uint32_t rgb, int index) {
    return (int)(rgb >> 8 * index & 0xFF);
}

uint32_t palette_heat(HeatScale scale, double share) {
    static const struct {
        int count;
        uint32_t stops[9];
    } SCALES[] = {
        [SCALE_VIRIDIS] = {9,
                           {0x440154, 0x472D7B, 0x3B528B, 0x2C728E, 0x21918C, 0x28AE80, 0x5EC962, 0xADDC30, 0xFDE725}},
        [SCALE_FIELD] = {3, {0xF0496E, 0xEBB839, 0x0CD79F}},
        [SCALE_DIFFERENCE] = {5, {0xB35806, 0xF1A340, 0xEEEEEE, 0x67A9CF, 0x2166AC}},
    };
    const uint32_t *stops = SCALES[scale].stops;
    const double place = fmin(fmax(share, 0), 1) * (SCALES[scale].count - 1);
    const int below = MIN((int)place, SCALES[scale].count - 2);
    uint32_t rgb = 0;
    for (int i = 0; i < 3; i++) {
        const int from = channel(stops[below], i), to = channel(stops[below + 1], i);
        rgb |= (uint32_t)lround(from + (to - from) * (place - below)) << 8 * i;
    }
    return rgb;
}

bool palette_is_dark(uint32_t rgb) {
    return 0.299 * channel(rgb, 2) + 0.587 * channel(rgb, 1) + 0.114 * channel(rgb, 0) < 120;
}

int16_t palette_terminal(uint32_t rgb) {
    if (channel(rgb, 0) == channel(rgb, 1) && channel(rgb, 1) == channel(rgb, 2))
        return (int16_t)(232 + MIN(MAX(channel(rgb, 0) - 3, 0) / 10, 23));
    int cube = 0; // its levels are 0, 95, 135, 175, 215 and 255
    for (int i = 2; i >= 0; i--) {
        const int value = channel(rgb, i);
        cube = cube * 6 + (value < 48 ? 0 : value < 115 ? 1 : (value - 35) / 40);
    }
    return (int16_t)(16 + cube);
}
