#include "views/run_summary.h"

#include <math.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/metric.h"
#include "engine/replay/cache_key.h"

typedef struct {
    uint64_t key, value;
} Version;

static bool follows(FactRole role, const char *name, const Param *row) {
    if (role == FACT_OF_METHOD) return strcmp(name, "method") == 0;
    const bool is_of_workload = !row || row->stage == STAGE_WORKLOAD;
    return role == FACT_OF_WORKLOAD ? is_of_workload && strcmp(name, "skip-queries") != 0
                                    : !is_of_workload && row->type == PARAM_PATH;
}

uint64_t run_version_key(const Result *run, FactRole role, const ParamList *params) {
    uint64_t key = role;
    for (Setting each = {0}; settings_next(&run->params, &each);)
        if (follows(role, each.name, role == FACT_OF_METHOD ? NULL : catalog_find(params, each.name)))
            key += key_with_text(key_with_text(0, each.name), each.value); // a sum, so that the order does not matter
    return key;
}

static int compare_versions(const void *a, const void *b) {
    const uint64_t first = ((const Version *)a)->key, second = ((const Version *)b)->key;
    return (first > second) - (first < second);
}

// Whether an earlier run with this key had another value. Without the memory to tell, the runs count as unlike.
static bool contradicts(RunSummary *summary, uint64_t key, uint64_t value) {
    Version *version = malloc(sizeof *version);
    if (!version) return true;
    *version = (Version){.key = key, .value = value};
    Version *const *kept = (Version *const *)tsearch(version, &summary->versions, compare_versions);
    if (kept && *kept == version) return false;
    free(version);
    return !kept || (*kept)->value != value;
}

// NULL if there is no room for another.
static SummaryField *find_field(RunSummary *summary, const char *name) {
    for (int i = 0; i < summary->field_count; i++)
        if (strcmp(summary->fields[i].name, name) == 0) return &summary->fields[i];
    if (summary->copies_names) name = arena_copy_text(&summary->arena, name);
    if (!name || summary->field_count == MOST_NAMES) return NULL;
    summary->fields[summary->field_count] = (SummaryField){.name = name};
    return &summary->fields[summary->field_count++];
}

static void add_field(RunSummary *summary, const Result *run, Setting setting, bool is_param) {
    SummaryField *field = find_field(summary, setting.name);
    if (!field || field->last_run == summary->run_count) return; // a parameter hides the fact of its name
    const uint64_t value = key_with_text(0, setting.value);
    const FactRole role = is_param ? FACT_SEPARATES : fact_role(setting.name);
    field->last_run = summary->run_count;
    field->is_param |= is_param;
    if (field->holders++ == 0) field->first = value;
    if (role <= FACT_SEPARATES)
        field->differs |= value != field->first;
    else if (!field->differs)
        field->differs = contradicts(summary, run_version_key(run, role, &summary->params), value);
}

void run_summary_add(RunSummary *summary, const Result *run) {
    if (summary->run_count++ == 0) summary->params = catalog_all();
    for (Setting each = {0}; settings_next(&run->params, &each);) add_field(summary, run, each, true);
    for (Setting each = {0}; settings_next(&run->facts, &each);) add_field(summary, run, each, false);
    const char *device = settings_get(&run->facts, "device");
    if (device)
        summary->devices_differ |=
            contradicts(summary, key_with_text(0, settings_get(&run->params, "backend")), key_with_text(0, device));
    for (int i = 0; METRICS[i].name; i++)
        if (!summary->reports[i]) summary->reports[i] = !isnan(result_number(run, METRICS[i].name));
}

void run_summary_free(RunSummary *summary) {
    tdestroy(summary->versions, free);
    summary->versions = NULL;
    arena_free(&summary->arena);
}

// A run lacks a parameter that has a default only where it does not apply. To lack one without a default is a choice.
static bool separates(const RunSummary *summary, const SummaryField *field) {
    if (!field->is_param) return field->differs && fact_role(field->name) != FACT_DESCRIBES;
    const Param *row = catalog_find(&summary->params, field->name);
    return field->differs ||
           (field->holders < summary->run_count && row && !row->initial && strcmp(row->name, "method") != 0);
}

Names run_summary_varying(const RunSummary *summary) {
    Names varying = {0};
    for (int pass = 0; pass < 3; pass++) // the method, the other parameters, and then facts
        for (const SummaryField *field = summary->fields; field < summary->fields + summary->field_count; field++) {
            const int place = strcmp(field->name, "method") == 0 ? 0 : field->is_param ? 1 : 2;
            if (place == pass && separates(summary, field)) names_add(&varying, field->name);
        }
    // The back end's name says enough, unless one back end ran on several devices.
    if (names_have(&varying, "backend") && !summary->devices_differ) names_remove(&varying, "device");
    return varying;
}

Names run_summary_fields(const RunSummary *summary) {
    Names names = {0};
    for (int i = 0; i < summary->field_count; i++) names_add(&names, summary->fields[i].name);
    return names;
}

Names run_summary_reported(const RunSummary *summary) {
    Names names = {0};
    for (int i = 0; METRICS[i].name; i++)
        if (summary->reports[i]) names_add(&names, METRICS[i].name);
    return names;
}
