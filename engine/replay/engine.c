#include "engine/replay/engine.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine/base/numbers.h"
#include "engine/kernels/backend_set.h"
#include "engine/replay/attention.h"
#include "engine/replay/by_layer.h"
#include "engine/replay/catalog.h"
#include "engine/replay/declared_cost.h"
#include "engine/replay/explain_text.h"
#include "engine/replay/fold.h"
#include "engine/replay/indexer.h"
#include "engine/replay/method_files.h"
#include "engine/replay/run.h"
#include "engine/replay/unused_tensors.h"
#include "engine/workloads/formats/pending_file.h"
#include "engine/workloads/formats/safetensors.h"

// Enough for one run, and for the exact top-k of each of the dozen budgets that a sweep comes back to.
enum { STAGES_KEPT_FOR_A_LAYER = 40 };

struct Engine {
    BackendSet backends;
    Cache cache;
    ScriptHost scripts;
    int last_layers; // of the latest run
};

Status engine_create(BackendOpener *open_cuda, Engine **engine, Error *error) {
    *engine = malloc(sizeof **engine);
    if (!*engine) return FAIL(error, STATUS_FAILED, "out of memory");
    **engine = (Engine){.backends = backend_set_make(open_cuda), .cache.limit = SIZE_MAX};
    return STATUS_OK;
}

void engine_destroy(Engine *engine) {
    if (!engine) return;
    cache_clear(&engine->cache);
    backend_set_close(&engine->backends);
    free(engine);
}

// The cache may fill a third of the smallest memory in use, which leaves room for a run and its cold copies.
Status engine_backend(Engine *engine, const char *name, Backend **backend, Error *error) {
    TRY(backend_set_open(&engine->backends, name, backend, error));
    engine->cache.limit = engine->backends.least_free / 3;
    return STATUS_OK;
}

void engine_host_scripts(Engine *engine, ScriptHost host) {
    engine->scripts = host;
}

void engine_trim(Engine *engine) {
    cache_keep_recent(&engine->cache, STAGES_KEPT_FOR_A_LAYER * MAX(engine->last_layers, 2));
}

static void close_source(void *value) {
    workload_close(*(Workload **)value);
}

static Status open_source(Engine *engine, const Settings *settings, CacheEntry **entry, Error *error) {
    const char *source = settings_get(settings, "source");
    uint64_t key = key_with_file(key_with_text(0, source), source);
    if (strncmp(source, "gen:", 4) == 0) key = key_with_number(key, settings_int(settings, "queries", 0));
    for (const Param *param = workload_params(source); param->name; param++) {
        const char *value = settings_get(settings, param->name);
        char canonical[PARAM_TEXT_SIZE];
        if (value) TRY(param_parse(param, value, canonical, error));
        key = key_with_text(key, value ? canonical : param->initial);
    }
    cache_let_go(&engine->cache, NULL);
    TRY(cache_enter(&engine->cache, NULL, key, sizeof(Workload *), entry, error));
    if (!(*entry)->ready) TRY(workload_open(settings, (*entry)->value, error));
    (*entry)->release = close_source;
    (*entry)->is_source = true;
    (*entry)->ready = true;
    return STATUS_OK;
}

static Status resolve(Engine *engine, const Settings *given, Settings *resolved, CacheEntry **source, Error *error) {
    Settings settings = *given;
    if (!settings_get(&settings, "source"))
        TRY(settings_set(&settings, "source", catalog_all().rows[0]->initial, error));
    TRY(open_source(engine, &settings, source, error));
    const WorkloadInfo *info = workload_info(*(Workload **)(*source)->value);
    if (info->top_k > 0 && !settings_get(&settings, "top-k"))
        TRY(settings_set_integer(&settings, "top-k", info->top_k, error));
    return catalog_resolve(&settings, info->kind, resolved, error);
}

Status engine_source(Engine *engine, const Settings *given, const WorkloadInfo **info, Error *error) {
    CacheEntry *source = NULL;
    TRY(open_source(engine, given, &source, error));
    *info = workload_info(*(Workload **)source->value);
    return STATUS_OK;
}

Status engine_resolve(Engine *engine, const Settings *given, Settings *resolved, Kind *kind, Error *error) {
    CacheEntry *source = NULL;
    TRY(resolve(engine, given, resolved, &source, error));
    *kind = workload_info(*(Workload **)source->value)->kind;
    return STATUS_OK;
}

