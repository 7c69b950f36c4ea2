#include "experiments/bench.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "app/cli/bench_tui/bench_tui.h"
#include "app/cli/json.h"
#include "app/cli/print.h"
#include "app/cli/warning.h"
#include "views/format.h"

typedef struct {
    json_t *points; // NULL unless under --json
    bool has_started;
} Printer;

typedef struct {
    char text[1024];
} Line;

static void printer_free(Printer *printer) {
    json_decref(printer->points);
}

static void add_item(Line *line, const char *name, const char *value) {
    const size_t used = strlen(line->text);
    if (*value) snprintf(line->text + used, sizeof line->text - used, "%s%s %s", used > 0 ? ", " : "", name, value);
}

static void print_values(const char *label, const Result *result, const char *const *names) {
    Line line = {0};
    for (; *names; names++) {
        const Metric metric = metric_or_plain(*names);
        add_item(&line, metric.label, format_value(metric.unit, result_number(result, *names)).text);
    }
    if (line.text[0]) print_field(label, "%s", line.text);
}

static void print_point(const BenchPoint *point) {
    const Result *result = point->result;
    Line settings = {0}, stages = {0};
    for (Setting each = {0}; settings_next(point->shown, &each);)
        add_item(&settings, each.name, format_setting(each.value).text);
    for (Setting each = {0}; settings_next(&result->facts, &each);)
        if (param_word_index("chosen_certificate|chosen_threshold|kernel|omits", each.name) >= 0)
            add_item(&settings, each.name, each.value);
    for (int i = 0; i < result->stages.count; i++)
        add_item(&stages, result->stages.items[i].name,
                 format_value(UNIT_MICROSECONDS, result->stages.items[i].value).text);
    putchar('\n');
    print_field(label_of("run %lld", (long long)result->id).text, "%s", settings.text);
    print_values("time", result,
                 (const char *[]){"step_us", "spread", "append_us", "refit_us", "dense_us", "speedup", NULL});
    if (isfinite(point->bytes_per_second))
        print_field("memory", "%s at %.1f GB/s, %.2f times the floor of %s",
                    format_value(UNIT_BYTES, result_number(result, "bytes_read")).text, point->bytes_per_second / 1e9,
                    result_number(result, "step_us") / point->floor_us,
                    format_value(UNIT_MICROSECONDS, point->floor_us).text);
    if (stages.text[0]) print_field("stages", "%s", stages.text);
    print_values("gains", result, (const char *[]){"fused_us", "fusion_gain", "screening_gain", NULL});
    print_values("screening", result,
                 (const char *[]){"retained", "survival", "recoveries", "workspace", "mismatches", NULL});
    print_values("once", result, (const char *[]){"index_us", "encode_us", "plan_us", "break_even", NULL});
}

// A point is printed as soon as it is done, since a whole table can take minutes.
static Status take_point(void *context, const BenchPoint *point, Error *error) {
    (void)error;
    Printer *printer = context;
    const Settings *facts = &point->result->facts;
    warn_of_reading(point->result);
    if (printer->points) {
        json_t *object = json_of_result(point->result, false);
        if (isfinite(point->bytes_per_second)) {
            json_object_set_new(object, "bytes_per_second", json_of_number(point->bytes_per_second));
            json_object_set_new(object, "floor_us", json_of_number(point->floor_us));
        }
        json_array_append_new(printer->points, object);
        return STATUS_OK;
    }
    if (!printer->has_started)
        print_field("device", "%s: %s, on %s data", settings_get(facts, "backend"), settings_get(facts, "device"),
                    settings_get(facts, "data"));
    printer->has_started = true;
    print_point(point);
    fflush(stdout);
    return STATUS_OK;
}

static Status bench(const Arguments *arguments, Error *error) {
    if (arguments->count && strcmp(arguments->operands[0], "tui") == 0) return bench_tui(arguments, error);
    SCOPED_WORKBENCH(workbench);
    SCOPED(printer_free) Printer printer = {.points = arguments_have(arguments, "json") ? json_array() : NULL};
    Settings lists;
    TRY(arguments_settings(arguments, arguments->operands[0], &lists, error));
    TRY(arguments_open_workbench(arguments, &workbench, error));
    TRY(bench_run(&workbench, &lists, &(BenchObserver){.finished = take_point, .context = &printer}, error));
    if (printer.points) json_print(json_incref(printer.points));
    return STATUS_OK;
}

static const Flag FLAGS[] = {FLAG_DB, FLAG_JSON, {0}};

const Command BENCH_COMMAND = {.name = "bench",
                               .operands = "[WORKLOAD|tui]",
                               .summary = "Times steps beside dense and the memory floor; any parameter may be a list",
                               .fewest = 0,
                               .most = 1,
                               .flags = FLAGS,
                               .takes_params = true,
                               .run = bench};
