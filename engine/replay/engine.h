// Turns settings into a result. The engine owns the back ends and caches each stage by its own parameters, so a new
// budget redoes the plan and the step but never the index. One thread uses an engine at a time.
#pragma once

#include "engine/kernels/backend.h"
#include "engine/replay/focus.h"
#include "engine/replay/script_replay.h"
#include "engine/workloads/workload.h"

typedef struct Engine Engine;

// `open_cuda` comes from the layer above, which links the CUDA back end.
Status engine_create(BackendOpener *open_cuda, Engine **engine, Error *error);
void engine_destroy(Engine *engine);

// Without a host, --method python is refused.
void engine_host_scripts(Engine *engine, ScriptHost host);

// The back end for a value of --backend, opened on first use and owned by the engine.
Status engine_backend(Engine *engine, const char *name, Backend **backend, Error *error);

// What the settings' source holds. It lasts until the engine's next call.
Status engine_source(Engine *engine, const Settings *given, const WorkloadInfo **info, Error *error);

// Opens the source to learn its kind, then resolves as catalog_resolve does.
Status engine_resolve(Engine *engine, const Settings *given, Settings *resolved, Kind *kind, Error *error);

// For a caller that goes through its workloads in order: forgets all but the last one, and the stages of that one which
// recent runs have not used. Memory then stays flat however many runs follow.
void engine_trim(Engine *engine);

typedef struct {
    const Progress *progress; // may be NULL
    const char *save_path;    // a safetensors file for indices, output, basis and codes; may be NULL
    bool timing_only;         // leaves out the metrics that need a second method or a diagnostic pass
    bool explain;             // the result is that of engine/replay/explain.h, for the first layer that is chosen
    Focus focus;              // of that explanation
} RunOptions;

// Resolves the settings and runs them. Frees what `result` held, and on failure leaves it empty. `options` may be NULL.
Status engine_run(Engine *engine, const Settings *given, const RunOptions *options, Result *result, Error *error);
