#include "experiments/task.h"

#include <string.h>
#include <xxhash.h>

uint64_t task_key(const Task *task) {
    const int numbers[] = {(int)task->kind, task->head};
    uint64_t key = XXH64(task->grid, strlen(task->grid), XXH64(numbers, sizeof numbers, 0));
    // A sum, so that the order of the settings does not matter. A name and its value lie side by side.
    for (Setting each = {0}; settings_next(&task->settings, &each);)
        key += XXH64(each.name, strlen(each.name) + 1 + strlen(each.value), 0);
    return key;
}

Status task_perform(const Task *task, Workbench *workbench, const Progress *progress, Result *result, Error *error) {
    const RunOptions options = {.progress = progress, .explain = task->kind == TASK_DIVE, .head = task->head};
    Settings settings = task->settings, labels = {0};
    if (task->kind != TASK_RUN) TRY(settings_set(&settings, "timing", "off", error));
    if (task->kind == TASK_GLANCE || task->kind == TASK_DIVE)
        return engine_run(workbench->engine, &settings, &options, result, error);
    if (task->origin) TRY(settings_set(&labels, "origin", task->origin, error));
    if (*task->grid) TRY(settings_set(&labels, "grid", task->grid, error));
    return workbench_run(workbench, &settings, &labels, &options, result, error);
}
