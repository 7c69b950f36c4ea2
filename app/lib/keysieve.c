// The library's entry points: one lock, one engine for the back ends, and an error for each thread. decoder.c does the
// work.
#include "engine/ops/keysieve.h"

#include <locale.h>
#include <pthread.h>
#include <stdlib.h>

#include "app/lib/decoder.h"
#include "cuda/cuda_backend.h"

struct Keysieve {
    Decoder decoder;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Engine *engine; // while there are any sieves
static int sieve_count;
static _Thread_local Error last_error;

// Takes the lock and returns the caller's locale. Until leave(), numbers are read and written with a decimal point.
static locale_t enter(void) {
    static locale_t plain;
    pthread_mutex_lock(&lock);
    if (!plain) plain = newlocale(LC_ALL_MASK, "C", NULL);
    return uselocale(plain);
}

static void leave(const locale_t *callers) {
    uselocale(*callers);
    pthread_mutex_unlock(&lock);
}

#define HOLD_LOCK() SCOPED(leave) locale_t callers = enter()

static void release(Keysieve *sieve) {
    decoder_close(&sieve->decoder);
    free(sieve);
    if (--sieve_count > 0) return;
    engine_destroy(engine);
    engine = NULL;
}

static Status refuse_null(void) {
    return FAIL(&last_error, STATUS_BAD_INPUT, "a required argument is NULL");
}

int keysieve_create(const KeysieveLayer *layer, const char *const *params, Keysieve **sieve) {
    if (sieve) *sieve = NULL;
    if (!layer || !sieve) return refuse_null();
    HOLD_LOCK();
    Keysieve *made = calloc(1, sizeof *made);
    if (!made) return FAIL(&last_error, STATUS_FAILED, "out of memory");
    Status status = sieve_count++ ? STATUS_OK : engine_create(cuda_backend_open, &engine, &last_error);
    if (status == STATUS_OK) status = decoder_open(&made->decoder, engine, layer, params, &last_error);
    if (status == STATUS_OK)
        *sieve = made;
    else
        release(made);
    return status;
}

int keysieve_index(Keysieve *sieve, const void *k, const void *v, int keys, int room, const void *queries,
                   int query_count) {
    if (!sieve || !k || !v || (!queries && query_count)) return refuse_null();
    HOLD_LOCK();
    const Prefill prefill = {
        .k = k, .v = v, .queries = queries, .keys = keys, .room = room, .query_count = query_count};
    return decoder_index(&sieve->decoder, &prefill, &last_error);
}

int keysieve_append(Keysieve *sieve, const void *k, const void *v, int keys) {
    if (!sieve || !k || !v) return refuse_null();
    HOLD_LOCK();
    return decoder_append(&sieve->decoder, k, v, keys, &last_error);
}

int keysieve_step(Keysieve *sieve, const void *q, float *output) {
    if (!sieve || !q || !output) return refuse_null();
    HOLD_LOCK();
    return decoder_step(&sieve->decoder, q, output, &last_error);
}

void keysieve_destroy(Keysieve *sieve) {
    HOLD_LOCK();
    if (sieve) release(sieve);
}

const char *keysieve_error(void) {
    return last_error.message;
}
