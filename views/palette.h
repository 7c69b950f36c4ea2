// The colours of charts, as 0xRRGGBB. They read on light and on dark backgrounds.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    SCALE_VIRIDIS,    // safe for colour-blind readers and in grey print
    SCALE_FIELD,      // red, amber and green, as needle maps are usually drawn
    SCALE_DIFFERENCE, // orange below the middle, blue above it
} HeatScale;

enum { TRACE_GREY = -1, TRACE_COLOURS = 9 };

// Okabe and Ito's colours, which colour-blind readers can tell apart. They repeat after nine, which a GPU
// step's stages need.
uint32_t palette_trace(int colour);

// `share` runs from 0 to 1.
uint32_t palette_heat(HeatScale scale, double share);

// Whether text on this colour should be white.
bool palette_is_dark(uint32_t rgb);

// The nearest of a terminal's 256 colours.
int16_t palette_terminal(uint32_t rgb);
