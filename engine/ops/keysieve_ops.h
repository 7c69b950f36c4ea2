// libkeysieve's in-place operations: sparse decode attention over the caller's own KV cache, and after it an indexer.
//
//   keysieve_plan         once for a layer; says how much memory its index and workspace need
//   keysieve_plan_index   when a request joins, to build its index in a slot
//   keysieve_plan_step    for each token, over the whole batch
//   keysieve_plan_refit   between steps, every keysieve_plan_refit_interval keys, if the method has such an interval
//
// A request leaves by no longer appearing in steps, and its slot can then be indexed again. Arrays lie in the memory of
// the plan's device. Values are not checked: a NaN in a query, or in a row that it attends to, gives a NaN output.
//
// One thread uses a plan at a time, and different plans share nothing. Each struct opens with its own size, so that
// later versions can add members: set `size` to sizeof the struct, and whatever you do not use to zero.
#ifndef KEYSIEVE_OPS_H
#define KEYSIEVE_OPS_H

#include <stddef.h>
#include <stdint.h>

#include "keysieve.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { KEYSIEVE_HOST = -1 };

// One attention layer. Query head h reads KV head h / (heads / kv_heads).
typedef struct {
    size_t size;
    int device; // a CUDA device's number, or KEYSIEVE_HOST
    int dtype;  // of queries, keys, values and outputs
    int heads, kv_heads;
    int dim;                // of queries and keys
    int value_dim;          // of values and outputs; 0 for `dim`
    int slots;              // the most requests that have an index at once, and the largest batch
    int max_keys;           // of one request
    int layer, layer_count; // its place in the model, for --dense-layers, a basis file and budgets that vary by layer
    int window;             // a query sees only so many last keys; 0 for all
    float scale;            // of the logits; 0 for dim^-1/2
    float softcap;          // logits become softcap * tanh(logit / softcap); 0 for none
} KeysieveShape;

// What a plan needs of its caller, and what it can do.
typedef struct {
    size_t size;
    // Both are zeroed once, before their first use, and aligned to 256 bytes on a GPU or 16 on the host. A workspace
    // holds no request, so plans whose steps never overlap in time may share one. A capturable plan holds none either,
    // and may serve several indexes. Any other plan serves one.
    size_t index_bytes, workspace_bytes;
    int capturable;  // whether a step can be captured in a CUDA graph: it then never allocates, waits or takes a lock
    int lists;       // of chosen keys for each request: kv_heads, or heads; 0 if the method attends to every key
    int list_length; // the most keys that a list holds
    int queries;     // the most of a prompt's last queries that the method learns from; 0 if it uses none
} KeysievePlanInfo;

// In elements. The elements of one row lie next to each other.
typedef struct {
    int64_t page, head, token;
} KeysieveStrides;

// Token t of row b lies in page page_table[b * table_stride + t / page_keys], at place t % page_keys. Without a table,
// row b is page b: a cache [batch, kv_heads, capacity, dim] has `batch` pages of `capacity` keys.
//
// On a GPU, rows and queries start at multiples of 16 bytes, or of the largest power of two that divides their size.
typedef struct {
    size_t size;
    const void *k, *v; // keys after RoPE
    KeysieveStrides k_strides, v_strides;
    int pages, page_keys;
    const int32_t *page_table;
    int table_stride; // entries for each row
} KeysieveCache;

// The request that keysieve_plan_index takes in. Its key j is token first_key + j of its row.
typedef struct {
    size_t size;
    int row, slot;
    int first_key; // the tokens before this one are padding
    // The index is built from the prompt's keys. A budget given as a share is of those, but 100% is every key.
    int prompt_keys;
    int later_keys; // that follow the prompt in the cache already, and are added as steps would have added them
    // [heads, query_count, dim], contiguous: the queries at the prompt's last keys. May be NULL with a count of 0.
    const void *queries;
    int query_count;
    // So many requests of these same lengths, in consecutive rows and slots, which is faster than one by one. Their
    // queries follow each other. 0 for one.
    int requests;
} KeysieveRequest;

