// BinaryPC's quantised query.
#pragma once

#include <float.h>
#include <math.h>

// Scales projections so that the largest magnitude is 127, and rounds them half away from zero. All become 0 if they
// are too small to scale or have overflowed. Returns what 1 now stands for, or 0 in that case.
static inline float quantise_projections(float *projections, int count) {
    float largest = 0;
    for (int i = 0; i < count; i++)
        largest = isfinite(projections[i]) ? fmaxf(largest, fabsf(projections[i])) : INFINITY;
    const float scale = largest > 128 / FLT_MAX ? 127 / largest : 0;
    for (int i = 0; i < count; i++) projections[i] = scale > 0 ? roundf(projections[i] * scale) : 0;
    return scale > 0 ? largest / 127 : 0;
}
