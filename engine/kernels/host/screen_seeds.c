// Chooses seeds: keys that are likely to score well for a run of rows, so that their scores give each row a high
// threshold. A few pilot rows are scored in full, and the keys that most of them choose become seeds. Recent keys and
// an even sample fill the remaining places.
#include "engine/base/numbers.h"
#include "engine/kernels/host/screen_scan.h"

enum { MOST_PILOTS = 8, ROWS_FOR_EACH_PILOT = 32 };

static bool shares_seeds(const Screening *screening) {
    return screening && screening->threshold == THRESHOLD_SEEDS && !screening->known;
}

int seed_run_end(const Screen *screen, int first) {
    const IndexerChunk *chunk = screen->chunk;
    if (!shares_seeds(screen->screening)) return chunk->rows;
    int end = first + 1;
    while (end < chunk->rows && chunk->ks[end] < chunk->ke[first] && chunk->ke[end] > chunk->ks[first]) end++;
    return end;
}

// Turns the pilots' lists into the `keep` keys that most of them hold, and returns how many there are.
static int count_votes(int32_t *keys, int listed, int keep, Rank *ranks) {
    const int total = keys_sort(keys, listed);
    int count = 0;
    for (int i = 0, votes = 1; i < total; i += votes) {
        votes = 1;
        while (i + votes < total && keys[i + votes] == keys[i]) votes++;
        ranks[count++] = rank_of((float)votes, keys[i]);
    }
    ranks_keep_best(ranks, count, keep);
    for (int i = 0; i < MIN(count, keep); i++) keys[i] = rank_key(ranks[i]);
    return MIN(count, keep);
}

Status find_seeds(Screen *screen, int first, int end, Arena *arena, Error *error) {
    const IndexerChunk *chunk = screen->chunk;
    const Screening *screening = screen->screening;
    if (!shares_seeds(screening)) return STATUS_OK;
    const int wanted = MIN(screening->seed_keys, screen->widest), voted = wanted - wanted / 4;
    const int pilots = MIN(CEIL_DIV(end - first, ROWS_FOR_EACH_PILOT), MOST_PILOTS), listed = pilots * voted;
    int32_t *seeds = ARENA_NEW(arena, int32_t, (size_t)listed + wanted);
    Rank *ranks = ARENA_NEW(arena, Rank, listed);
    TRY(arena_check(arena, error));
    int rows[MOST_PILOTS];
    for (int i = 0; i < pilots; i++) rows[i] = first + (int)((2 * i + 1) * (int64_t)(end - first) / (2 * pilots));
    TRY(select_in_full(screen, rows, pilots, voted, seeds, error));

    int count = count_votes(seeds, listed, voted, ranks);
    const int oldest = chunk->ks[first], visible = chunk->ke[first] - oldest;
    const int recent = MIN((wanted - count) / 2, visible), sampled = MIN(wanted - count - recent, visible);
    for (int i = 0; i < recent; i++) seeds[count++] = oldest + visible - 1 - i;
    for (int i = 0; i < sampled; i++) seeds[count++] = oldest + (int)((int64_t)i * visible / sampled);
    screen->seeds = seeds;
    screen->seed_count = keys_sort(seeds, count);
    return STATUS_OK;
}
