#include "engine/run/run.h"

#include <string.h>
#include <sys/stat.h>

#include "engine/bitmap.h"

static const double QUICK_SECONDS = 0.02, FULL_SECONDS = 0.3, FULL_SUSTAINED_SECONDS = 1.5;

uint64_t key_with_file(uint64_t key, const char *path) {
    struct stat file;
    if (!path || stat(path, &file) != 0) return key;
    key = key_with_number(key_with_number(key, (int64_t)file.st_ino), file.st_size);
    return key_with_number(key_with_number(key, file.st_mtim.tv_sec), file.st_mtim.tv_nsec);
}

uint64_t key_with_params(uint64_t key, const Param *table, const Settings *settings, Stage last) {
    for (; table && table->name; table++) {
        if (table->stage > last) continue;
        const char *value = settings_get(settings, table->name);
        key = key_with_text(key, value ? value : table->initial);
        if (table->type == PARAM_PATH) key = key_with_file(key, value);
    }
    return key;
}

uint64_t key_with_method(uint64_t key, const Method *method, const Settings *settings, Stage last) {
    for (int i = 0; i < METHOD_TABLES; i++) key = key_with_params(key, method->params[i], settings, last);
    return key_with_text(key, method->name);
}

uint64_t key_with_timing(uint64_t key, const Settings *settings) {
    return key_with_text(key_with_text(key, settings_get(settings, "timing")), settings_get(settings, "cache"));
}

TimedWork timed_work(const Settings *settings, bool sustained) {
    const double full = sustained ? FULL_SUSTAINED_SECONDS : FULL_SECONDS;
    return (TimedWork){
        .copies = 1,
        .cold = settings_is(settings, "cache", "cold"),
        .sustained = sustained,
        .seconds = settings_is(settings, "timing", "full") ? full : QUICK_SECONDS,
    };
}

Status record_step_time(const Timing *timing, Result *result, Error *error) {
    values_set(&result->timings, "step_us", timing->microseconds);
    values_set(&result->timings, "spread", timing->spread);
    result->stages = timing->stages;
    return settings_set_integer(&result->facts, "samples", timing->samples, error);
}

Status place_array(Backend *backend, Arena *arena, const void *host, size_t size, const void **placed, Error *error) {
    *placed = host;
    if (backend->memory == &host_allocator) return STATUS_OK;
    char *copy = BACKEND_NEW(backend, arena, char, size);
    TRY(arena_check(arena, error));
    *placed = copy;
    return backend->upload(backend, copy, host, size, error);
}

Status duplicate_array(Backend *backend, Arena *arena, const void *from, size_t size, const void **copy, Error *error) {
    char *to = BACKEND_NEW(backend, arena, char, size);
    TRY(arena_check(arena, error));
    *copy = to;
    return backend->copy(backend, to, from, size, error);
}

Status saved_add(Saved *saved, const char *name, Element element, const void *data, int batch, int rank,
                 const int64_t *shape, Error *error) {
    if (saved->count == saved->capacity) {
        saved->capacity = 2 * saved->capacity + 8;
        Tensor *tensors = ARENA_NEW(&saved->arena, Tensor, saved->capacity);
        TRY(arena_check(&saved->arena, error));
        if (saved->count > 0) memcpy(tensors, saved->tensors, saved->count * sizeof *tensors);
        saved->tensors = tensors;
    }
    if (saved->layer >= 0) name = arena_print(&saved->arena, "layers.%d.%s", saved->layer, name);
    TRY(arena_check(&saved->arena, error));
    int64_t axes[MOST_AXES] = {batch};
    memcpy(axes + (batch > 1), shape, rank * sizeof *shape);
    saved->tensors[saved->count++] = tensor_wrap(name, element, data, rank + (batch > 1), axes);
    return STATUS_OK;
}

int count_common(const int32_t *chosen, int chosen_count, const int32_t *wanted, int count, uint32_t *marks) {
    int common = 0;
    for (int i = 0; i < chosen_count; i++)
        if (chosen[i] >= 0) bitmap_add(marks, chosen[i]);
    for (int i = 0; i < count; i++) common += wanted[i] >= 0 && bitmap_has(marks, wanted[i]);
    for (int i = 0; i < chosen_count; i++)
        if (chosen[i] >= 0) marks[chosen[i] / 32] = 0;
    return common;
}
