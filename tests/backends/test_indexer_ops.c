// The indexer's in-place operation, as a serving engine calls it: ranges that nobody checked, pages, a workspace full
// of junk, and a graph that is replayed on other inputs.
#include <string.h>

#include "engine/base/rank.h"
#include "engine/ops/keysieve_ops.h"
#include "tests/backends/indexer_case.h"

#ifdef KEYSIEVE_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#define assert_succeeds(call) assert_string_equal((call) == KEYSIEVE_OK ? "" : keysieve_error(), "")
#define PARAMS(...) ((const char *[]){"backend", tested->name, __VA_ARGS__, NULL})

static KeysieveIndexer *plan_for(const IndexerRows *rows, const char *const *params) {
    const KeysieveIndexerShape shape = {
        .size = sizeof shape,
        .device = tested_is_gpu() ? 0 : KEYSIEVE_HOST,
        .dtype = (int)rows->type,
        .heads = rows->heads,
        .dim = rows->dim,
        .top_k = rows->top_k,
    };
    KeysieveIndexer *indexer = NULL;
    assert_succeeds(keysieve_indexer_plan(&shape, params, &indexer));
    return indexer;
}

static KeysieveChunk public_chunk(const IndexerChunk *chunk) {
    return (KeysieveChunk){
        .size = sizeof(KeysieveChunk),
        .rows = chunk->rows,
        .q = chunk->q,
        .weights = chunk->weights,
        .ends = chunk->ke,
        .k = chunk->k,
        .indices = OUTPUT_NEW(tested, int32_t, (size_t)chunk->rows * chunk->top_k),
        .keys = chunk->keys,
        .k_scale = chunk->k_scale,
        .starts = chunk->ks,
    };
}

static KeysieveChunkInfo describe(KeysieveIndexer *indexer, const KeysieveChunk *chunk) {
    KeysieveChunkInfo info = {.size = sizeof info};
    assert_succeeds(keysieve_indexer_describe(indexer, chunk, &info));
    return info;
}

// Full scoring over the rows' ranges, clamped, with each list in ascending order.
static int32_t *expected_lists(const IndexerRows *rows) {
    IndexerRows clamped = *rows;
    clamped.ks = HOST_NEW(int32_t, rows->rows);
    clamped.ke = HOST_NEW(int32_t, rows->rows);
    for (int row = 0; row < rows->rows; row++) {
        clamped.ks[row] = MIN(MAX(rows->ks[row], 0), rows->keys);
        clamped.ke[row] = MIN(MAX(rows->ke[row], clamped.ks[row]), rows->keys);
    }
    const IndexerChunk chunk = place_rows(tested, &clamped);
    int32_t *lists = select_fully(tested, &chunk);
    for (size_t row = 0; row < (size_t)rows->rows; row++) keys_sort(lists + row * rows->top_k, rows->top_k);
    return lists;
}

static void assert_indices(const KeysieveChunk *chunk, const int32_t *expected, int top_k) {
    const size_t count = (size_t)chunk->rows * top_k;
    const int32_t *actual = downloaded(tested, chunk->indices, count * sizeof *actual);
    for (size_t i = 0; i < count; i++)
        if (actual[i] != expected[i])
            fail_msg("row %zu has %d at %zu, not %d", i / top_k, actual[i], i % top_k, expected[i]);
}

// The workspace lacks `missing` bytes of what the chunk asks for.
static void assert_selects(KeysieveIndexer *indexer, const KeysieveChunk *chunk, size_t missing,
                           const int32_t *expected, int top_k) {
    const size_t bytes = tested_is_gpu() ? describe(indexer, chunk).workspace_bytes - missing : 0;
    assert_succeeds(keysieve_indexer_topk(indexer, chunk, OUTPUT_NEW(tested, char, bytes), bytes, NULL));
    assert_indices(chunk, expected, top_k);
}

static void spoil_ranges(const IndexerRows *rows) {
    const int32_t ranges[][2] = {{-5, INT32_MAX}, {rows->keys / 2, rows->keys / 3}, {INT32_MAX, INT32_MIN}, {7, 19}};
    for (int i = 0; i < MIN(COUNT_OF(ranges), rows->rows); i++) {
        rows->ks[i] = ranges[i][0];
        rows->ke[i] = ranges[i][1];
    }
}