// A run over some layers of a source.
typedef struct {
    LayerRun run;             // of the layer in hand
    const Settings *settings; // of the whole run
    Settings layer_settings;
    CacheEntry *source;
    const Progress *progress; // the caller's
    LayerChoice layers;
    int done;
    Result *results; // one for each layer
    Arena arena;
    uint64_t hash, files_hash; // of the layers so far, and of the method's files; the latter is 0 without any
    Saved saved;
} Job;

static bool report_progress(void *context, Stage stage, double done) {
    const Job *job = context;
    return job->progress->update(job->progress->context, stage, (job->done + done) / job->layers.count);
}

static void end_job(Job *job) {
    for (int i = 0; job->results && i < job->layers.count; i++) result_free(&job->results[i]);
    arena_free(&job->arena);
    arena_free(&job->saved.arena);
    if (job->run.backend) job->run.backend->progress = NULL;
}

// Every layer is timed if the layers differ in their settings, or if they are an indexer's, whose time depends on its
// data. Otherwise the first sparse layer stands for all. A script has no kernel to time.
static bool is_timed(const Job *job) {
    if (settings_is(job->settings, "timing", "off") || settings_get(job->settings, "script")) return false;
    if (job->run.info->kind == KIND_INDEXER || settings_get(job->settings, "by-layer")) return true;
    const int dense_layers = settings_int(job->settings, "dense-layers", 0);
    int first_sparse = 0;
    while (first_sparse < job->layers.count - 1 && job->layers.numbers[first_sparse] < dense_layers) first_sparse++;
    return job->done == first_sparse;
}

static Status choose_setting(Job *job, int layer, Error *error) {
    job->layer_settings = *job->settings;
    if (settings_get(job->settings, "by-layer"))
        TRY(by_layer_settings(job->settings, layer, &job->layer_settings, error));
    job->run.settings = &job->layer_settings;
    job->run.method = method_find(settings_get(&job->layer_settings, "method"));
    return STATUS_OK;
}

// A capture may hold only some of a model's layers, so a setting for one that it lacks is named, and not refused.
static Status list_unused(Job *job, char *text, size_t size, Error *error) {
    const WorkloadInfo *info = job->run.info;
    TextList unused = {0};
    for (int i = 0; i < info->unused.count; i++) TRY(text_list_add(&unused, info->unused.items[i], &job->arena, error));
    for (int layer = -1; (layer = by_layer_next(job->settings, layer)) >= 0;)
        if (workload_place(info, layer) < 0)
            TRY(text_list_add(&unused, arena_print(&job->arena, "the setting of layer %d", layer), &job->arena, error));
    TRY(list_unused_tensors(job->settings, info->layer_numbers, info->layer_count, &job->arena, &unused, error));
    text_list_join(&unused, ", ", text, size);
    return STATUS_OK;
}

static Status run_layer(Job *job, Error *error) {
    LayerRun *run = &job->run;
    TRY(choose_setting(job, job->layers.numbers[job->done], error));
    const int place = workload_place(run->info, job->layers.numbers[job->done]);
    cache_let_go(run->cache, job->source);
    TRY(cache_enter(run->cache, job->source, (uint64_t)place, sizeof(Layer), &run->layer_entry, error));
    Layer *layer = run->layer_entry->value;
    if (!run->layer_entry->ready) {
        TRY(workload_load(*(Workload **)job->source->value, place, run->backend->progress, layer, error));
        run->layer_entry->arena = layer->arena;
        layer->arena = (Arena){0};
        run->layer_entry->ready = true;
    }
    run->layer = layer;
    run->timed = is_timed(job);
    job->saved.layer = job->layers.count > 1 ? layer->number : -1;
    job->hash = job->done == 0 ? layer->hash : key_with_number(job->hash, (int64_t)layer->hash);
    Result *result = &job->results[job->done];
    TRY(layer->kind == KIND_ATTENTION ? run_attention(run, result, error) : run_indexer(run, result, error));
    TRY(result_check(result, error));
    if (layer->number >= settings_int(run->settings, "dense-layers", 0)) declared_cost_add_time(run->settings, result);
    if (*layer->note) TRY(settings_set(&result->facts, "reading", layer->note, error));
    return run->timed ? settings_set_integer(&result->facts, "timed_layers", layer->number, error) : STATUS_OK;
}

