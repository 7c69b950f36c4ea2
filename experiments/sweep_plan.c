#include <string.h>
#include <xxhash.h>

#include "engine/base/numbers.h"
#include "engine/replay/catalog.h"
#include "experiments/sweep.h"
#include "experiments/value_list.h"

enum { SEEN_SIZE = 1 << 18 };

// The used part of a Settings.
struct SweepPoint {
    int used;
    const char *text;
};

typedef struct {
    int count;
    const char *names[MOST_PARAMS];
    ValueList lists[MOST_PARAMS];
    double combinations;
} Axes;

// The catalog's order is by stage, so the earliest stage changes least often.
static Status read_axes(const Settings *lists, Arena *arena, Axes *axes, Error *error) {
    const ParamList params = catalog_all();
    *axes = (Axes){.combinations = 1};
    for (int i = 0; i < params.count; i++) {
        const char *name = params.rows[i]->name, *text = settings_get(lists, name);
        if (!text || strcmp(name, "source") == 0) continue;
        TRY(value_list_parse(params.rows[i], text, arena, &axes->lists[axes->count], error));
        axes->combinations *= axes->lists[axes->count].count;
        axes->names[axes->count++] = name;
    }
    if (axes->combinations <= MOST_POINTS) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%.0f combinations are over the limit of %d", axes->combinations, MOST_POINTS);
}

static Status add_point(Sweep *sweep, const Settings *settings, Error *error) {
    const uint64_t hash = XXH3_64bits(settings->text, settings->used) | UINT64_C(1) << 63;
    size_t slot = hash % SEEN_SIZE;
    while (sweep->seen[slot] && sweep->seen[slot] != hash) slot = (slot + 1) % SEEN_SIZE;
    if (sweep->seen[slot]) return STATUS_OK;
    if (sweep->count == MOST_POINTS)
        return FAIL(error, STATUS_BAD_INPUT, "the sweep is over the limit of %d runs", MOST_POINTS);
    char *text = ARENA_NEW(&sweep->arena, char, settings->used);
    TRY(arena_check(&sweep->arena, error));
    sweep->seen[slot] = hash;
    sweep->points[sweep->count++] =
        (struct SweepPoint){.used = settings->used, .text = memcpy(text, settings->text, settings->used)};
    return STATUS_OK;
}

static Status combination(const Axes *axes, int number, Settings *settings, Error *error) {
    for (int axis = axes->count - 1; axis >= 0; axis--) {
        const ValueList *list = &axes->lists[axis];
        TRY(settings_set(settings, axes->names[axis], list->values[number % list->count], error));
        number /= list->count;
    }
    return workbench_make_paths_absolute(settings, error);
}

Status sweep_combine(Sweep *sweep, const Settings *lists, const Resolver *resolver, Error *error) {
    if (!sweep->points) {
        sweep->points = ARENA_NEW(&sweep->arena, struct SweepPoint, MOST_POINTS);
        sweep->seen = ARENA_NEW(&sweep->arena, uint64_t, SEEN_SIZE);
    }
    TRY(arena_check(&sweep->arena, error));
    SCOPED_ARENA(arena);
    Axes axes;
    TRY(read_axes(lists, &arena, &axes, error));
    Status outcome = STATUS_BAD_INPUT;
    for (int number = 0; number < axes.combinations; number++) {
        Settings given = *lists, resolved;
        TRY(combination(&axes, number, &given, error));
        const Status status = resolver->resolve(resolver->context, &given, &resolved, error);
        TRY(add_point(sweep, status == STATUS_OK ? &resolved : &given, error));
        if (outcome != STATUS_OK) outcome = status;
        for (Setting each = {0}; status == STATUS_OK && settings_next(&resolved, &each);)
            if (!settings_get(&sweep->applied, each.name)) TRY(settings_set(&sweep->applied, each.name, "", error));
    }
    return outcome;
}

typedef struct {
    Sweep *sweep;
    Engine *engine;
} Planner;

static Status resolve_by_engine(void *context, const Settings *given, Settings *resolved, Error *error) {
    const Planner *planner = context;
    const WorkloadInfo *info = NULL;
    Kind kind;
    TRY(engine_resolve(planner->engine, given, resolved, &kind, error));
    TRY(engine_source(planner->engine, given, &info, error));
    planner->sweep->layer_bytes = MAX(planner->sweep->layer_bytes, info->layer_bytes);
    return STATUS_OK;
}

Status sweep_add(Sweep *sweep, Engine *engine, const char *source, const Settings *lists, Error *error) {
    SCOPED_ARENA(arena);
    Sources sources = {0};
    TRY(workload_expand(source, &arena, &sources, error));
    for (int i = 0; i < sources.count; i++) {
        Settings with_source = *lists;
        TRY(settings_set(&with_source, "source", sources.names[i], error));
        TRY(sweep_combine(sweep, &with_source, &(Resolver){resolve_by_engine, &(Planner){sweep, engine}}, error));
    }
    return STATUS_OK;
}

void sweep_point(const Sweep *sweep, int place, Settings *settings) {
    settings->used = sweep->points[place].used;
    memcpy(settings->text, sweep->points[place].text, settings->used);
}

void sweep_keep_shard(Sweep *sweep, int index, int count) {
    const int first = (int)((int64_t)sweep->count * (index - 1) / count);
    sweep->points += first;
    sweep->count = (int)((int64_t)sweep->count * index / count) - first;
}

void sweep_free(Sweep *sweep) {
    arena_free(&sweep->arena);
    memset(sweep, 0, sizeof *sweep);
}
