#include "experiments/model/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/input_files.h"
#include "engine/replay/catalog.h"
#include "engine/workloads/model_source.h"
#include "experiments/model/runner.h"

void model_capture_close(ModelCapture *capture) {
    if (*capture->source) {
        input_files_remove(capture->source);
        close(capture->descriptor);
    }
    *capture = (ModelCapture){0};
}

// The file has a name, in a private folder, only until Python has written it.
static Status record(Workbench *workbench, const Settings *prompt, const Progress *progress, ModelCapture *capture,
                     Error *error) {
    const char *place = getenv("TMPDIR");
    char folder[PATH_MAX];
    char path[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/keysieve-XXXXXX", place && *place ? place : "/tmp");
    if (!mkdtemp(folder)) return FAIL(error, STATUS_FAILED, "cannot make the folder %s: %s", folder, strerror(errno));
    snprintf(path, sizeof path, "%s/capture", folder);
    Status status =
        model_write_capture(workbench, prompt, capture->tokens, path, progress, &capture->prompt_keys, error);
    if (status == STATUS_OK) capture->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (capture->descriptor < 0) status = FAIL(error, STATUS_FAILED, "cannot open %s: %s", path, strerror(errno));
    unlink(path);
    rmdir(folder);
    if (status == STATUS_OK) snprintf(capture->source, sizeof capture->source, "/proc/self/fd/%d", capture->descriptor);
    return status;
}

Status model_capture(Workbench *workbench, const Settings *given, int tokens, const Progress *progress,
                     ModelCapture *capture, Error *error) {
    const Settings prompt = catalog_without_method(given);
    Settings resolved;
    PointId id;
    TRY(model_identify(workbench, &prompt, &resolved, &id, error));
    if (*capture->source && capture->tokens == tokens && strcmp(capture->prompt.text, id.text) == 0) return STATUS_OK;
    model_capture_close(capture);
    *capture = (ModelCapture){.tokens = tokens, .prompt = id};
    return record(workbench, &prompt, progress, capture, error);
}

Status model_capture_settings(const ModelCapture *capture, const Settings *given, Settings *replay, Error *error) {
    *replay = *given;
    for (const Param *row = MODEL_PARAMS; row->name; row++) settings_remove(replay, row->name);
    TRY(settings_set(replay, "source", capture->source, error));
    TRY(settings_set(replay, "timing", "off", error));
    // A replay would take a share of all its keys, and a model takes it of the prompt's.
    const char *budget = settings_get(given, "budget");
    return budget ? settings_set_integer(replay, "budget", param_amount_up(budget, capture->prompt_keys), error)
                  : STATUS_OK;
}
