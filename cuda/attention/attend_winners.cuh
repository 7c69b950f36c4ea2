// The second half of a fused step: each peer attends to the winners that it found itself, so no list of keys crosses
// between blocks.
#pragma once

#include "cuda/attention/team_attend.cuh"
#include "cuda/attention/team_select.cuh"

using FusedAttention = TeamAttend<128>;

// The warps that can attend in a fused kernel with so much dynamic shared memory; 0 if it must only select.
inline int fused_attend_warps(const KvCache &cache, const Decode &decode, size_t shared_bytes) {
    if (!decode.output || !fits_tensor_cores(cache, 128) || heads_of_list(cache, decode) > TILE_HEADS) return 0;
    return std::min(TEAM_WARPS, int(shared_bytes) / FusedAttention::TILE_BYTES);
}

// Ties are fetched before they are settled and the losers masked, which hides their exchange behind the gather. They
// come first, because they take longest. Returns how many warps took rows.
DEVICE int attend_winners(FusedAttention &attention, const TeamSelect &selection, int warps) {
    const int tie_tiles = uniform(CEIL_DIV(unsigned(selection.tie_count()), TILE_ROWS));
    const int tile_count = tie_tiles + uniform(CEIL_DIV(unsigned(selection.winner_count()), TILE_ROWS));
    const int used_warps = min(tile_count, warps), warp = uniform(warp_id());
    static_assert(TIE_BATCH == TILE_ROWS, "a tile of ties is settled at once");
#pragma unroll 1
    for (int tile = warp; tile < tile_count && warp < used_warps; tile += used_warps) {
        const bool tied = tile < tie_tiles;
        const int first = (tied ? tile : tile - tie_tiles) * TILE_ROWS, place = first + lane_id() % TILE_ROWS;
        const int key = tied ? selection.tie(place) : selection.winner(place);
        attention.request(attention.locate(key));
        const bool wins = tied ? selection.settle_ties(first) : key >= 0;
        attention.add(wins ? 0 : -INFINITY);
    }
    return used_warps;
}