static Status add_facts(Job *job, const Method *method, Settings *facts, Error *error) {
    const LayerRun *run = &job->run;
    char hash[17], files_hash[17], revision[12], unused[1024];
    TRY(list_unused(job, unused, sizeof unused, error));
    snprintf(files_hash, sizeof files_hash, "%016" PRIx64, job->files_hash);
    snprintf(hash, sizeof hash, "%016" PRIx64, job->hash);
    snprintf(revision, sizeof revision, "%d", method->revision);
    const Setting known[] = {
        {"kind", run->info->kind == KIND_ATTENTION ? "attention" : "indexer"},
        {"backend", run->backend->name},
        {"device", run->backend->device},
        {"build", KEYSIEVE_VERSION},
        {"revision", revision},
        {"input_hash", hash},
        {"files_hash", job->files_hash ? files_hash : NULL},
        {"data", run->info->generated ? "generated" : "recorded"},
        {"model", run->info->model[0] ? run->info->model : NULL},
        {"kernel", method->untuned && !settings_get(job->settings, "script") ? "untuned" : NULL},
        {"unused", *unused ? unused : NULL},
        {"departure", method->departure},
    };
    for (int i = 0; i < COUNT_OF(known); i++)
        if (known[i].value) TRY(settings_set(facts, known[i].name, known[i].value, error));
    return STATUS_OK;
}

static Status run_job(Engine *engine, const Settings *given, const RunOptions *options, Result *result, Error *error) {
    SCOPED(end_job) Job job = {.progress = options->progress};
    const Progress progress = {report_progress, &job};
    TRY(resolve(engine, given, &result->params, &job.source, error));
    const Method *method = method_find(settings_get(&result->params, "method"));
    job.settings = &result->params;
    job.run = (LayerRun){
        .cache = &engine->cache,
        .info = workload_info(*(Workload **)job.source->value),
        .scored = !options->timing_only || options->save_path,
        .focus = options->explain ? &options->focus : NULL,
        .scripts = &engine->scripts,
        .saved = options->save_path ? &job.saved : NULL,
    };
    TRY(workload_choose_layers(job.run.info, settings_get(&result->params, "layer"), &job.arena, &job.layers, error));
    MethodFiles files;
    TRY(method_files_list(&result->params, &job.arena, &files, error));
    const uint64_t files_state = method_files_state(files);
    TRY(method_files_hash(&engine->cache, files, &job.files_hash, error));
    if (options->save_path) TRY(pending_file_check(options->save_path, error));
    if (options->explain) job.layers.count = 1;
    engine->last_layers = job.layers.count;
    TRY(engine_backend(engine, settings_get(&result->params, "backend"), &job.run.backend, error));
    job.run.backend->progress = options->progress ? &progress : NULL;
    job.results = ARENA_NEW(&job.arena, Result, job.layers.count);
    TRY(arena_check(&job.arena, error));
    for (; job.done < job.layers.count; job.done++) TRY(run_layer(&job, error));
    TRY(workload_check_unchanged(*(Workload **)job.source->value, error));
    if (method_files_state(files) != files_state)
        return FAIL(error, STATUS_BAD_INPUT, "a file that the method reads changed during the run");

    result->created = time(NULL);
    TRY(add_facts(&job, method, &result->facts, error));
    const char *gpu_refusal = backend_set_gpu_refusal(&engine->backends);
    if (gpu_refusal && settings_is(&result->params, "backend", "auto"))
        TRY(settings_set(&result->facts, "gpu_refusal", gpu_refusal, error));
    if (options->explain) {
        TRY(result_include(result, job.results, error));
        return explain_add_text(job.run.info->recording, result, error);
    }
    TRY(fold_layers(job.results, job.layers.numbers, job.layers.count, result, error));
    TRY(result_check(result, error));
    TRY(declared_cost_mark(result, error));
    return options->save_path ? safetensors_write(options->save_path, job.saved.tensors, job.saved.count, NULL, error)
                              : STATUS_OK;
}

// A run that lacks memory is tried again after emptying the cache, which earlier runs may have filled.
static Status run_with_retry(Engine *engine, const Settings *given, const RunOptions *options, Result *result,
                             Error *error) {
    const bool was_empty = cache_bytes(&engine->cache) == 0;
    const Status status = run_job(engine, given, options, result, error);
    if (status == STATUS_OK || !error->lacks_memory) return status;
    cache_clear(&engine->cache);
    if (was_empty) return status;
    result_free(result);
    return run_with_retry(engine, given, options, result, error);
}

Status engine_run(Engine *engine, const Settings *given, const RunOptions *options, Result *result, Error *error) {
    SCOPED_RESULT(fresh);
    const Status status = run_with_retry(engine, given, options ? options : &(RunOptions){0}, &fresh, error);
    result_free(result);
    if (status != STATUS_OK) {
        TRY(backend_set_check_gpu(&engine->backends, error));
        return status;
    }
    *result = fresh;
    fresh.arena = (Arena){0};
    return STATUS_OK;
}
