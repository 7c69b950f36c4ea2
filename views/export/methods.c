#include "views/export/methods.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/workloads/model_source.h"
#include "views/axis.h"
#include "views/text.h"

enum { MOST_LISTED = 12 };

// The names of `values` point into the runs. `condition` names a metric or timing that a run must have, or is NULL.
static Names distinct_values(Runs runs, const char *name, const char *condition) {
    Names values = {0};
    for (int i = 0; i < runs.count; i++) {
        const Result *run = runs.items[i];
        const char *fact = settings_get(&run->facts, name), *value = fact ? fact : settings_get(&run->params, name);
        if (value && !(condition && isnan(run_number(run, condition)))) names_add(&values, value);
    }
    return values;
}

// Writes "before A, B and C after", or nothing if there are no values.
static void write_values(FILE *file, const char *before, const Names *values, const char *after) {
    if (!values->count) return;
    fputs(before, file);
    for (int i = 0; i < MIN(values->count, MOST_LISTED); i++) {
        fputs(i == 0 ? "" : i + 1 == values->count ? " and " : ", ", file);
        text_write(file, values->items[i]);
    }
    fprintf(file, "%s%s", values->count > MOST_LISTED ? " and others" : "", after);
}

static void write_sentence(FILE *file, Runs runs, const char *before, const char *name, const char *after) {
    const Names values = distinct_values(runs, name, NULL);
    write_values(file, before, &values, after);
}

static void write_sources(FILE *file, Runs runs) {
    Names generated = {0}, recorded = {0}, models = {0};
    for (int i = 0; i < runs.count; i++) {
        const Result *run = runs.items[i];
        const char *source = run_text(run, "source"), *model = run_text(run, "model");
        if (!source || model_source_name(source) || !isnan(run_number(run, "accuracy"))) continue;
        names_add(settings_is(&run->facts, "data", "generated") ? &generated : &recorded, source);
        if (model) names_add(&models, model);
    }
    write_values(file, "Data from ", &generated, " is generated, not a model's. ");
    write_values(file, "Recorded activations come from ", &recorded, ". ");
    write_values(file, "They were captured from ", &models, ". ");
}

// One sentence from the runs that have the metric. Each clause is the text before a name's values, and the text after.
static void write_clauses(FILE *file, Runs runs, const char *metric, const char *const (*clauses)[3], int count) {
    for (int i = 0; i < count; i++) {
        const Names values = distinct_values(runs, clauses[i][1], metric);
        write_values(file, clauses[i][0], &values, clauses[i][2]);
    }
    if (distinct_values(runs, clauses[0][1], metric).count) fputs(". ", file);
}

static void write_answers(FILE *file, Runs runs) {
    static const char *const ACCURACY[][3] = {
        {"Accuracy is each task's own score of the greedy replies of ", "model", ""},
        {" (", "dtype", ")"},
        {", for the task ", "task", ""},
        {", with needles hidden in ", "text", ""},
        {", on the rows of ", "prompts", ""},
        {" (", "benchmark", ")"}};
    static const char *const DIVERGENCE[][3] = {
        {"KL, agreement and perplexity compare the next-token predictions of ", "model",
         " with those under its own attention"},
        {", for the task ", "task", ", on the same tokens: a text's true continuation, or else the model's own reply"}};
    write_clauses(file, runs, "accuracy", ACCURACY, COUNT_OF(ACCURACY));
    write_clauses(file, runs, "kl", DIVERGENCE, COUNT_OF(DIVERGENCE));
    if (distinct_values(runs, "cut", NULL).count) fputs("Prompts that were too long lost their middle. ", file);
}

static void write_revisions(FILE *file, Runs runs) {
    SCOPED_ARENA(arena);
    Names methods = {0};
    for (int i = 0; i < runs.count; i++) {
        const char *method = run_text(runs.items[i], "method"), *revision = run_text(runs.items[i], "revision");
        const Label label = label_of("%s (revision %s)", method ? method : "unknown", revision ? revision : "unknown");
        const char *kept = names_have(&methods, label.text) ? NULL : arena_copy_text(&arena, label.text);
        if (kept) names_add(&methods, kept);
    }
    write_values(file, "The methods are ", &methods, ". ");
    write_sentence(file, runs, "Departures from the papers: ", "departure", ". ");
}

static void write_timing(FILE *file, Runs runs) {
    Extent spread = EXTENT_EMPTY, samples = EXTENT_EMPTY;
    for (int i = 0; i < runs.count; i++) {
        extent_add(&spread, run_number(runs.items[i], "spread"));
        extent_add(&samples, run_number(runs.items[i], "samples"));
    }
    const Names caches = distinct_values(runs, "cache", "step_us"),
                efforts = distinct_values(runs, "timing", "step_us");
    write_values(file, "A time is that of one layer's step after a warm-up, with ", &caches, " caches");
    write_values(file, " and --timing ", &efforts,
                 ": the median for a decode step, and the mean for a prefill chunk. ");
    if (samples.high > 0) fprintf(file, "Each rests on at least %.0f samples. ", samples.low);
    if (spread.high >= 0)
        fprintf(file, "The interquartile range was at most %.1f%% of the median. ", 100 * spread.high);
    if (distinct_values(runs, "kernel", "step_us").count)
        fputs("Runs marked untuned use kernels that were not tuned, so their times say little about the method. ",
              file);
}

static void write_throughput(FILE *file, Runs runs) {
    static const char *const CLAUSES[][3] = {
        {"Tokens per second are those of the whole step of ", "model", ""},
        {", with ", "weights", " weights"},
        {", as the mean over ", "timed_tokens", " tokens"},
        {" (loop: ", "loop", ")"},
        {". The same loop timed the fastest dense attention, which was ", "dense_kernel", ". "}};
    for (int i = 0; i < COUNT_OF(CLAUSES); i++) {
        const Names values = distinct_values(runs, CLAUSES[i][1], "token_us");
        write_values(file, CLAUSES[i][0], &values, CLAUSES[i][2]);
    }
}

void write_methods(FILE *file, Runs runs) {
    write_sentence(file, runs, "The runs were made with keysieve ", "build", "");
    write_sentence(file, runs, " (back end: ", "backend", ")");
    write_sentence(file, runs, " on ", "device", ". ");
    write_revisions(file, runs);
    write_sentence(file, runs, "The costs of imported leave out its ", "omits", ". ");
    write_sources(file, runs);
    write_answers(file, runs);
    write_sentence(file, runs, "Generator seeds: ", "seed", ". ");
    write_sentence(file, runs, "Index seeds: ", "fit-seed", ". ");
    write_sentence(file, runs,
                   "Metrics are means over heads, layers and queries; queries per run: ", "evaluated_queries", ". ");
    write_timing(file, runs);
    write_throughput(file, runs);
    const Names reported = runs_reported(runs);
    if (names_have(&reported, "needle_recall"))
        fputs("Needle retention is the share of needle tokens that were chosen, not a model's accuracy. ", file);
}
