#include "engine/workloads/workload.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "engine/base/numbers.h"
#include "engine/base/system.h"
#include "engine/base/value_list.h"
#include "engine/workloads/formats/folder.h"
#include "engine/workloads/formats/open_file.h"
#include "engine/workloads/formats/recording.h"
#include "engine/workloads/formats/samples.h"
#include "engine/workloads/generators/generator.h"
#include "engine/workloads/model_source.h"

static const Generator *const GENERATORS[] = {&NEEDLE_GENERATOR, &INDEXER_GENERATOR};

struct Workload {
    WorkloadInfo info;
    Settings settings; // the source and its own parameters, resolved
    const Generator *generator;
    Recording recording;
};

static const Generator *generator_named(const char *source) {
    for (int i = 0; source && i < COUNT_OF(GENERATORS); i++)
        if (strcmp(GENERATORS[i]->name, source) == 0) return GENERATORS[i];
    return NULL;
}

const Param *workload_params(const char *source) {
    const Generator *generator = generator_named(source);
    return generator ? generator->params : RECORDING_PARAMS;
}

const Param *workload_params_at(int index) {
    if (index < COUNT_OF(GENERATORS)) return GENERATORS[index]->params;
    return index == COUNT_OF(GENERATORS) ? RECORDING_PARAMS : NULL;
}

const char *workload_builtin(int index) {
    return index < COUNT_OF(GENERATORS) ? GENERATORS[index]->name : sample_name(index - COUNT_OF(GENERATORS));
}

Status workload_expand(const char *source, const Settings *given, Arena *arena, Sources *sources, Error *error) {
    return path_is_folder(source) ? folder_expand(source, recording_named_tensors(given), arena, sources, error)
                                  : text_list_add(&sources->names, source, arena, error);
}

Status workload_choose_layers(const WorkloadInfo *info, const char *set, Arena *arena, LayerChoice *choice,
                              Error *error) {
    const int *numbers = info->layer_numbers;
    *choice = (LayerChoice){.numbers = ARENA_NEW(arena, int, info->layer_count)};
    TRY(arena_check(arena, error));
    for (int place = 0; place < info->layer_count; place++)
        if (value_set_has(set, numbers[place])) choice->numbers[choice->count++] = numbers[place];
    for (char *end = NULL; set && isdigit((unsigned char)*set); set = end + (*end == ',')) {
        const int number = (int)strtol(set, &end, 10);
        if (workload_place(info, number) < 0)
            return FAIL(error, STATUS_BAD_INPUT, "there is no layer %d; the workload has %d, from layer %d to layer %d",
                        number, info->layer_count, numbers[0], numbers[info->layer_count - 1]);
    }
    return STATUS_OK;
}

static Status resolve(const Settings *given, Settings *resolved, Error *error) {
    const char *source = settings_get(given, "source");
    if (!source) return FAIL(error, STATUS_BAD_INPUT, "no workload was named");
    TRY(settings_set(resolved, "source", source, error));
    for (const Param *param = workload_params(source); param->name; param++) {
        const char *value = settings_get(given, param->name);
        char canonical[PARAM_TEXT_SIZE];
        TRY(param_parse(param, value ? value : param->initial, canonical, error));
        TRY(settings_set(resolved, param->name, canonical, error));
    }
    const int queries = settings_int(given, "queries", 0);
    return queries > 0 ? settings_set_integer(resolved, "queries", queries, error) : STATUS_OK;
}

static Status open_generated(Workload *workload, Error *error) {
    static const int ONLY_LAYER = 0;
    workload->info = (WorkloadInfo){
        .kind = workload->generator->kind, .generated = true, .layer_count = 1, .layer_numbers = &ONLY_LAYER};
    TRY(workload->generator->check(&workload->settings, &workload->info.layer_bytes, error));
    return system_check_memory("the workload", workload->info.layer_bytes, error);
}

static Status open_recorded(Workload *workload, Error *error) {
    Recording *recording = &workload->recording;
    TRY(recording_open(recording, &workload->settings, error));
    const Settings *metadata = &recording->set.metadata;
    int *numbers = ARENA_NEW(&recording->set.arena, int, recording->layer_count);
    TRY(arena_check(&recording->set.arena, error));
    for (int i = 0; i < recording->layer_count; i++) numbers[i] = recording->layers[i].number;
    double model_layers = 0, top_k = 0, queries = 0;
    TRY(reading_number(&recording->values, "layer_count", 0, 1e6, &model_layers, error));
    TRY(reading_number(&recording->values, "top_k", 1, MOST_KEYS, &top_k, error));
    TRY(reading_number(metadata, "queries", 1, MOST_KEYS, &queries, error));
    workload->info = (WorkloadInfo){.kind = recording->kind,
                                    .generated = settings_get(metadata, "generator") != NULL,
                                    .model_layers = (int)model_layers,
                                    .layer_count = recording->layer_count,
                                    .layer_numbers = numbers,
                                    .top_k = (int)top_k,
                                    .queries = (int)queries,
                                    .layer_bytes = recording_layer_bytes(recording),
                                    .unused = recording->unused,
                                    .recording = recording};
    const char *model = settings_get(metadata, "model");
    snprintf(workload->info.model, sizeof workload->info.model, "%s", model ? model : "");
    return STATUS_OK;
}

static Status open_source(Workload *workload, const Settings *settings, Error *error) {
    TRY(resolve(settings, &workload->settings, error));
    const char *source = settings_get(settings, "source");
    workload->generator = generator_named(source);
    if (workload->generator) return open_generated(workload, error);
    if (model_source_name(source))
        return FAIL(error, STATUS_BAD_INPUT,
                    "%s is a whole model, and this needs layers; 'keysieve capture' records some", source);
    if (strncmp(source, "gen:", 4) == 0)
        return FAIL(error, STATUS_BAD_INPUT, "there is no generator '%s'; there are gen:needle and gen:indexer",
                    source);
    return open_recorded(workload, error);
}

Status workload_open(const Settings *settings, Workload **workload, Error *error) {
    *workload = calloc(1, sizeof **workload);
    if (!*workload) return FAIL(error, STATUS_FAILED, "out of memory");
    const Status status = open_source(*workload, settings, error);
    if (status != STATUS_OK) {
        workload_close(*workload);
        *workload = NULL;
    }
    return status;
}

const WorkloadInfo *workload_info(const Workload *workload) {
    return &workload->info;
}

static Status load(Workload *workload, int place, const Progress *progress, Layer *layer, Error *error) {
    TRY(progress_report(progress, STAGE_WORKLOAD, 0, error));
    const Settings *settings = &workload->settings;
    if (workload->generator) {
        layer->kind = workload->generator->kind;
        layer->hash = XXH3_64bits_withSeed(settings->text, settings->used, workload->generator->revision);
        return workload->generator->generate(settings, progress, layer, error);
    }
    const Status status = recording_load(&workload->recording, place, layer, error);
    if (status != STATUS_OK) error_add_context(error, "%s", settings_get(settings, "source"));
    return status;
}

Status workload_load(Workload *workload, int place, const Progress *progress, Layer *layer, Error *error) {
    *layer = (Layer){0};
    const Status status = load(workload, place, progress, layer, error);
    if (status != STATUS_OK) arena_free(&layer->arena);
    return status;
}

Status workload_check_unchanged(const Workload *workload, Error *error) {
    return open_files_check(&workload->recording.set, error);
}

void workload_close(Workload *workload) {
    if (workload) recording_close(&workload->recording);
    free(workload);
}
