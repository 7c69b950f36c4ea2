#include "views/axis.h"

#include "engine/base/numbers.h"
#include "views/text.h"

void extent_add(Extent *extent, double value) {
    if (!isfinite(value)) return;
    extent->low = fmin(extent->low, value);
    extent->high = fmax(extent->high, value);
    if (value > 0) extent->lowest_positive = fmin(extent->lowest_positive, value);
}

static double place_at(const Axis *axis, int index) {
    return axis->places ? axis->places[index] : index;
}

static void choose_unit(Axis *axis, double largest) {
    static const char *const TIMES[] = {"µs", "ms", "s"}, *const SIZES[] = {"B", "KiB", "MiB", "GiB"};
    axis->divisor = 1;
    axis->symbol = axis->unit == UNIT_RATIO ? "×" : NULL;
    if (axis->unit != UNIT_MICROSECONDS && axis->unit != UNIT_BYTES) return;
    const bool is_time = axis->unit == UNIT_MICROSECONDS;
    const double factor = is_time ? 1000 : 1024;
    int power = 0;
    for (; power < (is_time ? 2 : 3) && largest >= 2 * factor * axis->divisor; power++) axis->divisor *= factor;
    axis->symbol = is_time ? TIMES[power] : SIZES[power];
}

// 1, 2, 5, 10, 20 and so on, with 1 at rung 0.
static double ladder(int rung) {
    static const double STEPS[] = {1, 2, 5};
    const int decade = (int)floor(rung / 3.0);
    return STEPS[rung - 3 * decade] * pow(10, decade);
}

static int rung_above(double value) {
    int rung = 3 * (int)floor(log10(value));
    while (ladder(rung) < value * (1 - 1e-9)) rung++;
    return rung;
}

static void round_range(Axis *axis) {
    const double low = axis->low / axis->divisor, high = axis->high / axis->divisor;
    if (axis->log) {
        axis->low = ladder(rung_above(low * (1 + 1e-6)) - 1) * axis->divisor;
        axis->high = ladder(rung_above(high)) * axis->divisor;
    } else if (axis->unit != UNIT_COUNT || axis->from_zero) {
        const double step = ladder(rung_above((high - low) / 10));
        axis->low = floor(low / step + 1e-6) * step * axis->divisor;
        axis->high = ceil(high / step - 1e-6) * step * axis->divisor;
    }
}

void axis_fit(Axis *axis, Extent data) {
    for (int i = 0; i < axis->count; i++) extent_add(&data, place_at(axis, i));
    if (!isfinite(data.lowest_positive) || (axis->count && !axis->places)) axis->log = false;
    if (axis->fixed && !axis->log) {
        extent_add(&data, axis->least);
        extent_add(&data, axis->most);
    }
    if ((axis->from_zero && !axis->log) || data.low > data.high) extent_add(&data, 0);
    axis->low = axis->log ? fmin(fmax(data.lowest_positive, axis->log_floor), data.high) : data.low;
    axis->high = data.high;
    choose_unit(axis, fmax(fabs(data.low), fabs(data.high)));
    if (axis->high - axis->low <= 1e-9 * fmax(fabs(axis->high), 1e-90)) {
        const double margin = axis->log || fabs(axis->high) > 1e6 ? fabs(axis->high) / 2 : 1;
        if (axis->log || !axis->from_zero) axis->low -= margin;
        axis->high += margin;
    }
    if (!axis->count) {
        round_range(axis);
    } else if (!axis->places) {
        axis->low = -0.5;
        axis->high = axis->count - 0.5;
    }
}

double axis_share(const Axis *axis, double value) {
    if (value <= axis->low) return 0;
    const double share = axis->log ? log(value / axis->low) / log(axis->high / axis->low)
                                   : (value - axis->low) / (axis->high - axis->low);
    return fmin(share, 1);
}

static bool add_tick(Ticks *ticks, double place, Label label) {
    if (ticks->count == MOST_TICKS) return false;
    ticks->places[ticks->count] = place;
    ticks->labels[ticks->count++] = label;
    return true;
}

static bool add_number(Ticks *ticks, const Axis *axis, double shown) {
    const double place = shown * axis->divisor, slack = 1e-9 * (axis->log ? place : axis->high - axis->low);
    if (place < axis->low - slack || place > axis->high + slack) return true;
    const Label label = label_of("%.7g", shown + 0.0);
    return add_tick(ticks, place, axis->unit == UNIT_COUNT ? format_setting(label.text) : label);
}

// Ever sparser ticks as `sparseness` grows from 0. False if there are too many.
static bool propose(const Axis *axis, int sparseness, Ticks *ticks) {
    const double low = axis->low / axis->divisor, high = axis->high / axis->divisor;
    bool fits = true;
    if (axis->count) {
        for (int i = 0; i < axis->count && fits; i += sparseness + 1)
            fits = add_tick(ticks, place_at(axis, i), label_of("%s", axis->names[i]));
    } else if (axis->log) {
        for (int rung = rung_above(low); ladder(rung) <= high * (1 + 1e-9) && fits; rung++)
            if (!sparseness || rung % (3 * sparseness) == 0) fits = add_number(ticks, axis, ladder(rung));
    } else {
        const double step = axis->unit == UNIT_COUNT ? ldexp(1, MAX((int)ceil(log2((high - low) / 8)), 0) + sparseness)
                                                     : ladder(rung_above((high - low) / 8) + sparseness);
        for (int64_t i = (int64_t)floor(low / step); (double)i * step <= high + step / 2 && fits; i++)
            fits = add_number(ticks, axis, (double)i * step);
    }
    return fits;
}

static bool are_apart(const Axis *axis, const Ticks *ticks, double length, bool upright) {
    for (int i = 1; i < ticks->count; i++) {
        const double gap = (axis_share(axis, ticks->places[i]) - axis_share(axis, ticks->places[i - 1])) * length;
        const double widths = (text_width(ticks->labels[i].text) + text_width(ticks->labels[i - 1].text)) / 2.0;
        const double needed = (upright ? 1 : widths + 1) + (axis->count ? 0 : upright ? 0.6 : 2);
        if (gap < needed - 1e-6) return false;
    }
    return true;
}

Ticks axis_ticks(const Axis *axis, double length, bool upright) {
    Ticks ticks = {0};
    for (int sparseness = 0; sparseness < MAX(axis->count, 16); sparseness++) {
        if (propose(axis, sparseness, &ticks) && are_apart(axis, &ticks, length, upright)) break;
        ticks.count = 0;
    }
    return ticks;
}

Label axis_title(const Axis *axis) {
    if (!axis->label) return (Label){0};
    return axis->symbol ? label_of("%s (%s)", axis->label, axis->symbol) : label_of("%s", axis->label);
}

Label axis_spell(const Axis *axis, double value) {
    for (int i = 0; i < axis->count; i++)
        if (place_at(axis, i) == value) return label_of("%s", axis->names[i]);
    return format_value(axis->unit, value);
}
