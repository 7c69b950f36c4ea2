#include "app/cli/bench_tui/bench_tui.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "app/cli/bench_tui/session.h"
#include "app/cli/json.h"
#include "db/replicate.h"
#include "engine/base/clock.h"
#include "engine/base/numbers.h"
#include "views/table.h"

enum { REPEATS = 5, KEY_PRESSES = 100, STORED_RUNS = 100000, IDLE_MILLISECONDS = 2000 };

typedef enum {
    FIRST_FRAME,
    FIRST_RESULTS,
    BUDGET_CHANGE,
    KEY_PRESS,
    IDLE_CPU,
    OPEN_RUNS,
    FILTER_RUNS,
    MEASURES
} Measure;

// ncurses sends only what has changed. This is the only text that is sure to change when a run is stored and gets its
// number.
static const char NUMBERED[] = "#";

static const char *const NAMES[MEASURES][2] = {
    {"first_frame", "first frame"},
    {"first_results", "first results"},
    {"budget_change", "new budget at 128K keys"},
    {"key_press", "a key while the engine works"},
    {"idle_cpu", "CPU time in 2 idle seconds"},
    {"open_runs", "open Runs with 100,000"},
    {"filter_runs", "filter them"},
};

typedef struct {
    char folder[PATH_MAX], database[PATH_MAX];
    const char *backend;
    int counts[MEASURES];
    double samples[MEASURES][KEY_PRESSES]; // milliseconds
} TuiBench;

static double *next_sample(TuiBench *bench, Measure measure) {
    return &bench->samples[measure][bench->counts[measure]++];
}

static Status open_on(TuiBench *bench, Session *session, const char *keys, Error *error) {
    const char *words[] = {"keysieve", "--db", bench->database, "--backend", bench->backend, keys ? "--keys" : NULL,
                           keys,       NULL};
    return session_open(session, words, error);
}

static Status measure_start(TuiBench *bench, Error *error) {
    SCOPED_SESSION(session);
    const double start = clock_microseconds();
    double waited = 0;
    unlink(bench->database); // as on a first use
    TRY(open_on(bench, &session, NULL, error));
    TRY(session_time(&session, "", "quit", &waited, error));
    *next_sample(bench, FIRST_FRAME) = (clock_microseconds() - start) / 1000;
    TRY(session_time(&session, "", "cosine", &waited, error));
    *next_sample(bench, FIRST_RESULTS) = (clock_microseconds() - start) / 1000;
    return STATUS_OK;
}

// The number of keys read equals the budget, and is drawn with a comma only once the new numbers are there.
static Status measure_work(TuiBench *bench, Error *error) {
    static const int BUDGETS[REPEATS] = {2468, 1357, 2580, 3142, 2691};
    SCOPED_SESSION(session);
    TRY(open_on(bench, &session, "128K", error));
    TRY(session_time(&session, "", NUMBERED, &(double){0}, error));
    for (int i = 0; i < REPEATS; i++) {
        session_pass(&session, 1000);
        TRY(session_time(&session, label_of("=budget=%d\r", BUDGETS[i]).text, format_value(UNIT_COUNT, BUDGETS[i]).text,
                         next_sample(bench, BUDGET_CHANGE), error));
    }
    for (int i = 0; i < KEY_PRESSES; i++) {
        session_pass(&session, 20);
        TRY(session_time(&session, i % 2 ? "x" : "?", i % 2 ? "Parameters" : "Keys of", next_sample(bench, KEY_PRESS),
                         error));
    }
    return STATUS_OK;
}

// With small needle cells, so that the work ends soon.
static Status measure_idleness(TuiBench *bench, Error *error) {
    SCOPED_SESSION(session);
    TRY(open_on(bench, &session, "1K", error));
    TRY(session_time(&session, "", NUMBERED, &(double){0}, error));
    for (double before = -1; session_cpu_milliseconds(&session) > before + 100;) {
        before = session_cpu_milliseconds(&session);
        session_pass(&session, IDLE_MILLISECONDS);
    }
    const double before = session_cpu_milliseconds(&session);
    session_pass(&session, IDLE_MILLISECONDS);
    *next_sample(bench, IDLE_CPU) = session_cpu_milliseconds(&session) - before;
    return STATUS_OK;
}

