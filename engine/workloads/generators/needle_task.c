#include "engine/workloads/generators/needle_task.h"

#include "engine/base/numbers.h"

// In the order of NEEDLE_TASK_WORDS.
static const struct {
    int count, length;
    bool asks_all, related, rare;
} TASKS[] = {
    {.count = 1, .length = 8},
    {.count = 4, .length = 8},
    {.count = 4, .length = 8, .asks_all = true, .related = true},
    {.count = 4, .length = 8, .asks_all = true},
    {.count = 1, .length = 8, .rare = true},
    {.count = 300, .length = 1, .asks_all = true, .related = true},
};

Status needle_task_plan(const Settings *settings, int prompt, NeedleTask *task, Error *error) {
    const int place = MAX(0, param_word_index(NEEDLE_TASK_WORDS, settings_get(settings, "task")));
    const int positions = MAX(0, prompt - 1); // behind the sink
    const int count = settings_int(settings, "needles", MIN(TASKS[place].count, CEIL_DIV(positions, 8)));
    const int fitting = MAX(1, positions / MAX(1, 4 * count));
    const int length = settings_int(settings, "needle-length", MIN(TASKS[place].length, fitting));
    const int64_t needed = (int64_t)count * length * (count > 1 ? 2 : 1);
    if (needed > positions)
        return FAIL(error, STATUS_BAD_INPUT, "%d needles of %d keys need a prompt of %lld keys, and this one has %d",
                    count, length, (long long)needed + 1, prompt);
    *task = (NeedleTask){.count = count,
                         .length = length,
                         .asked = TASKS[place].asks_all ? count : MIN(count, 1),
                         .related = TASKS[place].related,
                         .rare = TASKS[place].rare,
                         .prompt = prompt};
    if (count) task->first_start = 1 + (int)param_amount_down(settings_get(settings, "depth"), positions - length);
    return STATUS_OK;
}

Span needle_task_span(const NeedleTask *task, int needle) {
    const int positions = task->prompt - 1;
    const int offset = (int)((task->first_start - 1 + (int64_t)needle * positions / task->count) % positions);
    const int start = 1 + MIN(offset, positions - task->length);
    return (Span){.start = start, .end = start + task->length};
}
