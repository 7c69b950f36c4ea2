#include "tests/engine/running.h"

#include <stdio.h>
#include <stdlib.h>

#include "cuda/cuda_backend.h"
#include "engine/base/tensor_set.h"
#include "engine/workloads/formats/container.h"
#include "engine/workloads/formats/layer_file.h"
#include "tests/engine/loaded.h"
#include "tests/scratch.h"

const char *running_backend = "cpu";
Result ran;

static Engine *engine;
static Arena memory;

void restart_engine(void) {
    engine_destroy(engine);
    engine = NULL;
    result_free(&ran);
    arena_free(&memory);
}

const char *saved_path(void) {
    static const char *path;
    if (!path) path = scratch_path("saved.safetensors");
    return path;
}

Status run_source(const char *source, const char *pairs, ...) {
    static bool will_clean_up;
    char text[1024];
    va_list arguments;
    va_start(arguments, pairs);
    vsnprintf(text, sizeof text, pairs, arguments);
    va_end(arguments);
    Settings settings = settings_of_pairs(text);
    TRY(settings_set(&settings, "source", source, &test_error));
    if (!settings_get(&settings, "timing")) TRY(settings_set(&settings, "timing", "off", &test_error));
    if (!settings_get(&settings, "backend")) TRY(settings_set(&settings, "backend", running_backend, &test_error));
    if (!engine) TRY(engine_create(cuda_backend_open, &engine, &test_error));
    arena_free(&memory);
    const Status status = engine_run(engine, &settings, &(RunOptions){.save_path = saved_path()}, &ran, &test_error);
    // Handlers run newest first, so one that is added after a run comes before a GPU runtime's own.
    if (!will_clean_up) will_clean_up = atexit(restart_engine) == 0;
    return status;
}

double measured(const char *name) {
    return result_number(&ran, name);
}

SavedValues saved_values(const char *name) {
    SCOPED_TENSOR_SET(set);
    assert_ok(tensor_set_add_file(&set, saved_path(), &test_error));
    const Tensor *tensor = tensor_set_find(&set, name);
    if (!tensor) return (SavedValues){.shape = "absent"};
    SavedValues saved = {arena_copy_text(&memory, tensor_shape_text(tensor).text), (int)tensor_count(tensor)};
    saved.values = ARENA_NEW(&memory, double, saved.count);
    const void *floats = NULL;
    const int32_t *integers = NULL;
    if (tensor->element == ELEMENT_F32)
        assert_ok(tensor_read_floats(tensor, DTYPE_F32, &memory, &floats, &test_error));
    else
        assert_ok(tensor_read_integers(tensor, &memory, &integers, &test_error));
    for (int i = 0; floats && i < saved.count; i++) saved.values[i] = ((const float *)floats)[i];
    for (int i = 0; integers && i < saved.count; i++) saved.values[i] = integers[i];
    return saved;
}

void check_indices(int first, const int *expected, int count, const char *file, int line) {
    const SavedValues indices = saved_values("indices");
    assert_true(first + count <= indices.count);
    for (int i = 0; indices.values && i < count && first + i < indices.count; i++)
        check_near(indices.values[first + i], expected[i], 0, file, line);
}

const char *write_attention(const char *name, AttentionLayer layer) {
    SCOPED_ARENA(arena);
    int32_t *positions = ARENA_NEW(&arena, int32_t, layer.queries);
    for (int i = 0; i < layer.queries; i++) positions[i] = layer.keys - layer.queries + i;
    if (!layer.positions) layer.positions = positions;
    if (layer.batch == 0) layer.batch = 1;
    if (layer.value_dim == 0) layer.value_dim = layer.dim;
    if (layer.scale == 0) layer.scale = 1;
    const char *path = scratch_path(name);
    assert_ok(layer_write(&(Layer){.kind = KIND_ATTENTION, .attention = layer}, &(Settings){0}, path, &test_error));
    return path;
}
