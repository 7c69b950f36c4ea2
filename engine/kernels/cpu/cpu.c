// The cpu back end's tables of kernels, and its choice between the AVX2 and the portable inner loops.
#include "engine/kernels/cpu/cpu.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/host/matrix.h"
#include "engine/kernels/host/rows.h"
#include "engine/kernels/host/screen.h"

static const AttentionKernels ATTENTION = {
    .attend_dense = cpu_attend_dense,
    .attend_listed = cpu_attend_listed,
    .score_keys = cpu_score_keys,
    .select_top = cpu_select_top,
    .rerank = cpu_rerank,
    .gather_rows = host_gather_rows,
    .transform_keys = cpu_transform_keys,
    .key_moments = cpu_key_moments,
    .multiply = cpu_multiply,
    .eliminate = host_eliminate,
    .code_signs = cpu_code_signs,
    .code_bytes = cpu_code_bytes,
    .write_codes = cpu_write_codes,
    .read_codes = cpu_read_codes,
    .binary_fit = cpu_binary_fit,
    .binary_encode = cpu_binary_encode,
    .binary_step = cpu_binary_step,
    .tail_step = cpu_tail_step,
    .page_bounds = cpu_page_bounds,
    .page_step = cpu_page_step,
};

static const IndexerKernels INDEXER = {
    .select_full = host_select_full,
    .select_screened = host_select_screened,
    .forecast = host_forecast,
    .cost = host_cost,
    .inspect_rows = host_inspect_rows,
    .fastest_form = FORM_RELU,
};

const Primitives *cpu_primitives(void) {
    const char *path = getenv("KEYSIEVE_CPU_PATH");
    const Primitives *avx2 = path && strcmp(path, "portable") == 0 ? NULL : avx2_primitives();
    return avx2 ? avx2 : &PORTABLE_PRIMITIVES;
}

Status cpu_backend_open(Backend **backend, Error *error) {
    const Primitives *math = cpu_primitives();
    TRY(host_open("cpu", &ATTENTION, &INDEXER, math, backend, error));
    char *device = (*backend)->device;
    const size_t used = strlen(device);
    const int threads = omp_get_max_threads();
    snprintf(device + used, sizeof((*backend)->device) - used, " (%d thread%s, %s)", threads, threads == 1 ? "" : "s",
             math == &PORTABLE_PRIMITIVES ? "portable" : "AVX2");
    return STATUS_OK;
}
