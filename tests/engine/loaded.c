#include "tests/engine/loaded.h"

#include <stdio.h>
#include <string.h>

#include "tests/check.h"

Settings settings_of_pairs(const char *pairs) {
    Settings settings = {0};
    char copy[1024], *rest = copy;
    snprintf(copy, sizeof copy, "%s", pairs);
    for (char *value; (value = strtok_r(rest, " ", &rest));) {
        const char *name = strsep(&value, "=");
        assert_ok(settings_set(&settings, name, value, &test_error));
    }
    return settings;
}

Status loaded_open(Loaded *loaded, const char *source, const char *pairs) {
    loaded_free(loaded);
    Settings settings = settings_of_pairs(pairs);
    TRY(settings_set(&settings, "source", source, &test_error));
    TRY(workload_open(&settings, &loaded->workload, &test_error));
    return workload_load(loaded->workload, 0, NULL, &loaded->layer, &test_error);
}

void loaded_free(Loaded *loaded) {
    layer_release(&loaded->layer);
    workload_close(loaded->workload);
    loaded->workload = NULL;
}

float loaded_item(DType type, const void *array, size_t index) {
    float item = 0;
    dtype_to_float(type, array, index, 1, &item);
    return item;
}