static void every_method_clamps_and_sorts(void) {
    const IndexerRows shapes[] = {
        tested_is_gpu()
            ? (IndexerRows){.type = DTYPE_E4M3, .rows = 90, .heads = 32, .dim = 128, .keys = 20001, .top_k = 2048}
            : (IndexerRows){.type = DTYPE_E4M3, .rows = 5, .heads = 32, .dim = 32, .keys = 400, .top_k = 16},
        {DTYPE_BF16, 6, 5, 32, 700, 33},
        {DTYPE_F32, 1, 3, 7, 60, 80},
        {DTYPE_F32, 5, 2, 4, 7000, 5000},
        {DTYPE_F16, 5, 1, 4, tested_is_gpu() ? 2200000 : 4000, 3000},
    };
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        const IndexerRows rows = start_rows("spoilt ranges", shapes[i]);
        fill_structured(&rows, CEIL_DIV(rows.heads, 3));
        spoil_ranges(&rows);
        for (int key = 0; key < rows.keys; key += 5) rows.k_scale[key] *= -1;
        const int32_t *expected = expected_lists(&rows);
        const IndexerChunk placed = place_rows(tested, &rows);
        const char *const *ways[] = {PARAMS("method", "dosa"), PARAMS("method", "indexer"),
                                     PARAMS("method", "litetopk"), PARAMS("retained", rows.heads > 14 ? "14" : "1")};
        for (int way = 0; way < COUNT_OF(ways); way++) {
            vary_case("(way %d)", way);
            KeysieveIndexer *indexer = plan_for(&rows, ways[way]);
            const KeysieveChunk chunk = public_chunk(&placed);
            assert_succeeds(keysieve_indexer_tune(indexer, &chunk, NULL));
            assert_selects(indexer, &chunk, 0, expected, rows.top_k);
            keysieve_indexer_destroy(indexer);
        }
    }
}

// With a capacity of top-k nearly every row overflows, so recovery needs all its batches.
static void rows_take_turns_in_a_small_workspace(void) {
    if (!tested_is_gpu()) skip();
    const IndexerRows rows = start_rows(
        "small workspace",
        (IndexerRows){.type = DTYPE_E4M3, .rows = 300, .heads = 32, .dim = 128, .keys = 40000, .top_k = 256});
    fill_structured(&rows, 11);
    const int32_t *expected = expected_lists(&rows);
    const IndexerChunk placed = place_rows(tested, &rows);
    const char *const *ways[] = {PARAMS("method", "indexer"), PARAMS("retained", "14", "capacity", "256")};
    for (int way = 0; way < COUNT_OF(ways); way++) {
        KeysieveIndexer *indexer = plan_for(&rows, ways[way]);
        for (size_t left = 7 << 20; left < 40 << 20; left *= 3) {
            const KeysieveChunk chunk = public_chunk(&placed);
            assert_selects(indexer, &chunk, describe(indexer, &chunk).workspace_bytes - left, expected, rows.top_k);
        }
        const KeysieveChunk chunk = public_chunk(&placed);
        assert_int_equal(keysieve_indexer_topk(indexer, &chunk, OUTPUT_NEW(tested, char, 256), 256, NULL),
                         KEYSIEVE_BAD_INPUT);
        assert_non_null(strstr(keysieve_error(), "even one row"));
        keysieve_indexer_destroy(indexer);
    }
}

// The requests lie end to end in the rows' keys. Their pages are stored in reverse order, with a gap after each.
static KeysieveChunk paged_chunk(const IndexerRows *rows, int request_rows, int page_keys) {
    const int pages = rows->keys / page_keys, request_keys = rows->keys / (rows->rows / request_rows);
    const size_t key_bytes = (size_t)page_keys * rows->dim, stride = key_bytes + page_keys * sizeof(float) + 48;
    char *cache = HOST_NEW(char, (pages * stride));
    int32_t *table = HOST_NEW(int32_t, pages), *ends = HOST_NEW(int32_t, rows->rows);
    for (size_t i = 0; i < (size_t)pages; i++) {
        table[i] = pages - 1 - (int)i;
        dtype_from_float(DTYPE_E4M3, rows->k + i * key_bytes, key_bytes, cache + table[i] * stride, 0);
        memcpy(cache + table[i] * stride + key_bytes, rows->k_scale + i * page_keys, page_keys * sizeof(float));
    }
    for (int row = 0; row < rows->rows; row++) ends[row] = rows->ke[row] - rows->ks[row];
    for (int row = request_rows - 1; row < rows->rows; row += request_rows)
        for (int key = ROUND_UP(ends[row], page_keys); key < request_keys; key += page_keys)
            table[(rows->ks[row] + key) / page_keys] = -7777;
    const IndexerChunk placed = place_rows(tested, rows);
    KeysieveChunk chunk = public_chunk(&placed);
    chunk.ends = uploaded(tested, ends, rows->rows * sizeof *ends);
    chunk.k = uploaded(tested, cache, pages * stride);
    chunk.keys = 0;
    chunk.k_scale = NULL;
    chunk.starts = NULL;
    chunk.page_table = uploaded(tested, table, pages * sizeof *table);
    chunk.table_stride = request_keys / page_keys;
    chunk.pages = pages;
    chunk.page_keys = page_keys;
    chunk.page_stride = (int64_t)stride;
    chunk.request_rows = request_rows;
    return chunk;
}

