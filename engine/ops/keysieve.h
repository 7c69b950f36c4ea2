// libkeysieve: sparse attention for the decode steps of one layer.
//
//   keysieve_create, keysieve_index with the prompt, then for each new token keysieve_append and keysieve_step.
//
// Arrays are contiguous. They may lie in host memory or, on the cuda back end, in the GPU's; work that writes them must
// have finished before the call, and the call's own work has finished when it returns. The library keeps its own copy
// of the keys and values. NaN and infinity are refused. Any thread may call it, and calls run one after another.
#ifndef KEYSIEVE_H
#define KEYSIEVE_H

#ifdef __cplusplus
extern "C" {
#endif

#define KEYSIEVE_API __attribute__((visibility("default")))

// What the functions return. keysieve_error gives the cause.
enum { KEYSIEVE_OK = 0, KEYSIEVE_FAILED = 1, KEYSIEVE_BAD_INPUT = 2 };

enum { KEYSIEVE_FP32 = 0, KEYSIEVE_FP16 = 1, KEYSIEVE_BF16 = 2 };

// Query head h reads KV head h / (heads / kv_heads).
typedef struct {
    int dtype; // of queries, keys and values
    int batch, heads, kv_heads, dim;
    int layer, layer_count; // its place in the model, for --dense-layers, a basis file and budgets that vary by layer
    int window;             // a query sees only so many last keys; 0 for all
    float scale;            // of the logits; 0 for dim^-1/2
    float softcap;          // logits become softcap * tanh(logit / softcap); 0 for none
} KeysieveLayer;

typedef struct Keysieve Keysieve;

// `params` holds the command line's parameters without their dashes, as names and values in turn and then NULL:
// {"method", "binarypc", "budget", "2%", "backend", "cpu", NULL}. It may be NULL for the defaults.
KEYSIEVE_API int keysieve_create(const KeysieveLayer *layer, const char *const *params, Keysieve **sieve);

// Starts afresh from a prompt: k and v are [batch, kv_heads, keys, dim], after RoPE. `room` more keys can be appended.
// A budget given as a share is of the prompt's keys, but 100% is every key.
//
// `queries` is [batch, heads, query_count, dim], the prompt's last ones. Methods such as the refined fit and SnapKV
// learn from them; it may be NULL with a count of 0.
KEYSIEVE_API int keysieve_index(Keysieve *sieve, const void *k, const void *v, int keys, int room, const void *queries,
                                int query_count);

// k and v are [batch, kv_heads, keys, dim].
KEYSIEVE_API int keysieve_append(Keysieve *sieve, const void *k, const void *v, int keys);

// Attends from the position of the last key. q and the output are [batch, heads, dim].
KEYSIEVE_API int keysieve_step(Keysieve *sieve, const void *q, float *output);

// Takes NULL too.
KEYSIEVE_API void keysieve_destroy(Keysieve *sieve);

// The cause of this thread's last failure.
KEYSIEVE_API const char *keysieve_error(void);

#ifdef __cplusplus
}
#endif

#endif
