#include "experiments/worker.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "engine/replay/catalog.h"
#include "experiments/workbench.h"

static const double MICROSECONDS_BETWEEN_UPDATES = 1e5;

typedef struct {
    Task *tasks;
    uint64_t *keys;
    int next, count;
    Arena arena;
} Queue;

struct Worker {
    Workbench workbench; // the thread's own, as are the next four
    Task running;
    double last_update;
    Progress progress;
    FILE *messages; // what Python has printed, which would garble the screen; may be NULL

    pthread_t thread;
    int descriptor;
    pthread_mutex_t lock; // guards the rest
    pthread_cond_t has_work;
    Queue queue; // a task stays at its head while it runs
    uint64_t running_key;
    TaskOutcome *outcomes;
    WorkerState state;
    bool stopping;
};

void task_outcome_free(TaskOutcome *outcome) {
    if (!outcome) return;
    result_free(&outcome->result);
    run_list_free(&outcome->runs);
    free(outcome);
}

static bool have_same_inputs(const Settings *a, const Settings *b, Stage stage) {
    const ParamList all = catalog_all();
    for (int i = 0; i < all.count; i++) {
        const char *name = all.rows[i]->name, *value = settings_get(a, name);
        const bool is_input = all.rows[i]->stage <= stage || strcmp(name, "backend") == 0;
        if (is_input && (value ? !settings_is(b, name, value) : settings_get(b, name) != NULL)) return false;
    }
    return true;
}

static bool is_wanted(const Worker *worker, Stage stage) {
    const Queue *queue = &worker->queue;
    if (queue->next == queue->count) return false;
    if (queue->keys[queue->next] == worker->running_key) return true;
    return stage < STAGE_STEP && worker->running.kind < TASK_RECOMMEND &&
           have_same_inputs(&worker->running.settings, &queue->tasks[queue->next].settings, stage);
}

static bool on_progress(void *context, Stage stage, double done) {
    Worker *worker = context;
    pthread_mutex_lock(&worker->lock);
    worker->state = (WorkerState){true, stage, done};
    const bool wanted = is_wanted(worker, stage);
    pthread_mutex_unlock(&worker->lock);
    if (clock_microseconds() > worker->last_update + MICROSECONDS_BETWEEN_UPDATES) {
        worker->last_update = clock_microseconds();
        eventfd_write(worker->descriptor, 1);
    }
    return wanted;
}

// Takes every task with this key out of the queue.
static void strike(Queue *queue, uint64_t key) {
    for (; queue->next < queue->count && queue->keys[queue->next] == key;) queue->next++;
    int kept = queue->next;
    for (int i = queue->next; i < queue->count; i++) {
        if (queue->keys[i] == key) continue;
        if (kept != i) queue->tasks[kept] = queue->tasks[i];
        queue->keys[kept++] = queue->keys[i];
    }
    queue->count = kept;
}

// The caller holds the lock, which this releases while it works.
static void perform_next(Worker *worker) {
    worker->running = worker->queue.tasks[worker->queue.next];
    const uint64_t key = worker->running_key = worker->queue.keys[worker->queue.next];
    worker->state = (WorkerState){.busy = true};
    pthread_mutex_unlock(&worker->lock);
    TaskOutcome *outcome = calloc(1, sizeof *outcome);
    if (outcome) {
        outcome->key = key;
        outcome->status = task_perform(&worker->running, &worker->workbench, &worker->progress, &outcome->result,
                                       &outcome->runs, &outcome->error);
    }
    pthread_mutex_lock(&worker->lock);
    worker->state = (WorkerState){0};
    if (!outcome || outcome->status != STATUS_CANCELLED) {
        strike(&worker->queue, key);
        TaskOutcome **end = &worker->outcomes;
        while (*end) end = &(*end)->next;
        *end = outcome;
    } else {
        task_outcome_free(outcome);
    }
    eventfd_write(worker->descriptor, 1);
}

static void *work(void *context) {
    Worker *worker = context;
    pthread_mutex_lock(&worker->lock);
    while (!worker->stopping) {
        if (worker->queue.next < worker->queue.count)
            perform_next(worker);
        else
            pthread_cond_wait(&worker->has_work, &worker->lock);
    }
    pthread_mutex_unlock(&worker->lock);
    workbench_close(&worker->workbench); // a back end is closed by the thread that used it
    return NULL;
}

