#include "views/export/gnuplot.h"

#include <inttypes.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "views/export/gnuplot_axes.h"
#include "views/export/gnuplot_plots.h"
#include "views/text.h"

static const double TITLE_SCALE = 1.15, NOTE_SCALE = 0.8;

// Wraps text to the figure's width from `top` down, and returns its height. Without `colour` it only measures.
static double write_caption(const Script *script, const char *text, double scale, double top, const char *colour) {
    const int letters = (int)((script->width - 2 * script->letter) / (script->letter * scale * 0.9));
    double height = 0;
    for (; text && *text; height += script->line * scale) {
        const int length = text_line_length(text, letters);
        if (colour) {
            char line[1024];
            snprintf(line, sizeof line, "%.*s", length, text);
            fputs("set label ", script->file);
            script_string(script, line, false);
            fprintf(script->file, " at screen %.4f, %.4f font \",%.3g\" textcolor rgb \"%s\"\n",
                    script->letter / script->width, 1 - (top + height + script->line * scale / 2) / script->height,
                    script->font * scale, colour);
        }
        text += length + (text[length] == ' ');
    }
    return height;
}

static void write_runs(const Script *script) {
    const Chart *chart = script->chart;
    fprintf(script->file, "# Written by keysieve from %d stored run%s", chart->run_count,
            chart->run_count == 1 ? ":" : "s:");
    for (int i = 0; i < chart->run_count; i++)
        fprintf(script->file, "%s %" PRId64, i % 16 == 0 ? "\n#  " : "", chart->runs[i]);
    fputs("\n# To redraw the figure, run gnuplot on this file.\n\n", script->file);
}

// Each terminal counts sizes, fonts and strokes in units of its own; these factors make the three look alike.
static void write_terminal(const Script *script, FigureFormat format, FigureSize size) {
    const double stroke = script->font / 8, dpi = format == FIGURE_SVG ? 96 : size == SIZE_COLUMN ? 300 : 200;
    fputs("set encoding utf8\nset terminal ", script->file);
    if (format == FIGURE_PDF)
        fprintf(script->file, "pdfcairo size %.3fin, %.3fin fontscale 0.75 linewidth %.3g", script->width,
                script->height, stroke);
    else if (format == FIGURE_PNG)
        fprintf(script->file, "pngcairo size %.0f, %.0f fontscale %.3g linewidth %.3g pointscale %.3g",
                script->width * dpi, script->height * dpi, dpi / 96, stroke * dpi / 144, dpi / 96);
    else
        fprintf(script->file, "svg size %.0f, %.0f fontscale 1.333 linewidth %.3g background \"white\"",
                script->width * dpi, script->height * dpi, stroke * dpi / 144);
    fprintf(script->file, " noenhanced font \"%s,%g\"\n", format == FIGURE_SVG ? "sans-serif" : "Sans", script->font);
}

void gnuplot_write(FILE *file, const Chart *chart, FigureFormat format, FigureSize size, const char *file_name) {
    static const struct {
        double width, height, font;
    } SIZES[] = {[SIZE_COLUMN] = {3.4, 2.7, 7}, [SIZE_PAGE] = {7, 4, 9}, [SIZE_SLIDE] = {9.6, 5.4, 14}};
    const double font = SIZES[size].font;
    Script script = {.file = file,
                     .chart = chart,
                     .width = SIZES[size].width,
                     .height = SIZES[size].height,
                     .font = font,
                     .letter = font * 0.64 / 72,
                     .line = font * 1.35 / 72};
    const double gap = script.line / 2, title = write_caption(&script, chart->title, TITLE_SCALE, 0, NULL);
    const double note = write_caption(&script, chart->note, NOTE_SCALE, 0, NULL);
    char warning[1024] = "";
    if (chart->warning) snprintf(warning, sizeof warning, "Warning: %s.", chart->warning);
    const double heading = title + write_caption(&script, chart->subject, NOTE_SCALE, 0, NULL);
    script.top = gap + heading + write_caption(&script, warning, 1, 0, NULL) + gap;
    script.bottom = note + gap;
    script.marker = font / (format == FIGURE_PDF ? 20 : format == FIGURE_PNG ? 15 : 17);
    script.may_shrink = size != SIZE_SLIDE;
    script_lay_out(&script);

    write_runs(&script);
    write_terminal(&script, format, size);
    char output[512];
    snprintf(output, sizeof output, "./%s", file_name); // a bare name that starts with | would be a command
    fputs("if (!exists(\"to_stdout\")) {\n    set output ", file);
    script_string(&script, output, false);
    fputs("\n}\n", file);
    write_caption(&script, chart->title, TITLE_SCALE, gap, "black");
    write_caption(&script, chart->subject, NOTE_SCALE, gap + title, "#555555");
    write_caption(&script, warning, 1, gap + heading, "#C0392B");
    write_caption(&script, chart->note, NOTE_SCALE, script.height - note - gap / 2, "#555555");
    fprintf(file, "set lmargin at screen %.4f\nset rmargin at screen %.4f\n", script.left / script.width,
            1 - script.right / script.width);
    fprintf(file, "set tmargin at screen %.4f\nset bmargin at screen %.4f\n", 1 - script.top / script.height,
            script.bottom / script.height);
    script_write_axes(&script);
    script_write_plot(&script);
}
