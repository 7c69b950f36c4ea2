// Copies rows of keys or values out of a cache, which may be strided or paged, into a plain array. A step uses this to
// hand its new keys to the encoder.
#include "engine/kernels/host/rows.h"

#include "engine/kernels/host/host.h"
#include "engine/kernels/lists.h"

Status host_gather_rows(Backend *backend, const KvCache *cache, const RowSample *sample, void *to, Error *error) {
    (void)backend, (void)error;
    const char *from = sample->values ? cache->v : cache->k;
    const Strides *strides = sample->values ? &cache->v_strides : &cache->k_strides;
    const size_t size = sample->values ? cache_value_bytes(cache) : cache_key_bytes(cache);
    for (int sequence = 0; sequence < cache->sequences; sequence++)
        for (int i = 0; i < sample->count; i++) {
            const size_t place = row_place(cache, strides, sequence, sample->first + i * sample->spacing);
            memcpy((char *)to + ((size_t)sequence * (sample->count + sample->gap) + i) * size,
                   from + place * dtype_size(cache->type), size);
        }
    return STATUS_OK;
}

Status host_encode_new_keys(Backend *backend, const KvCache *cache, const BinaryIndex *index, const Decode *decode,
                            Error *error) {
    const int count = MIN(decode->new_keys, decode->end);
    if (count == 0) return STATUS_OK;
    void *rows = host_scratch(backend, SCRATCH_NEW_KEYS, cache_key_bytes(cache) * cache->sequences * count, error);
    if (!rows) return STATUS_BAD_INPUT;
    const RowSample sample = {.first = decode->end - count, .count = count, .spacing = 1};
    const KeyRange keys = {.type = cache->type,
                           .sequences = cache->sequences,
                           .dim = cache->dim,
                           .first = sample.first,
                           .count = count,
                           .pitch = count,
                           .rows = rows};
    TRY(host_gather_rows(backend, cache, &sample, rows, error));
    TRY(backend->attention->binary_encode(backend, &keys, index, false, index->sweeps, error));
    host_mark(backend, "append");
    return STATUS_OK;
}
