#include "views/export/gnuplot_plots.h"

#include "engine/base/numbers.h"
#include "views/export/gnuplot_axes.h"
#include "views/text.h"

static void write_style(const Script *script, const Trace *trace, int index) {
    static const int MARKERS[] = {7, 5, 13, 6, 4, 12, 2, 1, 3}; // so that lines differ in grey print too
    static const char *const STYLES[] = {[TRACE_LINE] = "lines linewidth 2",
                                         [TRACE_DASHED] = "lines linewidth 2 dashtype (6, 4)",
                                         [TRACE_POINTS] = "linespoints linewidth 2",
                                         [TRACE_DOTS] = "points",
                                         [TRACE_SPIKES] = "impulses linewidth 2"};
    fprintf(script->file, "with %s linecolor rgb \"#%06X\"", STYLES[trace->style], palette_trace(trace->colour));
    if (trace->colour >= TRACE_COLOURS && (trace->style == TRACE_LINE || trace->style == TRACE_POINTS))
        fprintf(script->file, " dashtype %d", 1 + trace->colour / TRACE_COLOURS); // its colour is an earlier line's
    if (trace->style == TRACE_POINTS || trace->style == TRACE_DOTS)
        fprintf(script->file, " pointtype %d pointsize %.3g", MARKERS[index % COUNT_OF(MARKERS)],
                script->marker * (trace->count > 100 ? 0.4 : 1));
}

static void write_mark(const Script *script) {
    const double x = script->chart->mark / script->chart->x.divisor,
                 share = axis_share(&script->chart->x, script->chart->mark);
    fprintf(script->file, "set arrow from first %.10g, graph 0 to first %.10g, graph 1 nohead back dashtype 3\n", x, x);
    fputs("set label ", script->file);
    script_string(script, script->chart->mark_name, false);
    fprintf(script->file, " at first %.10g, graph 1 offset 0, 0.6 %s\n", x,
            share < 0.2   ? "left"
            : share > 0.8 ? "right"
                          : "center");
}

static void write_lines(const Script *script) {
    const Chart *chart = script->chart;
    if (chart->mark_name) write_mark(script);
    for (int i = 0; i < chart->trace_count; i++) {
        const Trace *trace = &chart->traces[i];
        fprintf(script->file, "\n# x, y, error\n$line%d << END\n", i + 1);
        for (const Point *point = trace->points; point < trace->points + trace->count; point++)
            fprintf(script->file, "%.10g %.10g %.10g\n", point->x / chart->x.divisor, point->y / chart->y.divisor,
                    point->error / chart->y.divisor);
        fputs("END\n", script->file);
    }
    fputs("\nset clip two\nplot NaN notitle", script->file);
    for (int i = chart->trace_count - 1; i >= 0; i--) {
        const Trace *trace = &chart->traces[i];
        bool has_errors = false;
        for (int j = 0; j < trace->count; j++) has_errors |= trace->points[j].error > 0;
        if (has_errors)
            fprintf(script->file,
                    ", \\\n    $line%d using 1:($2-$3):(0):($3>0 ? 2*$3 : NaN) with vectors heads size screen 0.004, "
                    "90 fixed linecolor rgb \"#%06X\" notitle",
                    i + 1, palette_trace(trace->colour));
        fprintf(script->file, ", \\\n    $line%d using 1:2 ", i + 1);
        write_style(script, trace, i);
        script_write_entry(script, i);
    }
}

static void write_bars(const Script *script) {
    const Chart *chart = script->chart;
    for (int row = 0; row < chart->y.count; row++) {
        const double length = chart_bar_length(chart, row, chart->trace_count);
        const double drawn = chart_bar_drawn(chart, row, chart->trace_count);
        fputs("set label ", script->file);
        script_string(script, format_value(chart->x.unit, length).text, false);
        fprintf(script->file, " at %.10g, %d offset 0.5, 0 front\n", drawn / chart->x.divisor, row);
        if (drawn < length)
            fprintf(script->file,
                    "set arrow from %.10g, %g to %.10g, %g nohead front linewidth 5 linecolor rgb \"white\"\n",
                    0.86 * drawn / chart->x.divisor, row + 0.36, 0.89 * drawn / chart->x.divisor, row - 0.36);
    }
    for (int i = 0; i < chart->trace_count; i++) {
        fprintf(script->file, "\n# bar, from, to\n$stage%d << END\n", i + 1);
        for (int j = 0; j < chart->traces[i].count; j++) {
            const int row = (int)chart->traces[i].points[j].y;
            fprintf(script->file, "%d %.10g %.10g\n", row, chart_bar_drawn(chart, row, i) / chart->x.divisor,
                    chart_bar_drawn(chart, row, i + 1) / chart->x.divisor);
        }
        fputs("END\n", script->file);
    }
    fputs("\nset style fill solid 1 noborder\nplot NaN notitle", script->file);
    for (int i = 0; i < chart->trace_count; i++) {
        fprintf(script->file,
                ", \\\n    $stage%d using 2:1:2:3:($1-0.33):($1+0.33) with boxxyerror linecolor rgb \"#%06X\"", i + 1,
                palette_trace(chart->traces[i].colour));
        script_write_entry(script, i);
    }
}

static void write_heatmap(const Script *script) {
    const Chart *chart = script->chart;
    const double width = (script->width - script->left - script->right) / chart->x.count;
    const double height = (script->height - script->top - script->bottom) / chart->y.count;
    int widest = 1;
    fputs("\n# column, row, value\n$cells << END\n", script->file);
    for (int i = 0; i < chart->x.count * chart->y.count; i++) {
        if (chart->tiles[i].state != TILE_DONE) continue;
        widest = MAX(widest, text_width(chart_tile_label(chart, &chart->tiles[i]).text));
        fprintf(script->file, "%d %d %.10g\n", i % chart->x.count, i / chart->x.count,
                chart->tiles[i].value / chart->heat.divisor);
    }
    fputs("END\n\n", script->file);
    const double scale = fmin(0.9, fmin(width / (widest + 0.5) / script->letter, height / script->line));
    for (int i = 0; i < chart->x.count * chart->y.count && scale >= 0.65; i++) {
        const Tile *tile = &chart->tiles[i];
        const bool done = tile->state == TILE_DONE;
        fprintf(script->file, "set label \"%s\" at %d, %d center front font \",%.3g\" textcolor rgb \"%s\"\n",
                done ? chart_tile_label(chart, tile).text : "–", i % chart->x.count, i / chart->x.count,
                script->font * scale, done && palette_is_dark(chart_tile_colour(chart, tile)) ? "white" : "black");
    }
    fputs("set style fill solid 1 border linecolor rgb \"white\"\n"
          "plot $cells using 1:2:(0.5):(0.5):3 with boxxyerror fillcolor palette notitle",
          script->file);
}

void script_write_plot(const Script *script) {
    switch (script->chart->kind) {
    case CHART_LINES: write_lines(script); break;
    case CHART_BARS: write_bars(script); break;
    case CHART_HEATMAP: write_heatmap(script); break;
    }
    fputc('\n', script->file);
}