static void paged_steps_equal_full_scoring(void) {
    static const struct {
        int requests, tokens, heads, dim, page_keys, gpu_pages;
    } STEPS[] = {{1, 1, 32, 128, 64, 700}, {5, 2, 64, 128, 64, 150}, {3, 1, 8, 64, 32, 300}, {150, 1, 4, 128, 32, 40}};
    for (int i = 0; i < COUNT_OF(STEPS); i++) {
        const int tokens = STEPS[i].tokens, requests = tested_is_gpu() ? STEPS[i].requests : MIN(STEPS[i].requests, 3);
        const int request_keys = STEPS[i].page_keys * (tested_is_gpu() ? STEPS[i].gpu_pages : 4);
        const IndexerRows rows = start_rows("paged", (IndexerRows){.type = DTYPE_E4M3,
                                                                   .rows = requests * tokens,
                                                                   .heads = STEPS[i].heads,
                                                                   .dim = STEPS[i].dim,
                                                                   .keys = requests * request_keys,
                                                                   .top_k = request_keys / 10});
        fill_structured(&rows, rows.heads / 3);
        for (int request = 0; request < requests; request++) {
            const int length = request == 0   ? request_keys - tokens
                               : request == 1 ? 0
                                              : draw_below(request_keys - tokens);
            for (int row = request * tokens; row < (request + 1) * tokens; row++) {
                rows.ks[row] = request * request_keys;
                rows.ke[row] = rows.ks[row] + length + row % tokens;
            }
        }
        int32_t *expected = expected_lists(&rows);
        for (int place = 0; place < rows.rows * rows.top_k; place++)
            if (expected[place] >= 0) expected[place] -= rows.ks[place / rows.top_k];
        KeysieveIndexer *indexer = plan_for(&rows, PARAMS("method", "dosa"));
        for (size_t missing = 0; missing < (requests > 1 ? 2 : 1); missing++) {
            const KeysieveChunk chunk = paged_chunk(&rows, tokens, STEPS[i].page_keys);
            assert_selects(indexer, &chunk, missing, expected, rows.top_k);
        }
        keysieve_indexer_destroy(indexer);
    }
}

static void a_tuning_serves_chunks_of_other_sizes(void) {
    const IndexerRows rows = start_rows(
        "tuning",
        (IndexerRows){
            .type = DTYPE_E4M3, .rows = tested_is_gpu() ? 64 : 2, .heads = 32, .dim = 128, .keys = 4096, .top_k = 32});
    const KeysieveChunk large = {.size = sizeof large, .rows = 4096, .keys = 1 << 20};
    KeysieveIndexer *indexer = plan_for(&rows, PARAMS("method", "dosa"));
    assert_true(describe(indexer, &large).wants_tuning && describe(indexer, &large).retained == 32);
    assert_true(describe(indexer, &large).workspace_bytes < (size_t)1300 << 20);
    fill_structured(&rows, 8);
    const IndexerChunk placed = place_rows(tested, &rows);
    const KeysieveChunk chunk = public_chunk(&placed);
    assert_succeeds(keysieve_indexer_tune(indexer, &chunk, NULL));
    assert_true(!describe(indexer, &large).wants_tuning && describe(indexer, &large).retained < 32);
    assert_int_equal(describe(indexer, &(KeysieveChunk){.size = sizeof large, .rows = 16, .keys = 60}).retained, 32);
    keysieve_indexer_destroy(indexer);
}

static void assert_chunk_refused(KeysieveIndexer *indexer, KeysieveChunk chunk, const char *cause) {
    assert_int_equal(keysieve_indexer_topk(indexer, &chunk, NULL, 0, NULL), KEYSIEVE_BAD_INPUT);
    if (!strstr(keysieve_error(), cause)) fail_msg("'%s' does not say '%s'", keysieve_error(), cause);
}

static void bad_chunks_are_refused_with_their_cause(void) {
    const IndexerRows rows = start_rows(
        "refusals", (IndexerRows){.type = DTYPE_E4M3, .rows = 1, .heads = 2, .dim = 32, .keys = 64, .top_k = 4});
    KeysieveIndexer *indexer = plan_for(&rows, PARAMS("method", "dosa"));
    const KeysieveChunk good = paged_chunk(&rows, 1, 32);
#define REFUSED(member, value, cause)                                                                                  \
    do {                                                                                                               \
        KeysieveChunk chunk = good;                                                                                    \
        chunk.member = (value);                                                                                        \
        assert_chunk_refused(indexer, chunk, (cause));                                                                 \
    } while (0)
    REFUSED(size, 8, "sizeof");
    REFUSED(q, NULL, "NULL");
    REFUSED(rows, 0, "rows and keys");
    REFUSED(keys, 64, "takes no keys");
    REFUSED(page_table, NULL, "no page_table");
    REFUSED(page_keys, 48, "power of two");
    REFUSED(page_stride, 64, "bytes apart");
    REFUSED(request_rows, 2, "whole requests");
    keysieve_indexer_destroy(indexer);
}

