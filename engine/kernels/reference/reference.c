// The reference back end's tables of kernels.
#include "engine/kernels/reference/reference.h"

#include "engine/kernels/host/matrix.h"
#include "engine/kernels/host/rows.h"
#include "engine/kernels/host/screen.h"
#include "engine/kernels/host/select.h"
#include "engine/kernels/reference/kernels.h"

static const AttentionKernels ATTENTION = {
    .attend_dense = reference_attend_dense,
    .attend_listed = reference_attend_listed,
    .score_keys = reference_score_keys,
    .select_top = reference_select_top,
    .rerank = reference_rerank,
    .gather_rows = host_gather_rows,
    .transform_keys = reference_transform_keys,
    .key_moments = reference_key_moments,
    .multiply = reference_multiply,
    .eliminate = host_eliminate,
    .code_signs = reference_code_signs,
    .code_bytes = reference_code_bytes,
    .write_codes = reference_write_codes,
    .read_codes = reference_read_codes,
    .binary_fit = reference_binary_fit,
    .binary_encode = reference_binary_encode,
    .binary_step = reference_binary_step,
    .tail_step = reference_tail_step,
    .page_bounds = reference_page_bounds,
    .page_step = reference_page_step,
};

// Screening needs no reference of its own, because it must select exactly what select_full does.
static const IndexerKernels INDEXER = {
    .select_full = reference_select_full,
    .select_screened = host_select_screened,
    .forecast = host_forecast,
    .cost = host_cost,
    .inspect_rows = host_inspect_rows,
    .fastest_form = FORM_RELU,
};

static const Primitives PLAIN_LOOPS = {
    .widen = dtype_to_float,
    .score_heads = reference_score_heads,
    .collect = collect_plainly,
};

Status reference_backend_open(Backend **backend, Error *error) {
    return host_open("reference", &ATTENTION, &INDEXER, &PLAIN_LOOPS, backend, error);
}
