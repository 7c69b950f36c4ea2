// The entry points of keysieve.h. They take turns under one lock, and decoder.c does the work.
#include "engine/ops/keysieve.h"

#include <pthread.h>
#include <stdlib.h>

#include "engine/ops/decoder.h"

struct Keysieve {
    Decoder decoder;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static Status begin(const Keysieve *sieve, Visit *visit) {
    pthread_mutex_lock(&lock);
    return visit_begin(&sieve->decoder.layer, NULL, visit, library_error());
}

static void end(Visit *visit) {
    visit_end(visit);
    pthread_mutex_unlock(&lock);
}

int keysieve_create(const KeysieveLayer *layer, const char *const *params, Keysieve **sieve) {
    if (sieve) *sieve = NULL;
    if (!layer || !sieve) return library_refuse_null();
    Keysieve *made = calloc(1, sizeof *made);
    if (!made) return FAIL(library_error(), STATUS_FAILED, "out of memory");
    const Status status = decoder_open(&made->decoder, layer, params, library_error());
    if (status == STATUS_OK)
        *sieve = made;
    else
        keysieve_destroy(made);
    return status;
}

int keysieve_index(Keysieve *sieve, const void *k, const void *v, int keys, int room, const void *queries,
                   int query_count) {
    if (!sieve || !k || !v || (!queries && query_count)) return library_refuse_null();
    SCOPED(end) Visit visit = {.release_scratch = true};
    TRY(begin(sieve, &visit));
    const Prefill prefill = {
        .k = k, .v = v, .queries = queries, .keys = keys, .spare_keys = room, .query_count = query_count};
    return decoder_index(&sieve->decoder, &prefill, library_error());
}

int keysieve_append(Keysieve *sieve, const void *k, const void *v, int keys) {
    if (!sieve || !k || !v) return library_refuse_null();
    SCOPED(end) Visit visit = {0};
    TRY(begin(sieve, &visit));
    return decoder_append(&sieve->decoder, k, v, keys, library_error());
}

int keysieve_step(Keysieve *sieve, const void *q, float *output) {
    if (!sieve || !q || !output) return library_refuse_null();
    SCOPED(end) Visit visit = {0};
    TRY(begin(sieve, &visit));
    return decoder_step(&sieve->decoder, q, output, library_error());
}

void keysieve_destroy(Keysieve *sieve) {
    if (sieve) decoder_close(&sieve->decoder);
    free(sieve);
}