// One decode step. Request b is row b of the cache, and attends from the position of its last key. The arrays are read
// on the device, where values out of range are clamped.
typedef struct {
    size_t size;
    int requests;
    const int32_t *lengths;    // [requests]: keys without padding, the new ones included; 0 skips a request
    const int32_t *first_keys; // [requests]; NULL for no padding
    const int32_t *slots;      // [requests], all different; NULL if request b has slot b
    // How many of each request's last keys the step adds to its index first; 0 for one. They are in the cache already.
    // A length may also shrink between steps, down to its prompt, as when draft tokens are dropped.
    int new_keys;
    const void *q;            // [requests, heads, dim]
    int64_t q_stride;         // elements from one request's queries to the next's; 0 for heads * dim
    const float *sink_logits; // [heads]: each joins its head's softmax, with a value of zero; may be NULL
    void *output;             // [requests, heads, value_dim]; a skipped request's is left as it is
    float *log_sums;          // [requests, heads]: the log of each softmax's denominator; may be NULL
    int32_t *indices;         // [requests, lists, list_length]: the chosen keys in any order, then -1; may be NULL
} KeysieveBatch;

typedef struct KeysievePlan KeysievePlan;

// `params` is as for keysieve_create. Fills `info`, whose `size` the caller sets.
KEYSIEVE_API int keysieve_plan(const KeysieveShape *shape, const char *const *params, KeysievePlan **plan,
                               KeysievePlanInfo *info);

// `stream` is a cudaStream_t, and NULL on the host. This call allocates, and waits for the stream.
KEYSIEVE_API int keysieve_plan_index(KeysievePlan *plan, const KeysieveCache *cache, const KeysieveRequest *request,
                                     void *index, void *stream);

// Codes the new keys, selects and attends. A plan that is not capturable waits for the stream.
KEYSIEVE_API int keysieve_plan_step(KeysievePlan *plan, const KeysieveCache *cache, const KeysieveBatch *batch,
                                    void *index, void *workspace, void *stream);

// How many new keys may follow a fit on `fitted_keys` before the index is stale; 0 if the method never needs a refit.
KEYSIEVE_API int keysieve_plan_refit_interval(const KeysievePlan *plan, int fitted_keys);

// Fits a request's index again on its prompt and its later keys, in place, so captured graphs stay valid. The budget
// stays the prompt's. The queries are those at the last of all these keys: without any, the index uses those of its own
// latest steps. This call allocates, and waits for the stream.
KEYSIEVE_API int keysieve_plan_refit(KeysievePlan *plan, const KeysieveCache *cache, const KeysieveRequest *request,
                                     void *index, void *stream);

// Counts what the step that was just made with these arguments read, and waits for it. Both arrays are the host's, with
// one number for each request: the distinct KV rows of a KV head, and all the bytes, the index's included.
KEYSIEVE_API int keysieve_plan_reads(KeysievePlan *plan, const KeysieveCache *cache, const KeysieveBatch *batch,
                                     void *workspace, void *stream, double *keys_read, double *bytes_read);

// Takes NULL too. Graphs that were captured from the plan stay valid for as long as their arrays do.
KEYSIEVE_API void keysieve_plan_destroy(KeysievePlan *plan);

// The indexer of DeepSeek-V3.2 and its kin, on the tensors of DeepGEMM's fp8_mqa_logits and fp8_paged_mqa_logits. A row
// scores key j as k_scale[j] * sum over heads of weight * relu(q . k[j]), and selects the top_k best; a tie goes to the
// lower j. Whatever the method and the tuning, the keys are exactly those of full scoring on the same device.
//
//   keysieve_indexer_plan   once for a layer
//   keysieve_indexer_tune   once, on any prefill chunk of that layer; the result serves chunks of every size
//   keysieve_indexer_topk   for each prefill chunk and each decode step

