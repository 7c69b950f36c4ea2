#include "engine/ops/reads.h"

#include "engine/base/bitmap.h"
#include "engine/base/numbers.h"

// The distinct keys of one sequence's lists. Adds their lengths to `listed`.
static int count_distinct(const int32_t *lists, int count, int length, uint32_t *seen, int64_t *listed) {
    int distinct = 0;
    for (size_t list = 0; list < (size_t)count; list++)
        for (const int32_t *key = lists + list * length, *end = key + length; key < end && *key >= 0; key++) {
            distinct += !bitmap_has(seen, *key);
            bitmap_add(seen, *key);
            ++*listed;
        }
    for (size_t list = 0; list < (size_t)count; list++)
        for (const int32_t *key = lists + list * length, *end = key + length; key < end && *key >= 0; key++)
            seen[*key / 32] = 0;
    return distinct;
}

Reads count_reads(const Plan *plan, const int32_t *lists, int length, int visible, uint32_t *seen) {
    const KvCache *cache = &plan->layer.cache;
    const Needs *needs = &plan->needs;
    const int of_sequence = plan_lists(plan) / cache->kv_heads;
    int64_t rows = lists ? 0 : (int64_t)visible * cache->kv_heads, listed = 0;
    for (size_t head = 0; lists && head < (size_t)cache->kv_heads; head++)
        rows += count_distinct(lists + head * of_sequence * length, of_sequence, length, seen, &listed);

    // Reranking also reads the keys of the candidates that it passes over.
    const int64_t candidates = MIN(listed * needs->rerank, (int64_t)visible * plan_lists(plan));
    const size_t row_bytes = rows * (cache_key_bytes(cache) + cache_value_bytes(cache)) +
                             MAX(candidates - listed, 0) * cache_key_bytes(cache);
    return (Reads){.keys = (double)rows / cache->kv_heads,
                   .bytes = (double)row_bytes + needs->bytes_per_key * visible + needs->bytes};
}
