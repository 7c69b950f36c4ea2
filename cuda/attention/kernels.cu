// The table through which the engine calls the attention kernels.
#include "cuda/attention/kernels.cuh"

static AttentionKernels make_table() noexcept {
    AttentionKernels table = {};
    table.attend_dense = cuda_attend_dense;
    table.attend_listed = cuda_attend_listed;
    table.score_keys = cuda_score_keys;
    table.select_top = cuda_select_top;
    table.rerank = cuda_rerank;
    table.gather_rows = cuda_gather_rows;
    table.transform_keys = cuda_transform_keys;
    table.key_moments = cuda_key_moments;
    table.multiply = cuda_multiply;
    table.eliminate = cuda_eliminate;
    table.code_signs = cuda_code_signs;
    table.code_bytes = cuda_code_bytes;
    table.write_codes = cuda_write_codes;
    table.read_codes = cuda_read_codes;
    table.binary_fit = cuda_binary_fit;
    table.binary_encode = cuda_binary_encode;
    table.binary_step = cuda_binary_step;
    table.tail_step = cuda_tail_step;
    table.page_bounds = cuda_page_bounds;
    table.page_step = cuda_page_step;
    table.reads_lengths = true;
    return table;
}

const AttentionKernels CUDA_ATTENTION = make_table();
