// A thread that owns a workbench and works through a list of tasks. The latest list wins. All these functions are for
// one other thread, and none but worker_stop waits for the engine.
#pragma once

#include "experiments/task.h"

// What came of a task. Cancelled tasks have none.
typedef struct TaskOutcome {
    uint64_t key;
    Status status;
    Error error;
    Result result;
    RunList runs;
    struct TaskOutcome *next; // for whoever holds it
} TaskOutcome;

void task_outcome_free(TaskOutcome *outcome);

typedef struct {
    bool busy;
    Stage stage; // of the running task
    double done; // of that stage, from 0 to 1
} WorkerState;

typedef struct Worker Worker;

// The thread inherits the caller's signal mask. `db_path` may be NULL, as for store_open.
Status worker_start(const char *db_path, BackendOpener *open_cuda, Worker **worker, Error *error);

// Cancels the work and waits for the thread. What its Python child wrote to standard error appears only now.
// Takes NULL too.
void worker_stop(Worker *worker);

// Replaces the tasks that have not finished; an empty list cancels. The running one carries on only as long as its
// stages are those that the first new task needs too.
Status worker_submit(Worker *worker, const Task *const *tasks, int count, Error *error);

// Becomes readable when there is an outcome or progress to show, until worker_take returns NULL.
int worker_descriptor(const Worker *worker);

// The oldest outcome, which the caller frees, or NULL.
TaskOutcome *worker_take(Worker *worker);

// Not busy only once every outcome has been taken.
WorkerState worker_state(Worker *worker);
