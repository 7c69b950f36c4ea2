#include "tests/engine/tensor_files.h"

#include "engine/base/numbers.h"
#include "engine/workloads/formats/safetensors.h"
#include "tests/check.h"
#include "tests/scratch.h"

float counting[1024];

void counting_fill(void) {
    for (int i = 0; i < COUNT_OF(counting); i++) counting[i] = (float)i;
}

const char *tensor_file_write(const char *name, const char *metadata, const Tensor *tensors) {
    int count = 0;
    while (tensors[count].name) count++;
    const Settings notes = settings_of_pairs(metadata);
    assert_ok(safetensors_write(scratch_path(name), tensors, count, &notes, &test_error));
    return scratch_path(name);
}
