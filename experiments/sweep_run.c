#include "engine/workloads/model_source.h"
#include "experiments/point.h"
#include "experiments/sweep.h"

static Status find_stored(Workbench *workbench, const Settings *given, Result *result, Error *error) {
    Settings resolved;
    PointId id;
    TRY(workbench_identify(workbench, given, &resolved, &id, error));
    return point_find(workbench->store, "point", id, result, error);
}

Status sweep_reuse_or_run(Workbench *workbench, const Settings *given, const Settings *labels, const Progress *progress,
                          Result *result, bool *was_stored, Error *error) {
    TRY(find_stored(workbench, given, result, error));
    *was_stored = result->id != 0;
    if (!*was_stored)
        return workbench_run(workbench, given, labels, &(RunOptions){.progress = progress}, result, error);
    return labels ? store_note_reuse(workbench->store, result->id, labels, error) : STATUS_OK;
}

static Status record_failure(Store *store, const Settings *point, const Settings *labels, const Error *cause,
                             Result *result, Error *error) {
    const PointId id = point_id(point, cause->message);
    TRY(point_find(store, "failed_point", id, result, error));
    if (result->id) return store_note_reuse(store, result->id, labels, error);
    result->params = *point;
    result->facts = *labels;
    TRY(settings_set(&result->facts, "failure", cause->message, error));
    TRY(settings_set(&result->facts, "failed_point", id.text, error));
    return store_save(store, result, error);
}

Status sweep_run(Workbench *workbench, const Sweep *sweep, const SweepObserver *observer, Error *error) {
    Status first_status = STATUS_OK;
    Error first_cause = {0};
    int failures = 0;
    Settings labels = *observer->labels;
    TRY(settings_set(&labels, "sweep", sweep_id(sweep).text, error));
    for (int place = 0; place < sweep->count; place++) {
        SCOPED_RESULT(result);
        Settings point;
        Error cause;
        bool was_stored = false;
        sweep_point(sweep, place, &point);
        const Status status =
            sweep_reuse_or_run(workbench, &point, &labels, observer->progress, &result, &was_stored, &cause);
        engine_trim(workbench->engine);
        if (status == STATUS_CANCELLED) return FAIL(error, status, "%s", cause.message);
        if (status != STATUS_OK && model_source_name(settings_get(&point, "source"))) {
            if (place == 0) return FAIL(error, status, "%s", cause.message);
            return FAIL(error, status, "%s; %d of %d runs are stored, and the same command resumes", cause.message,
                        place, sweep->count);
        }
        if (status != STATUS_OK) {
            TRY(record_failure(workbench->store, &point, &labels, &cause, &result, error));
            if (failures++ == 0) {
                first_status = status;
                first_cause = cause;
            }
        }
        TRY(observer->finished(observer->context, &result, was_stored, error));
    }
    if (failures == 0) return STATUS_OK;
    return FAIL(error, first_status, "%d of %d runs failed; the first: %s", failures, sweep->count,
                first_cause.message);
}
