#include "experiments/bench.h"

#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/value_list.h"
#include "engine/replay/catalog.h"

enum { MOST_POINTS = 4096 };

typedef struct {
    const char *source, *phase;
    Setting gpu[5], cpu[5];
    bool is_variant; // of the suite before it, so it is left out once keys or batch are asked for
} Suite;

// clang-format off
static const Suite SUITES[] = {
    {"gen:needle", NULL,
     {{"keys", "8K,32K,128K,512K,2M"}, {"heads", "32"}, {"kv-heads", "8"}, {"queries", "16"}},
     {{"keys", "8K,32K,128K"}, {"heads", "32"}, {"kv-heads", "8"}, {"queries", "16"}}},
    {"gen:indexer", "prefill",
     {{"keys", "128K,512K,1M"}, {"heads", "32,64"}, {"queries", "4096"}},
     {{"keys", "128K"}, {"heads", "32"}, {"queries", "128"}}},
    {"gen:indexer", "decode", {{"keys", "1M"}, {"queries", "2"}}, {{"keys", "128K"}, {"queries", "2"}}},
    {"gen:indexer", "decode",
     {{"keys", "128K"}, {"batch", "8"}, {"queries", "2"}},
     {{"keys", "16K"}, {"batch", "8"}, {"queries", "2"}}, true},
};
// clang-format on

typedef struct {
    Settings settings, shown;
} PlannedPoint;

typedef struct {
    Workbench *workbench;
    const Settings *typed;
    Settings applied; // the typed names that some point takes
    int count;
    PlannedPoint *points[MOST_POINTS];
    Arena arena;
} Bench;

static void bench_free(Bench *bench) {
    arena_free(&bench->arena);
}

// A parameter that one of the listed methods does not take would give the same point again.
static Status add_point(Bench *bench, const Settings *given, const Settings *listed, Error *error) {
    PlannedPoint point = {0};
    Kind kind;
    TRY(engine_resolve(bench->workbench->engine, given, &point.settings, &kind, error));
    TRY(settings_set(&point.shown, "method", settings_get(&point.settings, "method"), error));
    for (Setting each = {0}; settings_next(bench->typed, &each);)
        if (catalog_applied(&point.settings, each.name)) TRY(settings_set(&bench->applied, each.name, "", error));
    for (Setting each = {0}; settings_next(&point.settings, &each);)
        if (settings_get(listed, each.name)) TRY(settings_set(&point.shown, each.name, each.value, error));
    for (int i = 0; i < bench->count; i++)
        if (settings_equal(&bench->points[i]->settings, &point.settings)) return STATUS_OK;
    if (bench->count == MOST_POINTS)
        return FAIL(error, STATUS_BAD_INPUT, "a benchmark has at most %d points", MOST_POINTS);
    PlannedPoint *kept = bench->points[bench->count++] = ARENA_NEW(&bench->arena, PlannedPoint, 1);
    TRY(arena_check(&bench->arena, error));
    *kept = point;
    return STATUS_OK;
}

// Tries each value of the rows from `place` on, which are in order of stage.
static Status add_points(Bench *bench, const ParamList *rows, int place, const Settings *lists, Settings *given,
                         Error *error) {
    while (place < rows->count && !settings_get(lists, rows->rows[place]->name)) place++;
    if (place == rows->count) return add_point(bench, given, lists, error);
    const Param *row = rows->rows[place];
    SCOPED_ARENA(arena);
    ValueList values;
    TRY(value_list_parse(row, settings_get(lists, row->name), &arena, &values, error));
    for (int i = 0; i < values.count; i++) {
        TRY(settings_set(given, row->name, values.values[i], error));
        TRY(add_points(bench, rows, place + 1, lists, given, error));
    }
    return STATUS_OK;
}

