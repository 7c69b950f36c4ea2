#include "views/runs.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/replay/cache_key.h"
#include "engine/replay/catalog.h"
#include "views/command_line.h"
#include "views/run_summary.h"
#include "views/text.h"

enum { MOST_SPELLED_LAYERS = 24, MOST_TOLD_APART = 32 };

const char *run_text(const Result *run, const char *name) {
    const char *value = settings_get(&run->params, name);
    return value ? value : settings_get(&run->facts, name);
}

const char *run_method(const Result *run) {
    return run_text(run, run_text(run, "script") ? "script" : "method");
}

double run_number(const Result *run, const char *name) {
    const double number = result_number(run, name);
    return isnan(number) ? settings_number(&run->facts, name, NAN) : number;
}

bool run_is_noisy(const Result *run) {
    return result_number(run, "spread") > NOISY_SPREAD;
}

// The one value that the runs have for a name; NULL if they have none or several.
static const char *shared_text(Runs runs, const char *name, bool *varies) {
    const char *shared = NULL;
    *varies = false;
    for (int i = 0; i < runs.count && !*varies; i++) {
        const char *value = run_text(runs.items[i], name);
        *varies = value && shared && strcmp(value, shared) != 0;
        if (value) shared = value;
    }
    return *varies ? NULL : shared;
}

Names runs_varying(Runs runs) {
    SCOPED_RUN_SUMMARY(summary);
    for (int i = 0; i < runs.count; i++) run_summary_add(&summary, runs.items[i]);
    return run_summary_varying(&summary);
}

bool name_is_version(const char *name) {
    return fact_role(name) > FACT_SEPARATES;
}

typedef struct {
    uint64_t key, value;
    int64_t id;
    int place;
} Sighting;

static int compare_sightings(const void *a, const void *b) {
    const Sighting *first = a, *second = b;
    if (first->key != second->key) return first->key < second->key ? -1 : 1;
    return (first->id < second->id) - (first->id > second->id);
}

// `sightings` and `values` have room for every run.
static void add_versions(Runs runs, const char *name, Sighting *sightings, uint64_t *values, uint64_t *versions) {
    const ParamList params = catalog_all();
    for (int i = 0; i < runs.count; i++)
        sightings[i] = (Sighting){.key = run_version_key(runs.items[i], fact_role(name), &params),
                                  .value = key_with_text(0, run_text(runs.items[i], name)),
                                  .id = runs.items[i]->id,
                                  .place = i};
    qsort(sightings, (size_t)runs.count, sizeof *sightings, compare_sightings);
    for (int i = 0, distinct = 0; i < runs.count; i++) {
        if (i > 0 && sightings[i].key != sightings[i - 1].key) distinct = 0;
        int age = 0;
        while (age < distinct && values[age] != sightings[i].value) age++;
        if (age == distinct) values[distinct++] = sightings[i].value;
        if (age) versions[sightings[i].place] += key_with_text((uint64_t)age, name);
    }
}

Status runs_find_versions(Runs runs, uint64_t *versions, Error *error) {
    SCOPED_ARENA(arena);
    Sighting *sightings = ARENA_NEW(&arena, Sighting, runs.count);
    uint64_t *values = ARENA_NEW(&arena, uint64_t, runs.count);
    TRY(arena_check(&arena, error));
    const Names varying = runs_varying(runs);
    for (int i = 0; i < runs.count; i++) versions[i] = 0;
    for (int i = 0; i < varying.count; i++)
        if (name_is_version(varying.items[i])) add_versions(runs, varying.items[i], sightings, values, versions);
    return STATUS_OK;
}

bool name_is_seed(const char *name) {
    const size_t length = strlen(name);
    return length >= 4 && strcmp(name + length - 4, "seed") == 0;
}

bool runs_agree(const Result *a, const Result *b, const Names *names) {
    for (int i = 0; i < names->count; i++) {
        const char *first = run_text(a, names->items[i]), *second = run_text(b, names->items[i]);
        if (first && second ? strcmp(first, second) != 0 : first != second) return false;
    }
    return true;
}

