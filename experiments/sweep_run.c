#include "experiments/point.h"
#include "experiments/sweep.h"

static Status find_stored(Workbench *workbench, const Settings *given, Result *result, Error *error) {
    Settings resolved;
    Kind kind;
    PointId id;
    TRY(engine_resolve(workbench->engine, given, &resolved, &kind, error));
    TRY(workbench_point(workbench, &resolved, &id, error));
    return point_find(workbench->store, "point", id, result, error);
}

Status sweep_reuse_or_run(Workbench *workbench, const Settings *given, const Settings *labels, const Progress *progress,
                          Result *result, bool *was_stored, Error *error) {
    TRY(find_stored(workbench, given, result, error));
    *was_stored = result->id != 0;
    return *was_stored ? STATUS_OK
                       : workbench_run(workbench, given, labels, &(RunOptions){.progress = progress}, result, error);
}

static Status record_failure(Store *store, const Settings *point, const Settings *labels, const Error *cause,
                             Result *result, Error *error) {
    const PointId id = point_id(point, cause->message);
    TRY(point_find(store, "failed_point", id, result, error));
    if (result->id) return STATUS_OK;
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
    for (int place = 0; place < sweep->count; place++) {
        SCOPED_RESULT(result);
        Settings point;
        Error cause;
        bool was_stored = false;
        sweep_point(sweep, place, &point);
        const Status status =
            sweep_reuse_or_run(workbench, &point, observer->labels, observer->progress, &result, &was_stored, &cause);
        if (status == STATUS_CANCELLED) return FAIL(error, status, "%s", cause.message);
        if (status != STATUS_OK) {
            TRY(record_failure(workbench->store, &point, observer->labels, &cause, &result, error));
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