#ifdef KEYSIEVE_HAS_CUDA
#define assert_cuda(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")

// Round 0 is the input that was tuned on. Later ones have other ranges, more and more positive heads, which defeat the
// bound, and at last rows of ties, which overflow.
static void draw_round(const IndexerRows *rows, int round) {
    fill_structured(rows, MIN(11 + 7 * round, rows->heads));
    for (int row = 0; round > 0 && row < rows->rows; row++) {
        rows->ks[row] = draw_below(rows->keys / 2);
        rows->ke[row] = draw_below(rows->keys + 1000);
        if (round >= 4 && (round == 5 || row % 50 == 0))
            memset(rows->weights + row * rows->heads, 0, rows->heads * sizeof(float));
    }
}

static void overwrite_inputs(const IndexerChunk *to, const IndexerRows *rows) {
    const IndexerChunk from = place_rows(tested, rows);
    const size_t heads = (size_t)rows->rows * rows->heads, keys = (size_t)rows->keys;
    assert_cuda(cudaMemcpy((void *)to->q, from.q, heads * rows->dim, cudaMemcpyDefault));
    assert_cuda(cudaMemcpy((void *)to->k, from.k, keys * rows->dim, cudaMemcpyDefault));
    assert_cuda(cudaMemcpy((void *)to->weights, from.weights, heads * sizeof(float), cudaMemcpyDefault));
    assert_cuda(cudaMemcpy((void *)to->k_scale, from.k_scale, keys * sizeof(float), cudaMemcpyDefault));
    assert_cuda(cudaMemcpy((void *)to->ks, from.ks, rows->rows * sizeof(int32_t), cudaMemcpyDefault));
    assert_cuda(cudaMemcpy((void *)to->ke, from.ke, rows->rows * sizeof(int32_t), cudaMemcpyDefault));
}

// The global mode makes any allocation or wait during the capture an error.
static cudaGraphExec_t capture(KeysieveIndexer *indexer, const KeysieveChunk *chunk) {
    const size_t bytes = MIN(describe(indexer, chunk).workspace_bytes, 60 << 20);
    void *workspace = OUTPUT_NEW(tested, char, bytes);
    cudaStream_t stream = NULL;
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable = NULL;
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_succeeds(keysieve_indexer_topk(indexer, chunk, workspace, bytes, stream));
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
    assert_cuda(cudaGraphDestroy(graph));
    assert_cuda(cudaStreamDestroy(stream));
    return runnable;
}

// A single row takes the kernels of a decode step.
static void a_replayed_graph_equals_full_scoring(void) {
    if (!tested_is_gpu()) skip();
    for (int count = 1; count <= 600; count *= 600) {
        const IndexerRows rows = start_rows(
            "graph",
            (IndexerRows){.type = DTYPE_E4M3, .rows = count, .heads = 32, .dim = 128, .keys = 50000, .top_k = 512});
        draw_round(&rows, 0);
        const IndexerChunk placed = place_rows(tested, &rows);
        const KeysieveChunk chunk = public_chunk(&placed);
        KeysieveIndexer *indexer = plan_for(&rows, PARAMS("retained", "14"));
        assert_succeeds(keysieve_indexer_tune(indexer, &chunk, NULL));
        assert_int_equal(describe(indexer, &chunk).retained, count > 1 ? 14 : 32);
        cudaGraphExec_t graph = capture(indexer, &chunk);
        keysieve_indexer_destroy(indexer);
        for (int round = 0; round < 6; round++) {
            vary_case("(round %d)", round);
            draw_round(&rows, round);
            overwrite_inputs(&placed, &rows);
            assert_cuda(cudaGraphLaunch(graph, NULL));
            assert_indices(&chunk, expected_lists(&rows), rows.top_k);
        }
        assert_cuda(cudaGraphExecDestroy(graph));
    }
}
#else
static void a_replayed_graph_equals_full_scoring(void) {
    skip();
}
#endif

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(every_method_clamps_and_sorts),           KERNEL_TEST(rows_take_turns_in_a_small_workspace),
        KERNEL_TEST(paged_steps_equal_full_scoring),          KERNEL_TEST(a_tuning_serves_chunks_of_other_sizes),
        KERNEL_TEST(bad_chunks_are_refused_with_their_cause), KERNEL_TEST(a_replayed_graph_equals_full_scoring),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