// Ctrl-L has the whole screen drawn, so that the awaited text comes in one piece.
static Status measure_runs(TuiBench *bench, Error *error) {
    SCOPED_SESSION(session);
    TRY(open_on(bench, &session, NULL, error));
    TRY(session_time(&session, "", NUMBERED, &(double){0}, error));
    TRY(session_time(&session, "2\f", " runs ", next_sample(bench, OPEN_RUNS), error));
    return session_time(&session, "/bits=64 mass>0.1\r\f", " with bits", next_sample(bench, FILTER_RUNS), error);
}

static Status measure_all(TuiBench *bench, Error *error) {
    for (int i = 0; i < REPEATS; i++) TRY(measure_start(bench, error));
    TRY(measure_work(bench, error));
    TRY(measure_idleness(bench, error));
    Store *store = NULL;
    TRY(store_open(bench->database, &store, error));
    const Status status = store_replicate(store, STORED_RUNS, error);
    store_close(store);
    TRY(status);
    for (int i = 0; i < REPEATS; i++) TRY(measure_runs(bench, error));
    return STATUS_OK;
}

static int compare_samples(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static Status print_measures(TuiBench *bench, bool as_json, Error *error) {
    static const char *const HEADINGS[] = {"", "median", "worst", "samples"};
    SCOPED_TABLE(table);
    TRY(table_create(&table, 1 + MEASURES, COUNT_OF(HEADINGS), error));
    for (int i = 0; i < COUNT_OF(HEADINGS); i++) table_set_text(&table, 0, i, HEADINGS[i], NULL);
    json_t *array = json_array();
    for (int i = 0; i < MEASURES; i++) {
        const int count = bench->counts[i];
        qsort(bench->samples[i], (size_t)count, sizeof(double), compare_samples);
        const double median = 1000 * bench->samples[i][count / 2], worst = 1000 * bench->samples[i][count - 1];
        table_set_text(&table, 1 + i, 0, NAMES[i][1], NULL);
        table_set_number(&table, 1 + i, 1, UNIT_MICROSECONDS, median);
        table_set_number(&table, 1 + i, 2, UNIT_MICROSECONDS, worst);
        table_set_number(&table, 1 + i, 3, UNIT_COUNT, count);
        json_array_append_new(array, json_pack("{ss sf sf si}", "name", NAMES[i][0], "median_us", median, "worst_us",
                                               worst, "samples", count));
    }
    if (as_json)
        json_print(json_incref(array));
    else
        table_write(&table, TABLE_TEXT, stdout);
    json_decref(array);
    return STATUS_OK;
}

Status bench_tui(const Arguments *arguments, Error *error) {
    const char *backend = settings_get(&arguments->params, "backend"), *temporary = getenv("TMPDIR");
    for (Setting each = {0}; settings_next(&arguments->params, &each);)
        if (each.value != backend)
            return FAIL(error, STATUS_BAD_INPUT, "--%s does not apply to 'bench tui'", each.name);
    TuiBench bench = {.backend = backend ? backend : "auto"};
    const ParamList all = catalog_all();
    TRY(param_parse(catalog_find(&all, "backend"), bench.backend, (char[PARAM_TEXT_SIZE]){0}, error));
    snprintf(bench.folder, PATH_MAX, "%s/keysieve-XXXXXX", temporary && *temporary ? temporary : "/tmp");
    if (!mkdtemp(bench.folder)) return FAIL(error, STATUS_FAILED, "cannot make %s: %s", bench.folder, strerror(errno));
    snprintf(bench.database, PATH_MAX, "%s/runs.db", bench.folder);
    const Status status = measure_all(&bench, error);
    unlink(bench.database);
    rmdir(bench.folder);
    return status == STATUS_OK ? print_measures(&bench, arguments_have(arguments, "json"), error) : status;
}