uint64_t run_hash(const Result *run, const Names *names) {
    uint64_t hash = 0;
    for (int i = 0; i < names->count; i++) hash = key_with_text(hash, run_text(run, names->items[i]));
    return hash;
}

// A long value goes by a hash, which tells it from others.
static Label by_layer_label(const char *value) {
    if (strlen(value) <= MOST_SPELLED_LAYERS) return label_of("layer %s", value);
    return label_of("by layer (%04" PRIx64 ")", key_with_text(0, value) >> 48);
}

Label setting_label(const char *name, const char *value) {
    if (strcmp(name, "device") == 0) return label_of("%s", value);
    if (strcmp(name, "by-layer") == 0) return by_layer_label(value);
    if (name_is_version(name)) return label_of("%s %.6s", name, value);
    if (param_word_index("method|source|script", name) >= 0) return format_setting(value);
    return label_of("%s %s", name, format_setting(value).text);
}

Label run_label(const Result *run, const Names *names) {
    Label label = {0};
    for (int i = 0; i < names->count; i++) {
        const bool is_method = strcmp(names->items[i], "method") == 0;
        const char *value = is_method ? run_method(run) : run_text(run, names->items[i]);
        if (value && !(strcmp(names->items[i], "script") == 0 && names_have(names, "method")))
            text_append(label.text, sizeof label.text, "%s%s", *label.text ? ", " : "",
                        setting_label(names->items[i], value).text);
    }
    const char *method = run_method(run);
    if (!*label.text && method) label = format_setting(method);
    return run_text(run, "omits") ? label_of("%.100s (selection not counted)", label.text) : label;
}

// Whether two of the runs agree on all the names but this one.
static bool tells_apart(Runs runs, const Names *names, const char *name) {
    Names others = *names;
    names_remove(&others, name);
    for (int i = 0; i < runs.count; i++)
        for (int j = 0; j < i; j++)
            if (runs_agree(runs.items[i], runs.items[j], &others) && !runs_agree(runs.items[i], runs.items[j], names))
                return true;
    return false;
}

Label run_label_telling(Runs runs, const Result *run, const Names *names) {
    const Result *items[MOST_TOLD_APART];
    Runs distinct = {.items = items};
    for (int i = 0; i < runs.count; i++) {
        int place = 0;
        while (place < distinct.count && !runs_agree(items[place], runs.items[i], names)) place++;
        if (place == MOST_TOLD_APART) return run_label(run, names);
        if (place == distinct.count) items[distinct.count++] = runs.items[i];
    }
    const Settings chosen = settings_without_defaults(&run->params);
    Names needed = *names;
    Names shown = *names;
    for (int i = names->count - 1; i >= 0; i--) {
        const char *name = names->items[i];
        if (!settings_get(&run->params, name) || param_word_index("source|method|backend", name) >= 0) continue;
        if (tells_apart(distinct, &needed, name)) continue;
        names_remove(&needed, name);
        if (!settings_get(&chosen, name) || param_word_index("timing|queries|skip-queries", name) >= 0)
            names_remove(&shown, name);
    }
    return run_label(run, &shown);
}

Label run_label_among(Runs runs, int index) {
    const Names varying = runs_varying(runs);
    const Result *run = runs.items[index];
    const Label label = run_label_telling(runs, run, &varying);
    for (int i = 0; i < runs.count; i++)
        if (i != index && run->id && runs_agree(run, runs.items[i], &varying))
            return label_of("#%" PRId64 " %s", run->id, label.text);
    return label;
}

// NULL unless every run names the same.
static const char *shared_model(Runs runs) {
    const char *model = runs.count ? run_text(runs.items[0], "model") : NULL;
    for (int i = 1; i < runs.count && model; i++)
        if (!settings_is(&runs.items[i]->facts, "model", model)) model = NULL;
    return model;
}