static Status add_suite(Bench *bench, const char *source, const char *phase, const Setting *defaults, Error *error) {
    Settings lists = {0}, given = {0};
    for (; defaults && defaults->name; defaults++) TRY(settings_set(&lists, defaults->name, defaults->value, error));
    TRY(settings_merge(&lists, bench->typed, error));
    if (phase) TRY(settings_set(&lists, "phase", phase, error));
    settings_remove(&lists, "source");
    TRY(settings_set(&given, "source", source, error));
    TRY(settings_set(&given, "timing", "full", error));
    ParamList rows = catalog_all();
    // A generator's own row has the range that applies to it.
    for (const Param *own = workload_params(source); own->name; own++)
        for (int i = 0; i < rows.count; i++)
            if (strcmp(rows.rows[i]->name, own->name) == 0) rows.rows[i] = own;
    return add_points(bench, &rows, 0, &lists, &given, error);
}

// NULL if the lists leave it open.
static const char *implied_source(const Settings *lists) {
    const char *source = settings_get(lists, "source"), *methods = settings_get(lists, "method");
    if (source || !methods) return source ? source : settings_get(lists, "phase") ? "gen:indexer" : NULL;
    char first[NAME_SIZE] = {0};
    memcpy(first, methods, MIN(strcspn(methods, ","), sizeof first - 1));
    Kind kind = KIND_ATTENTION;
    catalog_method_kind(first, &kind);
    return kind == KIND_ATTENTION ? "gen:needle" : "gen:indexer";
}

static Status plan_points(Bench *bench, bool on_gpu, Error *error) {
    const Settings *typed = bench->typed;
    const char *source = implied_source(typed), *phases = settings_get(typed, "phase");
    if (!phases) phases = source ? "prefill" : "prefill,decode";
    for (int i = 0; i < COUNT_OF(SUITES); i++) {
        const Suite *suite = &SUITES[i];
        if ((source && strcmp(source, suite->source) != 0) || (suite->phase && !strstr(phases, suite->phase))) continue;
        if (suite->is_variant && (settings_get(typed, "keys") || settings_get(typed, "batch"))) continue;
        TRY(add_suite(bench, suite->source, suite->phase, on_gpu ? suite->gpu : suite->cpu, error));
    }
    if (bench->count == 0 && source) TRY(add_suite(bench, source, NULL, NULL, error));
    for (Setting each = {0}; settings_next(typed, &each);)
        if (!settings_get(&bench->applied, each.name))
            return FAIL(error, STATUS_BAD_INPUT, "--%s applies to none of these workloads and methods", each.name);
    return STATUS_OK;
}

static Status run_point(Workbench *workbench, const PlannedPoint *point, double peak, const BenchObserver *observer,
                        Error *error) {
    SCOPED_RESULT(result);
    Settings labels = {0};
    TRY(settings_set(&labels, "origin", "bench", error));
    const RunOptions options = {.timing_only = true};
    TRY(workbench_run(workbench, &point->settings, &labels, &options, &result, error));
    const double bytes =
        settings_is(&result.params, "phase", "prefill") ? NAN : values_get(&result.metrics, "bytes_read");
    const BenchPoint finished = {&result, &point->shown, bytes / values_get(&result.timings, "step_us") * 1e6,
                                 bytes / peak * 1e6};
    return observer->finished(observer->context, &finished, error);
}

Status bench_run(Workbench *workbench, const Settings *lists, const BenchObserver *observer, Error *error) {
    SCOPED(bench_free) Bench bench = {.workbench = workbench, .typed = lists};
    Backend *backend = NULL;
    double peak = 0;
    TRY(engine_backend(workbench->engine, settings_get(lists, "backend"), &backend, error));
    TRY(plan_points(&bench, backend->memory != &host_allocator, error));
    TRY(backend->read_bandwidth(backend, &peak, error));
    for (int i = 0; i < bench.count; i++) TRY(run_point(workbench, bench.points[i], peak, observer, error));
    return STATUS_OK;
}
