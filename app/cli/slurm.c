// The two batch scripts are constants. All that the user typed reaches them as arguments, so no shell ever parses it.
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "app/cli/json.h"
#include "app/cli/sweep.h"
#include "engine/workloads/formats/pending_file.h"
#include "experiments/child.h"

static const char TASK_SCRIPT[] =
    "#!/bin/sh\nprogram=$1 folder=$2 tasks=$3 command=$4 task=$SLURM_ARRAY_TASK_ID\nshift 4\n"
    "exec \"$program\" \"$command\" --shard \"$task/$tasks\" --db \"$folder/$task.db\" \"$@\"\n";
static const char MERGE_SCRIPT[] = "#!/bin/sh\nexec \"$1\" merge --db \"$3\" \"$2\"/*.db\n";

typedef struct {
    char program[PATH_MAX], database[PATH_MAX], folder[PATH_MAX];
} JobPaths;

// The same sweep gets the same folder, so submitting it again resumes each task.
static Status make_folder(const Arguments *arguments, int tasks, JobPaths *places, Error *error) {
    uint64_t hash = XXH3_64bits_withSeed(arguments->params.text, arguments->params.used, tasks);
    for (int i = 0; i < arguments->count; i++)
        hash = XXH3_64bits_withSeed(arguments->operands[i], strlen(arguments->operands[i]), hash);
    if (strchr(places->database, '\\'))
        return FAIL(error, STATUS_BAD_INPUT, "Slurm cannot write logs to a path with a backslash: %s",
                    places->database);
    if (snprintf(places->folder, PATH_MAX, "%s.slurm-%012" PRIx64, places->database, hash >> 16) >= PATH_MAX - 32)
        return FAIL(error, STATUS_BAD_INPUT, "the database's path is too long");
    if (mkdir(places->folder, 0777) == 0 || errno == EEXIST) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "cannot make the folder %s: %s", places->folder, strerror(errno));
}

static void begin(Words *words, const JobPaths *places, const char *name, const char *log) {
    char escaped[2 * PATH_MAX] = "", *end = escaped; // sbatch expands % in the name of a log
    for (const char *letter = places->folder; *letter; letter++) {
        if (*letter == '%') *end++ = '%';
        *end++ = *letter;
    }
    words_add(words, "sbatch");
    words_add(words, "--parsable");
    words_add(words, "--job-name=keysieve-%s", name);
    words_add(words, "--output=%s/%s.log", escaped, log);
}

// Writes the script, and adds it with its first two arguments.
static Status add_script(Words *words, const JobPaths *places, const char *name, const char *script, Error *error) {
    words_add(words, "%s/%s.sh", places->folder, name);
    TRY(arena_check(&words->arena, error));
    SCOPED_PENDING_FILE(file);
    TRY(pending_file_open(&file, words->items[words->count - 1], error));
    fputs(script, file.stream);
    words_add(words, "%s", places->program);
    words_add(words, "%s", places->folder);
    return pending_file_commit(&file, error);
}

static Status submit(const Words *words, long *job, Error *error) {
    SCOPED_CHILD(child);
    char line[256] = "";
    TRY(child_start(&child, words, error));
    *job = fgets(line, sizeof line, child.output) ? strtol(line, NULL, 10) : 0;
    if (child_finish(&child) == 0 && *job > 0) return STATUS_OK;
    return FAIL(error, STATUS_FAILED, "sbatch did not accept the job");
}

static Status submit_array(const char *command, const Arguments *arguments, const JobPaths *places, int tasks,
                           long *job, Error *error) {
    SCOPED_WORDS(words);
    begin(&words, places, "sweep", "%a");
    const char *options = settings_get(&arguments->flags, "sbatch");
    for (int length; options && *(options += strspn(options, " ")); options += length) {
        length = (int)strcspn(options, " ");
        words_add(&words, "%.*s", length, options);
    }
    words_add(&words, "--array=1-%d", tasks);
    TRY(add_script(&words, places, "task", TASK_SCRIPT, error));
    words_add(&words, "%d", tasks);
    words_add(&words, "%s", command);
    for (Setting each = {0}; settings_next(&arguments->params, &each);)
        words_add(&words, "--%s=%s", each.name, each.value);
    words_add(&words, "--");
    for (int i = 0; i < arguments->count; i++) words_add(&words, "%s", arguments->operands[i]);
    return submit(&words, job, error);
}

static Status submit_merge(const JobPaths *places, long array, long *job, Error *error) {
    SCOPED_WORDS(words);
    begin(&words, places, "merge", "merge");
    words_add(&words, "--dependency=afterany:%ld", array); // what finished is kept even if a task fails
    TRY(add_script(&words, places, "merge", MERGE_SCRIPT, error));
    words_add(&words, "%s", places->database);
    const Status status = submit(&words, job, error);
    if (status != STATUS_OK)
        error_add_context(error, "array %ld was submitted, but merge its databases in %s by hand", array,
                          places->folder);
    return status;
}

Status slurm_submit(const char *command, const Arguments *arguments, const Store *store, int tasks, Error *error) {
    JobPaths places;
    long array = 0, merge = 0;
    TRY(own_program(places.program, error));
    if (!realpath(store_path(store), places.database))
        return FAIL(error, STATUS_FAILED, "%s: %s", store_path(store), strerror(errno));
    TRY(make_folder(arguments, tasks, &places, error));
    TRY(submit_array(command, arguments, &places, tasks, &array, error));
    TRY(submit_merge(&places, array, &merge, error));
    if (arguments_have(arguments, "json")) {
        json_print(json_pack("{s:I, s:I, s:o}", "array", (json_int_t)array, "merge", (json_int_t)merge, "folder",
                             json_of_text(places.folder)));
        return STATUS_OK;
    }
    printf("Submitted array %ld of %d tasks, and merge %ld after it\n", array, tasks, merge);
    print_field("logs", "%s", places.folder);
    return STATUS_OK;
}
