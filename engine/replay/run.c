#include "engine/replay/run.h"

#include "engine/base/bitmap.h"

static const double QUICK_SECONDS = 0.02, FULL_SECONDS = 0.3, FULL_SUSTAINED_SECONDS = 1.5;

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

int count_common(const int32_t *chosen, int chosen_count, const int32_t *wanted, int count, uint32_t *seen) {
    int common = 0;
    for (int i = 0; i < chosen_count; i++)
        if (chosen[i] >= 0) bitmap_add(seen, chosen[i]);
    for (int i = 0; i < count; i++) common += wanted[i] >= 0 && bitmap_has(seen, wanted[i]);
    for (int i = 0; i < chosen_count; i++)
        if (chosen[i] >= 0) seen[chosen[i] / 32] = 0;
    return common;
}
