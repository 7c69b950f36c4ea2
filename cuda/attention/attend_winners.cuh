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

// The ties come last. All of them are fetched and the losers masked, so the peers settle them behind the gather.
// Returns how many warps took rows.
DEVICE int attend_winners(FusedAttention &attention, const TeamSelect &selection, int warps) {
    const int sure = selection.winner_count();
    const int tile_count = uniform(CEIL_DIV(unsigned(sure + selection.tie_count()), TILE_ROWS));
    const int used_warps = min(tile_count, warps), warp = uniform(warp_id());
#pragma unroll 1
    for (int tile = warp; tile < tile_count && warp < used_warps; tile += used_warps) {
        const int place = tile * TILE_ROWS + lane_id() % TILE_ROWS;
        const int key = place < sure ? selection.winner(place) : selection.tie(place - sure);
        attention.request(attention.locate(key));
        const bool wins = key >= 0 && (place < sure || selection.tie_wins(place - sure));
        __syncwarp();
        attention.add(wins ? 0 : -INFINITY);
    }
    return used_warps;
}
