// libkeysieve's in-place operations: sparse decode attention over the caller's own KV cache.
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

#ifdef __cplusplus
}
#endif

#endif
