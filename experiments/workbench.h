// Two runners and the database that their runs go into: the engine replays recorded or generated layers, and a Python
// child runs a source that is spelled model:NAME. The command line calls it directly, the TUI through a worker.
#pragma once

#include "db/store.h"
#include "engine/replay/engine.h"
#include "experiments/model/capture.h"
#include "experiments/model/connection.h"
#include "experiments/point.h"

typedef struct Workbench {
    Engine *engine;
    Connection model;   // started by the first run that needs it
    ModelCapture dived; // the prompt of the last dive into a model
    Store *store;
} Workbench;

// `db_path` may be NULL, as for store_open. The workbench must stay where it is until it is closed.
Status workbench_open(Workbench *workbench, const char *db_path, BackendOpener *open_cuda, Error *error);
void workbench_close(Workbench *workbench);

// Runs and stores. `labels` are added to the run's facts, such as "origin" or the "grid" that it belongs to; may be
// NULL.
Status workbench_run(Workbench *workbench, const Settings *given, const Settings *labels, const RunOptions *options,
                     Result *result, Error *error);

// Stores a loaded run once more under other labels, with the fact "copy_of". Of equal runs only the newest counts.
Status workbench_store_again(Workbench *workbench, const Settings *labels, Result *result, Error *error);

// Resolves the settings, and gives the point that they would be on this machine with their files as they are now.
Status workbench_identify(Workbench *workbench, const Settings *given, Settings *resolved, PointId *id, Error *error);

// Makes the paths of existing files absolute, so that the stored run can be repeated from any folder.
Status workbench_make_paths_absolute(Settings *settings, Error *error);
