#include "tests/fuzz/targets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "db/filter.h"
#include "engine/base/value_list.h"
#include "engine/workloads/formats/npy.h"
#include "engine/workloads/formats/torch.h"
#include "engine/workloads/workload.h"

enum { MOST_READ = 1 << 20 }; // strides of 0 let a tiny file describe a huge tensor

bool fuzz_file(const uint8_t *bytes, size_t size) {
    static int descriptor = -1;
    if (descriptor < 0) descriptor = memfd_create("input", 0);
    if (ftruncate(descriptor, 0) != 0 || pwrite(descriptor, bytes, size, 0) != (ssize_t)size) abort();
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    Settings settings = {0};
    Error error;
    SCOPED_WORKLOAD(workload);
    SCOPED_LAYER(layer);
    return settings_set(&settings, "source", path, &error) == STATUS_OK &&
           workload_open(&settings, &workload, &error) == STATUS_OK &&
           workload_info(workload)->layer_bytes < MOST_READ &&
           workload_load(workload, 0, NULL, &layer, &error) == STATUS_OK;
}

static bool read_all(TensorSet *set) {
    Error error;
    const void *floats = NULL;
    for (int i = 0; i < set->count && i < 8; i++)
        if (tensor_count(&set->tensors[i]) > MOST_READ ||
            tensor_read_floats(&set->tensors[i], DTYPE_F32, &set->arena, &floats, &error) != STATUS_OK)
            return false;
    return set->count > 0;
}

bool fuzz_npy(const uint8_t *bytes, size_t size) {
    SCOPED_TENSOR_SET(set);
    Error error;
    return npy_read(&set, "array", &(Storage){.bytes = bytes, .size = size}, &error) == STATUS_OK && read_all(&set);
}

static Status find_zeros(void *context, const char *key, Storage *storage, Error *error) {
    static const uint8_t ZEROS[1 << 15];
    (void)context, (void)key, (void)error;
    *storage = (Storage){.bytes = ZEROS, .size = sizeof ZEROS};
    return STATUS_OK;
}

bool fuzz_pickle(const uint8_t *bytes, size_t size) {
    SCOPED_TENSOR_SET(set);
    Error error;
    return torch_read(&set, bytes, size, &(TorchStorages){.find = find_zeros}, &error) == STATUS_OK && read_all(&set);
}

bool fuzz_text(const uint8_t *bytes, size_t size) {
    SCOPED_ARENA(arena);
    char *text = ARENA_NEW(&arena, char, size + 1), again[PARAM_TEXT_SIZE];
    if (!text) return false;
    memcpy(text, bytes, size);
    Error error;
    bool is_accepted = filter_parse(text, &(Filter){0}, &error) == STATUS_OK;
    for (ParamType type = PARAM_COUNT; type <= PARAM_AMOUNT; type++) {
        const Param param = {.name = "x", .type = type, .high = type == PARAM_SHARE ? 1 : INT32_MAX, .words = "auto"};
        ValueList list;
        if (value_list_parse(&param, text, &arena, &list, &error) != STATUS_OK) continue;
        is_accepted = true;
        for (int i = 0; i < list.count; i++) // a canonical value is its own spelling
            if (param_parse(&param, list.values[i], again, &error) != STATUS_OK || strcmp(again, list.values[i]) != 0)
                abort();
    }
    return is_accepted;
}

#ifdef FUZZ_TARGET
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    FUZZ_TARGET(bytes, size);
    return 0;
}
#endif
