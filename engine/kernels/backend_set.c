// Opens back ends by name, and turns "auto" into the GPU if it can be opened and the CPU otherwise.
#include "engine/kernels/backend_set.h"

#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "engine/base/param.h"
#include "engine/kernels/cpu/cpu.h"
#include "engine/kernels/reference/reference.h"

#define BACKEND_NAMES "cuda|cpu|reference"
enum { CUDA, CPU, REFERENCE };

BackendSet backend_set_make(BackendOpener *open_cuda) {
    return (BackendSet){
        .open_cuda = open_cuda, .least_free = SIZE_MAX, .has_gpu_device = access("/dev/nvidiactl", F_OK) == 0};
}

void backend_set_close(BackendSet *set) {
    for (int i = 0; i < BACKEND_COUNT; i++)
        if (set->opened[i]) set->opened[i]->close(set->opened[i]);
}

static Status open_place(BackendSet *set, int place, Backend **backend, Error *error) {
    BackendOpener *const openers[] = {set->open_cuda, cpu_backend_open, reference_backend_open};
    if (place == CUDA && set->gpu_failure.message[0]) return FAIL(error, STATUS_FAILED, "%s", set->gpu_failure.message);
    if (!set->opened[place]) {
        if (!openers[place]) return FAIL(error, STATUS_BAD_INPUT, "this program has no CUDA back end");
        TRY(openers[place](backend, error));
        set->opened[place] = *backend;
        const size_t free_bytes = (*backend)->free_bytes(*backend);
        set->least_free = MIN(set->least_free, free_bytes);
    }
    *backend = set->opened[place];
    return STATUS_OK;
}

Status backend_set_open(BackendSet *set, const char *name, Backend **backend, Error *error) {
    const bool is_named = name && strcmp(name, "auto") != 0;
    const int place = is_named ? param_word_index(BACKEND_NAMES, name) : CUDA;
    if (place < 0) return FAIL(error, STATUS_BAD_INPUT, "--backend takes auto|" BACKEND_NAMES ", not '%s'", name);
    if (place != CUDA) return open_place(set, place, backend, error);
    // The cpu back end opens either way, since layers lie in host memory too.
    TRY(open_place(set, CPU, backend, error));
    if (is_named || set->gpu_failure.message[0]) return open_place(set, CUDA, backend, error);
    Backend *gpu = NULL;
    if (!set->gpu_refusal.message[0] && open_place(set, CUDA, &gpu, &set->gpu_refusal) == STATUS_OK) *backend = gpu;
    return STATUS_OK;
}

const char *backend_set_gpu_refusal(const BackendSet *set) {
    return set->has_gpu_device && set->gpu_refusal.message[0] ? set->gpu_refusal.message : NULL;
}

Status backend_set_check_gpu(BackendSet *set, Error *error) {
    Backend *gpu = set->opened[CUDA];
    if (!gpu || set->gpu_failure.message[0] || gpu->finish(gpu, &set->gpu_failure) == STATUS_OK) return STATUS_OK;
    error_add_context(&set->gpu_failure, "the GPU has failed until keysieve starts again (--backend cpu still works)");
    *error = set->gpu_failure;
    return STATUS_FAILED;
}
