#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "engine/base/numbers.h"
#include "engine/base/value_list.h"
#include "engine/replay/catalog.h"
#include "engine/workloads/model_source.h"
#include "experiments/model/runner.h"
#include "experiments/sweep.h"

enum { SEEN_SIZE = 1 << 17, BLOCK_SIZE = 1 << 16, BASES_SEARCHED = 64 };

// The settings in which it differs from an earlier point with the same names, or all of them. A few bytes stand for a
// run, so that a long sweep needs hardly more memory than a short one.
struct SweepPoint {
    const char *text; // the used part of a Settings
    int used;
    int base; // the place of that point, which holds all its settings; -1 for such a point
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
    const Param *own = workload_params(settings_get(lists, "source"));
    *axes = (Axes){.combinations = 1};
    for (int i = 0; i < params.count; i++) {
        const char *name = params.rows[i]->name, *text = settings_get(lists, name);
        if (!text || strcmp(name, "source") == 0) continue;
        // Sources share names such as "keys", and each has its own range or words for them.
        const Param *row = own;
        while (row->name && strcmp(row->name, name) != 0) row++;
        TRY(value_list_parse(row->name ? row : params.rows[i], text, arena, &axes->lists[axes->count], error));
        axes->combinations *= axes->lists[axes->count].count;
        axes->names[axes->count++] = name;
    }
    if (axes->combinations <= MOST_POINTS) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%.0f combinations are over the limit of %d", axes->combinations, MOST_POINTS);
}

static void read_text(const struct SweepPoint *point, Settings *settings) {
    settings->used = point->used;
    memcpy(settings->text, point->text, (size_t)point->used);
}

// False unless both have the same names in the same order.
static bool find_changes(const Settings *base, const Settings *settings, Settings *changes) {
    Setting theirs = {0};
    changes->used = 0;
    for (Setting ours = {0}; settings_next(settings, &ours);) {
        if (!settings_next(base, &theirs) || strcmp(ours.name, theirs.name) != 0) return false;
        if (strcmp(ours.value, theirs.value) != 0 && settings_set(changes, ours.name, ours.value, &(Error){0}))
            return false;
    }
    return !settings_next(base, &theirs);
}

// Finds a point that stores all its settings, that a recent point uses as its base, and that can be the base of these
// settings too. Returns its place, or -1.
static int find_base(const Sweep *sweep, const Settings *settings, Settings *changes) {
    for (int place = sweep->count - 1; place >= MAX(0, sweep->count - BASES_SEARCHED); place--) {
        const int base = sweep->points[place].base < 0 ? place : sweep->points[place].base;
        Settings whole;
        read_text(&sweep->points[base], &whole);
        if (find_changes(&whole, settings, changes)) return base;
    }
    return -1;
}

static Status add_point(Sweep *sweep, const Settings *settings, Error *error) {
    const uint64_t hash = XXH3_64bits(settings->text, settings->used) | UINT64_C(1) << 63;
    size_t slot = hash % SEEN_SIZE;
    while (sweep->seen[slot] && sweep->seen[slot] != hash) slot = (slot + 1) % SEEN_SIZE;
    if (sweep->seen[slot]) return STATUS_OK;
    if (sweep->count == MOST_POINTS)
        return FAIL(error, STATUS_BAD_INPUT, "the sweep is over the limit of %d runs", MOST_POINTS);
    Settings changes;
    const int base = find_base(sweep, settings, &changes);
    const Settings *kept = base < 0 ? settings : &changes;
    if (!sweep->block || sweep->block_used + kept->used > BLOCK_SIZE) {
        sweep->block = ARENA_NEW(&sweep->arena, char, BLOCK_SIZE);
        sweep->block_used = 0;
    }
    TRY(arena_check(&sweep->arena, error));
    const char *text = memcpy(sweep->block + sweep->block_used, kept->text, (size_t)kept->used);
    sweep->block_used += kept->used;
    sweep->seen[slot] = hash;
    sweep->hash += hash;
    sweep->points[sweep->count++] = (struct SweepPoint){.text = text, .used = kept->used, .base = base};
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
} SweepPlanner;

static Status resolve_by_engine(void *context, const Settings *given, Settings *resolved, Error *error) {
    const SweepPlanner *planner = context;
    const WorkloadInfo *info = NULL;
    Kind kind;
    TRY(engine_resolve(planner->engine, given, resolved, &kind, error));
    TRY(engine_source(planner->engine, given, &info, error));
    planner->sweep->layer_bytes = MAX(planner->sweep->layer_bytes, info->layer_bytes);
    engine_trim(planner->engine);
    return STATUS_OK;
}

Status sweep_add(Sweep *sweep, Workbench *workbench, const char *source, const Settings *lists, Error *error) {
    if (model_source_name(source)) return model_add_to_sweep(sweep, workbench, source, lists, error);
    Engine *engine = workbench->engine;
    SCOPED_ARENA(arena);
    Sources sources = {0};
    TRY(workload_expand(source, lists, &arena, &sources, error));
    for (int i = 0; i < sources.skipped.count; i++)
        TRY(text_list_add(&sweep->skipped, sources.skipped.items[i], &sweep->arena, error));
    Status outcome = STATUS_BAD_INPUT;
    for (int i = 0; i < sources.names.count; i++) {
        Settings with_source = *lists;
        const int before = sweep->count;
        TRY(settings_set(&with_source, "source", sources.names.items[i], error));
        const Status status =
            sweep_combine(sweep, &with_source, &(Resolver){resolve_by_engine, &(SweepPlanner){sweep, engine}}, error);
        if (status != STATUS_OK && (sweep->count == before || sweep->count == MOST_POINTS))
            return status; // the lists are at fault
        if (outcome != STATUS_OK) outcome = status;
    }
    return outcome;
}

void sweep_point(const Sweep *sweep, int place, Settings *settings) {
    const struct SweepPoint *point = &sweep->points[sweep->first + place];
    read_text(point->base < 0 ? point : &sweep->points[point->base], settings);
    if (point->base < 0) return;
    Settings base = *settings, changes;
    read_text(point, &changes);
    settings->used = 0;
    for (Setting each = {0}; settings_next(&base, &each);) {
        const char *changed = settings_get(&changes, each.name);
        settings_set(settings, each.name, changed ? changed : each.value, &(Error){0}); // it fitted when it was added
    }
}

PointId sweep_id(const Sweep *sweep) {
    PointId id;
    snprintf(id.text, sizeof id.text, "s%012" PRIx64, sweep->hash >> 16); // the letter keeps it from being a number
    return id;
}

void sweep_keep_shard(Sweep *sweep, int index, int count) {
    const int first = (int)((int64_t)sweep->count * (index - 1) / count);
    sweep->first = first;
    sweep->count = (int)((int64_t)sweep->count * index / count) - first;
}

void sweep_free(Sweep *sweep) {
    arena_free(&sweep->arena);
    memset(sweep, 0, sizeof *sweep);
}