// Names what is not at its default, so that a figure of the refined fit or of one layer is not mistaken for one of the
// defaults.
static void add_changed_settings(const Result *run, Names *names) {
    const ParamList rows =
        catalog_for(&run->params, settings_is(&run->facts, "kind", "indexer") ? KIND_INDEXER : KIND_ATTENTION);
    for (int i = 0; i < rows.count; i++) {
        const Param *row = rows.rows[i];
        const bool matters = row->stage == STAGE_WORKLOAD ? param_word_index("layer|task", row->name) >= 0
                                                          : row->stage != STAGE_MEASURE && !name_is_seed(row->name);
        if (matters && row->initial && !settings_is(&run->params, row->name, row->initial)) names_add(names, row->name);
    }
}

void runs_describe(Runs runs, bool timed, char *text, size_t size) {
    Names named = {6, {"method", "script", "keys", "budget", "bits", "top-k"}};
    bool varies = false, generated = false, untuned = false, noisy = false;
    bool has_random_weights = false;
    for (int i = 0; i < runs.count; i++) {
        generated |= settings_is(&runs.items[i]->facts, "data", "generated");
        has_random_weights |= settings_is(&runs.items[i]->params, "weights", "random");
        untuned |= settings_is(&runs.items[i]->facts, "kernel", "untuned");
        noisy |= run_is_noisy(runs.items[i]);
        add_changed_settings(runs.items[i], &named);
    }
    if (runs.count && run_text(runs.items[0], "weights")) names_add(&named, "batch");
    const Names varying = runs_varying(runs);
    if (!names_have(&varying, "by-layer")) names_add(&named, "by-layer");
    if (names_have(&varying, "script")) names_remove(&named, "script");
    if (timed) names_add(&named, "device");
    const char *source = shared_text(runs, "source", &varies);
    const char *model = source ? NULL : shared_model(runs);
    snprintf(text, size, "%s%s%s%s", source ? format_setting(source).text : "several workloads", model ? " from " : "",
             model ? format_setting(model).text : "",
             !generated                     ? ""
             : has_random_weights && source ? " (random weights)"
             : source                       ? " (generated data)"
                                            : " (with generated data)");
    for (int i = 0; i < named.count; i++) {
        const char *value = shared_text(runs, named.items[i], &varies);
        if (value) text_append(text, size, ", %s", setting_label(named.items[i], value).text);
    }
    if (timed && untuned) text_append(text, size, ", with untuned kernels");
    if (timed && noisy) text_append(text, size, ", with noisy timings");
}

Names runs_reported(Runs runs) {
    Names names = {0};
    for (const Metric *metric = METRICS; metric->name; metric++)
        for (int i = 0; i < runs.count; i++)
            if (!isnan(result_number(runs.items[i], metric->name))) names_add(&names, metric->name);
    return names;
}

const char *reported_quality(const Names *reported) {
    return names_have(reported, "tail_estimate") && names_have(reported, "output_error") ? "output_error" : "mass";
}

bool reported_is_headline(const Names *reported, const char *name) {
    return metric_is_headline(name) || strcmp(name, reported_quality(reported)) == 0;
}

const char *runs_quality(Runs runs) {
    const Names reported = runs_reported(runs);
    return reported_quality(&reported);
}

const char *runs_most_varied(Runs runs) {
    const Names varying = runs_varying(runs);
    const char *chosen = NULL;
    for (int i = 0, most = 0; i < varying.count; i++) {
        Names values = {0};
        for (int run = 0; run < runs.count; run++) {
            const char *value = run_text(runs.items[run], varying.items[i]);
            if (value) names_add(&values, value);
        }
        if (values.count <= most || name_is_seed(varying.items[i]) || name_is_version(varying.items[i]) ||
            strcmp(varying.items[i], "timing") == 0)
            continue;
        chosen = varying.items[i];
        most = values.count;
    }
    return chosen;
}
