#include "views/export/gnuplot_axes.h"

#include "engine/base/numbers.h"
#include "views/text.h"

enum { LEGEND_SAMPLE = 5 }; // letters that a line's sample and the gaps around it take

static double plot_width(const Script *script) {
    return script->width - script->left - script->right;
}

static double plot_height(const Script *script) {
    return script->height - script->top - script->bottom;
}

static Ticks upright_ticks(const Script *script, const Axis *axis) {
    const bool numeric = !axis->count;
    return axis_ticks(axis, plot_height(script) / script->line / (numeric ? 1.1 : 0.9), true);
}

static double widest_label(const Script *script, const Ticks *ticks) {
    int widest = 0;
    for (int i = 0; i < ticks->count; i++) widest = MAX(widest, text_width(ticks->labels[i].text));
    return widest * script->letter * (widest > 8 ? 0.9 : 1);
}

// Where a trace's entry starts, in letters and lines. One past the last trace gives the end of the legend.
static ChartCursor legend_place(const Script *script, int index) {
    const Chart *chart = script->chart;
    const int letters = (int)(script->width / script->letter) - 2;
    ChartCursor place = {0};
    for (int i = 0; i < chart->trace_count; i++) {
        const int width = LEGEND_SAMPLE + (int)ceil(0.9 * text_width(chart->traces[i].name));
        if (place.column > 0 && place.column + width > letters) place = (ChartCursor){0, place.row + 1};
        if (i == index) break;
        place.column += width;
    }
    return place;
}

static int legend_lines(const Script *script) {
    return script->chart->trace_count > 1 ? legend_place(script, script->chart->trace_count).row + 1 : 0;
}

void script_lay_out(Script *script) {
    const Chart *chart = script->chart;
    script->legend_top = script->top;
    script->top += (legend_lines(script) + (chart->mark_name ? 1 : 0.4)) * script->line;
    script->bottom += 2.5 * script->line;
    // A figure grows downwards rather than crush its rows, and a few bars do not fill a whole one.
    const double rows = chart->y.count * script->line;
    const double wanted = chart->kind == CHART_BARS ? 2 * rows : fmax(plot_height(script), 10 * script->line);
    if (wanted > plot_height(script) || script->may_shrink) script->height += wanted - plot_height(script);
    // It also grows until the legend takes no more than a quarter of it.
    script->height = fmax(script->height, 4 * legend_lines(script) * script->line);
    const Ticks ticks = upright_ticks(script, &chart->y);
    script->left = fmin(widest_label(script, &ticks), script->width * 0.6) + 2 * script->letter;
    if (chart->y.label) script->left += 1.3 * script->line;
    script->right = (chart->kind == CHART_LINES ? 3 : 8) * script->letter;
    if (chart->kind != CHART_HEATMAP) return;
    const Ticks scale = upright_ticks(script, &chart->heat);
    script->right = 5 * script->letter + widest_label(script, &scale) + 1.3 * script->line;
}

static void write_ticks(const Script *script, const char *name, const Axis *axis, const Ticks *ticks) {
    fprintf(script->file, ticks->count ? "set %stics out nomirror scale 0.4, 0 (" : "unset %stics", name);
    for (int i = 0; i < ticks->count; i++) {
        if (i) fputs(", ", script->file);
        script_string(script, ticks->labels[i].text, true);
        fprintf(script->file, " %.10g", ticks->places[i] / axis->divisor);
    }
    fputs(ticks->count ? ")\n" : "\n", script->file);
}

static void write_range(const Script *script, const char *name, const Axis *axis, bool reversed) {
    const double low = axis->low / axis->divisor, high = axis->high / axis->divisor;
    // A little padding keeps the first and the last marker off the frame.
    const Chart *chart = script->chart;
    const bool marked = axis == &chart->x && chart->kind == CHART_LINES && chart->traces[0].style != TRACE_LINE;
    const double padding = !marked ? 0 : axis->log ? log(high / low) * 0.03 : (high - low) * 0.03;
    const double from = axis->log ? low / exp(padding) : low - padding,
                 to = axis->log ? high * exp(padding) : high + padding;
    fprintf(script->file, "set %srange [%.10g:%.10g]\n", name, reversed ? to : from, reversed ? from : to);
    if (axis->log) fprintf(script->file, "set logscale %s\n", name);
}

static void write_title(const Script *script, const Axis *axis, double x, double y, bool upright) {
    if (!axis->label) return;
    fputs("set label ", script->file);
    script_string(script, axis_title(axis).text, false);
    fprintf(script->file, " at screen %.4f, %.4f center%s\n", x / script->width, y / script->height,
            upright ? " rotate by 90" : "");
}

static void write_colour_box(const Script *script) {
    const Chart *chart = script->chart;
    const Ticks ticks = upright_ticks(script, &chart->heat);
    fputs("set palette defined (", script->file);
    for (int i = 0; i <= 8; i++)
        fprintf(script->file, "%s%d \"#%06X\"", i ? ", " : "", i, palette_heat(chart->scale, i / 8.0));
    fprintf(script->file, ")\nset colorbox vertical user noborder origin screen %.4f, %.4f size screen %.4f, %.4f\n",
            (script->width - script->right + script->letter) / script->width, script->bottom / script->height,
            1.4 * script->letter / script->width, plot_height(script) / script->height);
    write_range(script, "cb", &chart->heat, false);
    write_ticks(script, "cb", &chart->heat, &ticks);
    write_title(script, &chart->heat, script->width - 0.9 * script->line, script->bottom + plot_height(script) / 2,
                true);
}

void script_write_axes(const Script *script) {
    static const char *const FRAMES[] = {
        [CHART_LINES] = "set border 3 back\nset grid xtics ytics back linetype 1 linecolor rgb \"#E4E4E4\"\n",
        [CHART_BARS] = "set border 1\nset grid xtics back linetype 1 linecolor rgb \"#E4E4E4\"\n",
        [CHART_HEATMAP] = "unset border\n"};
    const Chart *chart = script->chart;
    const double crowding = chart->kind == CHART_HEATMAP ? 1.1 : 0.94; // labels of cells may sit closer
    const Ticks columns = axis_ticks(&chart->x, crowding * plot_width(script) / script->letter, false);
    const Ticks rows = upright_ticks(script, &chart->y);
    fputs(FRAMES[chart->kind], script->file);
    write_range(script, "x", &chart->x, false);
    write_range(script, "y", &chart->y, chart->kind != CHART_LINES);
    write_ticks(script, "x", &chart->x, &columns);
    write_ticks(script, "y", &chart->y, &rows);
    fputs("set xtics offset 0, 0.2\nset ytics offset 0.4, 0\n", script->file);
    write_title(script, &chart->x, script->left + plot_width(script) / 2, script->bottom - 2 * script->line, false);
    write_title(script, &chart->y, 0.9 * script->line, script->bottom + plot_height(script) / 2, true);
    if (chart->kind == CHART_HEATMAP) write_colour_box(script);
    fputs(legend_lines(script) ? "set key Left reverse samplen 1.5\n" : "unset key\n", script->file);
}

void script_write_entry(const Script *script, int trace) {
    const ChartCursor place = legend_place(script, trace);
    fputs(" title ", script->file);
    script_string(script, script->chart->traces[trace].name, false);
    if (!legend_lines(script)) return;
    fprintf(script->file, " at screen %.4f, %.4f",
            (place.column + LEGEND_SAMPLE - 0.5) * script->letter / script->width,
            1 - (script->legend_top + (place.row + 0.4) * script->line) / script->height);
}