enum { KEYSIEVE_FP8 = 3 }; // E4M3, which only the indexer takes

typedef struct {
    size_t size;
    int device; // a CUDA device's number, or KEYSIEVE_HOST
    int dtype;  // of queries and keys; the tuned kernels take FP8 of dimension 128 with up to 64 heads
    int heads, dim, top_k;
} KeysieveIndexerShape;

// Rows of queries and the keys that they see. All arrays are contiguous. On a GPU q, k and weights start at multiples
// of 16 bytes. Ranges and page numbers are read on the device, where values out of range are clamped.
typedef struct {
    size_t size;
    int rows;
    const void *q;        // [rows, heads, dim]
    const float *weights; // [rows, heads], with the queries' scales in them
    const int32_t *ends;  // [rows]: a row sees the keys before its end
    const void *k;        // [keys, dim], or the first page
    int32_t *indices;     // [rows, top_k]: receives positions in `k`, or in the row's request, ascending and then -1
    // Without pages:
    int keys;
    const float *k_scale;  // [keys]
    const int32_t *starts; // [rows]: a row sees no key before its start; NULL for zeros
    // About how many keys a row sees, which steers the choice of a method. 0 for causal rows that end with the keys.
    int row_keys;
    // With pages, which are FP8 and suit a decode step. A page holds page_keys * dim bytes of keys and then page_keys
    // floats, their scales. Key j of request b lies in page page_table[b * table_stride + j / page_keys].
    const int32_t *page_table;
    int table_stride;
    int pages, page_keys; // page_keys is a power of two from 32
    int64_t page_stride;  // in bytes, a multiple of 16; 0 for page_keys * (dim + 4)
    int request_rows;     // so many consecutive rows belong to each request; 0 for one
} KeysieveChunk;

// What a chunk of some shape needs, by the tuning so far.
typedef struct {
    size_t size;
    // For full speed; about 1.2 GiB at most below 8M keys, and 0 on the host. In a smaller workspace the rows take
    // turns. It is aligned to 256 bytes, holds nothing between calls, and need not be zeroed.
    size_t workspace_bytes;
    int wants_tuning; // whether the layer is untuned, and tuning could make such a chunk faster
    int retained;     // the heads that a bound evaluates; all of them if there is none
} KeysieveChunkInfo;

typedef struct KeysieveIndexer KeysieveIndexer;

// `params` is as for keysieve_create. The methods are "dosa", which is the default, "litetopk" and "indexer".
KEYSIEVE_API int keysieve_indexer_plan(const KeysieveIndexerShape *shape, const char *const *params,
                                       KeysieveIndexer **indexer);

// Reads none of the chunk's arrays, which may be NULL but for a paged chunk's table.
KEYSIEVE_API int keysieve_indexer_describe(KeysieveIndexer *indexer, const KeysieveChunk *chunk,
                                           KeysieveChunkInfo *info);

// Tries DoSA's bounds on some of the chunk's rows, in place of any earlier tuning. It allocates, and waits for the
// stream. It writes no indices, and learns nothing from rows that see under 256 keys. An untuned layer uses no bound,
// and a tuning that has gone stale costs only time.
KEYSIEVE_API int keysieve_indexer_tune(KeysieveIndexer *indexer, const KeysieveChunk *chunk, void *stream);

// On a GPU it never allocates, waits or downloads, so a CUDA graph can hold it and be replayed on any other values.
KEYSIEVE_API int keysieve_indexer_topk(KeysieveIndexer *indexer, const KeysieveChunk *chunk, void *workspace,
                                       size_t workspace_bytes, void *stream);

// Takes NULL too. Graphs that were captured from the indexer stay valid.
KEYSIEVE_API void keysieve_indexer_destroy(KeysieveIndexer *indexer);

#ifdef __cplusplus
}
#endif

#endif
