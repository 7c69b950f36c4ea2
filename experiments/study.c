#include "experiments/study.h"

#include <jansson.h>
#include <pthread.h>
#include <string.h>

#include "engine/base/embed.h"

EMBED(studies, "experiments/studies.json");

static json_t *all;
static pthread_once_t parsed = PTHREAD_ONCE_INIT;

static void parse(void) {
    all = json_loadb((const char *)embedded_studies, EMBEDDED_SIZE(studies), JSON_REJECT_DUPLICATES, NULL);
}

bool study_at(int index, Study *study) {
    pthread_once(&parsed, parse);
    void *place = json_object_iter(all);
    for (; place && index > 0; index--) place = json_object_iter_next(all, place);
    if (!place) return false;
    *study = (Study){.name = json_object_iter_key(place)};
    return json_unpack(json_object_iter_value(place), "{s:s, s:s, s?s, s:o, s:{s:s, s?s, s?s, s?s!}!}", "about",
                       &study->about, "workload", &study->workload, "joins", &study->joins, "sweeps", &study->sweeps,
                       "figure", "name", &study->figure, "x", &study->x, "y", &study->y, "by", &study->by) == 0;
}

bool study_find(const char *name, Study *study) {
    for (int i = 0; study_at(i, study); i++)
        if (strcmp(study->name, name) == 0) return true;
    return false;
}

static Status read_lists(const Study *study, json_t *object, const Settings *changes, Settings *lists, Error *error) {
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) TRY(settings_set(lists, name, json_string_value(value), error));
    if (settings_get(changes, "plan")) settings_remove(lists, "method");
    SCOPED_ARENA(arena);
    const char *added = study->joins ? settings_get(changes, study->joins) : "";
    if (!added) return FAIL(error, STATUS_BAD_INPUT, "the experiment %s needs --%s", study->name, study->joins);
    const char *joined = study->joins ? arena_print(&arena, "%s,%s", settings_get(lists, study->joins), added) : NULL;
    TRY(arena_check(&arena, error));
    TRY(settings_merge(lists, changes, error));
    return joined ? settings_set(lists, study->joins, joined, error) : STATUS_OK;
}

Status study_add(const Study *study, Workbench *workbench, const char *source, const Settings *changes, Sweep *sweep,
                 Error *error) {
    for (size_t i = 0; i < json_array_size(study->sweeps); i++) {
        Settings lists = {0};
        TRY(read_lists(study, json_array_get(study->sweeps, i), changes, &lists, error));
        TRY(sweep_add(sweep, workbench, source, &lists, error));
    }
    return STATUS_OK;
}