static Status launch(Worker *worker, const char *db_path, BackendOpener *open_cuda, Error *error) {
    if (worker->descriptor < 0) return FAIL(error, STATUS_FAILED, "cannot start the worker: %s", strerror(errno));
    TRY(workbench_open(&worker->workbench, db_path, open_cuda, error));
    worker->progress = (Progress){.update = on_progress, .context = worker};
    worker->messages = tmpfile();
    worker->workbench.model.watcher = &worker->progress;
    worker->workbench.model.messages = worker->messages;
    const int failure = pthread_create(&worker->thread, NULL, work, worker);
    if (!failure) return STATUS_OK;
    workbench_close(&worker->workbench);
    return FAIL(error, STATUS_FAILED, "cannot start the worker: %s", strerror(failure));
}

Status worker_start(const char *db_path, BackendOpener *open_cuda, Worker **worker, Error *error) {
    Worker *started = calloc(1, sizeof *started);
    if (!started) return FAIL(error, STATUS_FAILED, "out of memory");
    pthread_mutex_init(&started->lock, NULL);
    pthread_cond_init(&started->has_work, NULL);
    started->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    const Status status = launch(started, db_path, open_cuda, error);
    *worker = status == STATUS_OK ? started : NULL;
    if (status == STATUS_OK) return STATUS_OK;
    if (started->messages) fclose(started->messages);
    if (started->descriptor >= 0) close(started->descriptor);
    free(started);
    return status;
}

static void pass_on_messages(FILE *messages) {
    if (!messages) return;
    char block[4096];
    if (fseek(messages, 0, SEEK_SET) == 0)
        while (!feof(messages) && !ferror(messages)) fwrite(block, 1, fread(block, 1, sizeof block, messages), stderr);
    fclose(messages);
}

void worker_stop(Worker *worker) {
    if (!worker) return;
    pthread_mutex_lock(&worker->lock);
    worker->stopping = true;
    worker->queue.next = worker->queue.count;
    pthread_cond_signal(&worker->has_work);
    pthread_mutex_unlock(&worker->lock);
    pthread_join(worker->thread, NULL);
    pass_on_messages(worker->messages);
    for (TaskOutcome *outcome = NULL; (outcome = worker_take(worker));) task_outcome_free(outcome);
    arena_free(&worker->queue.arena);
    close(worker->descriptor);
    free(worker);
}

Status worker_submit(Worker *worker, const Task *const *tasks, int count, Error *error) {
    Queue queue = {.count = count};
    queue.tasks = ARENA_NEW(&queue.arena, Task, count);
    queue.keys = ARENA_NEW(&queue.arena, uint64_t, count);
    const Status status = arena_check(&queue.arena, error);
    if (status == STATUS_OK) {
        for (int i = 0; i < count; i++) {
            queue.tasks[i] = *tasks[i];
            queue.keys[i] = task_key(tasks[i]);
        }
        pthread_mutex_lock(&worker->lock);
        for (const TaskOutcome *done = worker->outcomes; done; done = done->next) strike(&queue, done->key);
        const Queue replaced = worker->queue;
        worker->queue = queue;
        queue = replaced;
        pthread_cond_signal(&worker->has_work);
        pthread_mutex_unlock(&worker->lock);
    }
    arena_free(&queue.arena);
    return status;
}

int worker_descriptor(const Worker *worker) {
    return worker->descriptor;
}

TaskOutcome *worker_take(Worker *worker) {
    pthread_mutex_lock(&worker->lock);
    TaskOutcome *outcome = worker->outcomes;
    if (outcome) {
        worker->outcomes = outcome->next;
        outcome->next = NULL;
    } else {
        eventfd_read(worker->descriptor, &(eventfd_t){0});
    }
    pthread_mutex_unlock(&worker->lock);
    return outcome;
}

WorkerState worker_state(Worker *worker) {
    pthread_mutex_lock(&worker->lock);
    WorkerState state = worker->state;
    state.busy |= worker->queue.next < worker->queue.count || worker->outcomes;
    pthread_mutex_unlock(&worker->lock);
    return state;
}
