#include "app/cli/print.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "app/cli/json.h"
#include "engine/base/numbers.h"
#include "views/figures.h"
#include "views/table.h"
#include "views/terminal/draw.h"
#include "views/text.h"

enum { LABEL_WIDTH = 18, USUAL_WIDTH = 80, WIDEST = 100 };

static int terminal_width(void) {
    struct winsize size;
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col >= 40 ? MIN(size.ws_col, WIDEST) : USUAL_WIDTH;
}

static Look terminal_look(void) {
    const char *kind = getenv("TERM");
    return look_for(isatty(STDOUT_FILENO) && kind && strstr(kind, "256"));
}

static void write_plain(const char *text) {
    const bool unicode = terminal_look().unicode;
    while (*text) {
        const uint32_t glyph = text_next(&text);
        glyph_write(stdout, unicode ? glyph : (uint32_t)glyph_ascii(glyph));
    }
}

void print_field(const char *label, const char *format, ...) {
    char text[2 * PARAM_TEXT_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    fputs("  ", stdout);
    write_plain(label);
    printf("%*s", MAX(1, LABEL_WIDTH - text_width(label)), "");
    write_plain(text);
    putchar('\n');
}

void print_paragraph(const char *label, const char *text) {
    const int width = terminal_width() - (label ? LABEL_WIDTH + 2 : 0);
    for (int length = 0; (length = text_line_length(text, width)) > 0; text += length + strspn(text + length, " ")) {
        char line[PARAM_TEXT_SIZE];
        snprintf(line, sizeof line, "%.*s", length, text);
        if (label) {
            print_field(label, "%s", line);
            label = "";
        } else {
            write_plain(line);
            putchar('\n');
        }
    }
}

// As many "name value" pairs on a line as fit.
static void print_pairs(const char *label, const Settings *settings, const char *skipped) {
    char line[2 * PARAM_TEXT_SIZE] = "";
    for (Setting each = {0}; settings_next(settings, &each);) {
        if (param_word_index(skipped, each.name) >= 0) continue;
        const int width = text_width(line) + text_width(each.name) + text_width(each.value) + 4;
        if (*line && width > terminal_width() - LABEL_WIDTH - 2) {
            print_field(label, "%s,", line);
            label = "";
            *line = '\0';
        }
        text_append(line, sizeof line, "%s%s %s", *line ? ", " : "", each.name, each.value);
    }
    if (*line) print_field(label, "%s", line);
}

static void print_values(const Values *values) {
    for (int i = 0; i < values->count; i++) {
        const Metric metric = metric_or_plain(values->items[i].name);
        print_field(metric.label, "%s", format_value(metric.unit, values->items[i].value).text);
    }
}

static const char *text_or_dash(const Settings *settings, const char *name) {
    const char *text = settings_get(settings, name);
    return text ? text : "-";
}

void print_run(const Arguments *arguments, const Result *result) {
    if (arguments_have(arguments, "json")) {
        json_print(json_of_result(result, true));
        return;
    }
    printf("Run %lld\n", (long long)result->id);
    print_field("workload", "%s (%s)", text_or_dash(&result->params, "source"), text_or_dash(&result->facts, "data"));
    print_field("method", "%s", text_or_dash(&result->params, "method"));
    print_field("back end", "%s, on %s", text_or_dash(&result->facts, "backend"),
                text_or_dash(&result->facts, "device"));
    print_pairs("parameters", &result->params, "source|method|backend");
    print_pairs("facts", &result->facts, "data|backend|device");
    putchar('\n');
    print_values(&result->metrics);
    print_values(&result->timings);
    for (int i = 0; i < result->stages.count; i++)
        print_field(i ? "" : "stages", "%s %s", result->stages.items[i].name,
                    format_value(UNIT_MICROSECONDS, result->stages.items[i].value).text);
    if (run_text(result, "omits"))
        print_field("caution", "the costs leave out the %s: give --selection-bytes and --selection-us",
                    run_text(result, "omits"));
    if (run_is_noisy(result)) print_field("caution", "the timing is noisy: repeat it on a quieter machine");
}

Status print_runs(const Arguments *arguments, Runs runs, Error *error) {
    if (arguments_have(arguments, "json")) {
        json_t *array = json_array();
        for (int i = 0; i < runs.count; i++) json_array_append_new(array, json_of_result(runs.items[i], true));
        json_print(array);
        return STATUS_OK;
    }
    if (runs.count == 0) return STATUS_OK;
    SCOPED_TABLE(table);
    TRY(table_of_runs(runs, true, &table, error));
    table_write(&table, TABLE_TEXT, stdout);
    return STATUS_OK;
}

Status print_chart(const Chart *chart, Error *error) {
    return draw_to_file(stdout, chart, terminal_width(), terminal_look(), error);
}

Status print_figure(const char *name, Runs runs, Error *error) {
    const Figure *figure = figure_find(name);
    const FigureAxes axes = {0};
    SCOPED_ARENA(arena);
    const Result **shown = ARENA_NEW(&arena, const Result *, runs.count);
    TRY(arena_check(&arena, error));
    int count = 0;
    for (int i = 0; i < runs.count; i++)
        if (figure->shows(runs.items[i], &axes)) shown[count++] = runs.items[i];
    if (count == 0) return STATUS_OK;
    SCOPED_CHART(chart);
    TRY(figure->build((Runs){.count = count, .items = shown}, &axes, &chart, error));
    putchar('\n');
    return print_chart(&chart, error);
}
