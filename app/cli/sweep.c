#include "app/cli/sweep.h"

#include <stdio.h>
#include <stdlib.h>

#include "app/cli/listing.h"
#include "app/cli/progress_bar.h"
#include "app/cli/warning.h"
#include "engine/base/numbers.h"
#include "engine/workloads/model_source.h"
#include "views/text.h"

typedef struct {
    ProgressBar *bar;
    RunIds *runs;
} SweepResults;

static Label describe_finished(const Result *run) {
    Label label = run_label(run, &(Names){7, {"task", "sample", "keys", "depth", "seed", "method", "budget"}});
    for (int i = 0; i < run->metrics.count; i++) {
        const Metric metric = metric_or_plain(run->metrics.items[i].name);
        if (metric_is_headline(metric.name))
            text_append(label.text, sizeof label.text, "; %s %s", metric.label,
                        format_value(metric.unit, run->metrics.items[i].value).text);
    }
    return label;
}

static Status gather(void *context, const Result *result, bool was_stored, Error *error) {
    const SweepResults *gathering = context;
    progress_bar_advance(gathering->bar, was_stored);
    if (!was_stored && model_source_name(settings_get(&result->params, "source")))
        progress_bar_log(gathering->bar, describe_finished(result).text);
    (void)error;
    warn_of_reading(result);
    gathering->runs->ids[gathering->runs->count++] = result->id;
    return STATUS_OK;
}

Status sweep_check_applied(const Arguments *arguments, const Sweep *sweep, Error *error) {
    for (Setting each = {0}; settings_next(&arguments->params, &each);)
        if (!catalog_applied(&sweep->applied, each.name))
            return FAIL(error, STATUS_BAD_INPUT, "--%s does not apply to any of these runs", each.name);
    return STATUS_OK;
}

// A rough guide: the layer, and as much again for its index, its scores and the copies that timing takes.
static void announce(const Sweep *sweep) {
    warn_of_skipped(&sweep->skipped);
    const double bytes = 2 * sweep->layer_bytes;
    fprintf(stderr, "%d run%s", sweep->count, plural(sweep->count));
    if (bytes > 0) fprintf(stderr, ", in about %.0f MiB of memory", 1 + bytes / (1 << 20));
    fputc('\n', stderr);
}

Status sweep_perform(Workbench *workbench, const Sweep *sweep, const char *origin, Arena *arena, RunIds *runs,
                     Error *error) {
    Settings labels = {0};
    *runs = (RunIds){.ids = ARENA_NEW(arena, int64_t, sweep->count)};
    TRY(arena_check(arena, error));
    TRY(settings_set(&labels, "origin", origin, error));
    announce(sweep);
    SCOPED_PROGRESS_BAR(bar, sweep->count);
    const SweepObserver observer = {gather, &(SweepResults){&bar, runs}, &bar.progress, &labels};
    const Status status = sweep_run(workbench, sweep, &observer, error);
    progress_bar_clear(&bar);
    if (bar.skipped) fprintf(stderr, "%d stored already\n", bar.skipped);
    if (runs->count) fprintf(stderr, "The filter sweep=%s selects these runs.\n", sweep_id(sweep).text);
    return status;
}

static Status keep_shard(const char *text, Sweep *sweep, Error *error) {
    char *end = NULL;
    const long index = strtol(text, &end, 10), count = *end == '/' ? strtol(end + 1, &end, 10) : 0;
    if (*end || index < 1 || index > count || count > MOST_POINTS)
        return FAIL(error, STATUS_BAD_INPUT, "--shard takes I/N with I from 1 to N, not '%s'", text);
    sweep_keep_shard(sweep, (int)index, (int)count);
    return STATUS_OK;
}

Status sweep_perform_or_submit(const char *command, const Arguments *arguments, Workbench *workbench, Sweep *plan,
                               Arena *arena, RunIds *runs, Error *error) {
    int tasks = 0;
    *runs = (RunIds){0};
    TRY(arguments_integer(arguments, "slurm", 1, 1000, &tasks, error));
    if (tasks ? arguments_have(arguments, "shard") : arguments_have(arguments, "sbatch"))
        return FAIL(error, STATUS_BAD_INPUT, "--slurm makes its own shards, and --sbatch goes with it");
    TRY(sweep_check_applied(arguments, plan, error));
    if (arguments_have(arguments, "shard")) TRY(keep_shard(settings_get(&arguments->flags, "shard"), plan, error));
    if (!tasks) return sweep_perform(workbench, plan, command, arena, runs, error);
    announce(plan);
    return slurm_submit(command, arguments, workbench->store, MIN(tasks, plan->count), error);
}

static Status sweep(const Arguments *arguments, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_SWEEP(plan);
    TRY(arguments_open_workbench(arguments, &workbench, error));
    for (int i = 0; i < arguments->count; i++)
        TRY(sweep_add(&plan, &workbench, arguments->operands[i], &arguments->params, error));
    SCOPED_ARENA(arena);
    RunIds runs;
    const Status status = sweep_perform_or_submit("sweep", arguments, &workbench, &plan, &arena, &runs, error);
    if (!runs.ids || runs.count < plan.count) return status;
    TRY(arguments_have(arguments, "json")
            ? listing_print_json(workbench.store, runs, true, error)
            : listing_write_table(workbench.store, runs, true, TABLE_TEXT, stdout, error));
    return status;
}

const Flag SWEEP_FLAGS[] = {
    {"shard", "I/N", "run only the I-th of N parts, counting from 1"},
    {"slurm", "N", "submit N parts as a Slurm job array, and their merge as a job after it"},
    {"sbatch", "OPTIONS", "for the array's sbatch, between spaces, such as '--gpus=1 --time=30'"},
    FLAG_DB,
    FLAG_JSON,
    {0}};

const Command SWEEP_COMMAND = {
    .name = "sweep",
    .operands = "WORKLOAD...",
    .summary =
        "Runs every combination of lists such as 32,64 and ranges such as 1%..8%:x2, but for those already stored",
    .fewest = 1,
    .most = ANY_NUMBER,
    .flags = SWEEP_FLAGS,
    .takes_params = true,
    .run = sweep};
