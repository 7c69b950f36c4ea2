// One BinaryPC decode step on the CPU. It encodes the new keys, projects each query on the basis, and rounds the
// projections to integers. A scan of the codes then gives every visible key an approximate score, and the step selects
// the best keys and attends to them.
#include "engine/kernels/cpu/kernels.h"
#include "engine/kernels/host/quantise.h"
#include "engine/kernels/host/rows.h"

enum { SCANNED_BLOCKS = 512 };

// A set bit of a code stands for -1, so it agrees with a negative projection.
static void fill_tables(const float *projections, int bits, ScanQuery *query) {
    for (int nibble = 0; nibble < ROUND_UP(CEIL_DIV(bits, 4), 8); nibble++) {
        int p[4], sums[16] = {0};
        for (int i = 0; i < 4; i++) {
            p[i] = 4 * nibble + i < bits ? (int)projections[4 * nibble + i] : 0;
            sums[0] += MAX(p[i], 0);
        }
        for (int value = 0; value < 16; value++) {
            if (value > 0) sums[value] = sums[value & (value - 1)] - p[__builtin_ctz((unsigned)value)];
            query->tables[nibble].low[value] = (uint8_t)(sums[value] % 32);
            query->tables[nibble].high[value] = (uint8_t)(sums[value] / 32);
        }
    }
}

static void fill_planes(const float *projections, int bits, ScanQuery *query) {
    memset(query->signs, 0, sizeof query->signs);
    memset(query->planes, 0, sizeof query->planes);
    for (int bit = 0; bit < bits; bit++) {
        const uint64_t magnitude = (uint64_t)fabsf(projections[bit]);
        query->signs[bit / 64] |= (uint64_t)(projections[bit] < 0) << bit % 64;
        for (int plane = 0; plane < MAGNITUDE_PLANES; plane++)
            query->planes[bit / 64][plane] |= (magnitude >> plane & 1) << bit % 64;
    }
}

void prepare_scan_query(const float *weights, int bits, ScanKernel kernel, ScanQuery *query) {
    query->total = 0;
    query->offset = 0;
    for (int bit = 0; bit < bits; bit++) query->total += (int)fabsf(weights[bit]);
    (kernel == SCAN_FAST ? fill_tables : fill_planes)(weights, bits, query);
}

// `projections` [heads, bits] and `queries` [heads] start at the list's first head.
static void project_list(const Primitives *math, const KvCache *cache, const BinaryIndex *index, const Decode *decode,
                         ListOwner owner, ScanKernel kernel, float *projections, ScanQuery *queries) {
    const int bits = index->bits, dim = cache->dim;
    for (int h = 0; h < owner.heads; h++) {
        float q[MOST_DIM];
        math->widen(cache->type, decode->q, query_place(cache, decode, owner.first_head + h), (size_t)dim, q);
        math->multiply(q, 1, index->scan_basis + (size_t)owner.sequence * bits * dim, bits, dim, projections + h * bits,
                       bits);
    }
    quantise_projections(projections, owner.heads * bits);
    for (int h = 0; h < owner.heads; h++) prepare_scan_query(projections + h * bits, bits, kernel, &queries[h]);
}

void scan_visible_codes(Backend *backend, const KvCache *cache, const BinaryIndex *index, const Decode *decode,
                        ScanKernel kernel, const ScanQuery *queries, float *scores) {
    const Primitives *math = host_of(backend)->math;
    const int lists = decode_lists(cache, decode->rule);
    const size_t pitch = code_blocks(cache->capacity) * CODE_BLOCK;
    const int first_block = decode->first / CODE_BLOCK, end_block = CEIL_DIV(decode->end, CODE_BLOCK);
    const int parts = CEIL_DIV(end_block - first_block, SCANNED_BLOCKS);
#pragma omp parallel for schedule(dynamic) if (lists * parts > 1)
    for (int task = 0; task < lists * parts; task++) {
        const int list = task / parts, block = first_block + task % parts * SCANNED_BLOCKS;
        const ListOwner owner = list_owner(cache, decode->rule, list);
        const ScanQueries own = {owner.heads, CEIL_DIV(index->bits, 8), decode->rule == GROUP_SUM,
                                 queries + owner.first_head};
        (kernel == SCAN_FAST ? math->scan_tables : math->scan_planes)(
            &own, first_code_byte(index, owner.sequence, block * CODE_BLOCK), MIN(SCANNED_BLOCKS, end_block - block),
            scores + list * pitch + (size_t)block * CODE_BLOCK);
    }
    host_mark(backend, "scan");
}

Status cpu_binary_step(Backend *backend, const KvCache *cache, const BinaryIndex *index, const Decode *decode,
                       ScanKernel kernel, Error *error) {
    TRY(host_encode_new_keys(backend, cache, index, decode, error));
    const Primitives *math = host_of(backend)->math;
    const int lists = decode_lists(cache, decode->rule);
    const size_t heads = (size_t)cache->sequences * cache->group, pitch = code_blocks(cache->capacity) * CODE_BLOCK;
    float *scores = host_scratch(backend, SCRATCH_SCORES, lists * pitch * sizeof *scores, error);
    ScanQuery *queries =
        host_scratch(backend, SCRATCH_TABLES, heads * (sizeof *queries + index->bits * sizeof(float)), error);
    if (!scores || !queries) return STATUS_BAD_INPUT;
    float *projections = (void *)(queries + heads);
#pragma omp parallel for if (heads > 8)
    for (int list = 0; list < lists; list++) {
        const ListOwner owner = list_owner(cache, decode->rule, list);
        project_list(math, cache, index, decode, owner, kernel, projections + (size_t)owner.first_head * index->bits,
                     queries + owner.first_head);
    }
    host_mark(backend, "project");

    scan_visible_codes(backend, cache, index, decode, kernel, queries, scores);
    return cpu_select_pitched(backend, cache, decode, scores, pitch, error);
}
