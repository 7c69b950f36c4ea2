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

// A warp's tiles of the peer's winners. The ties come last. All of them are fetched and the losers masked, so the peers
// settle them behind the gather.
class WinnerTiles {
    FusedAttention &attention;
    const TeamSelect &selection;
    int sure, tile_count, used_warps;
    int tile, key = -1; // the last that were requested
    bool is_pending = false;

    DEVICE int key_in(int of_tile) const {
        const int place = of_tile * TILE_ROWS + lane_id() % TILE_ROWS;
        return place < sure ? selection.winner(place) : selection.tie(place - sure);
    }

  public:
    DEVICE WinnerTiles(FusedAttention &fused, const TeamSelect &selected, int warps)
        : attention(fused), selection(selected), sure(selected.winner_count()),
          tile_count(uniform(CEIL_DIV(unsigned(sure + selected.tie_count()), TILE_ROWS))),
          used_warps(min(tile_count, warps)),
          tile(uniform(warp_id()) < used_warps ? uniform(warp_id()) - used_warps : tile_count) {}

    // Starts to fetch the next tile. False if there is none. A warp has room for one tile, so with `LooksAhead` the one
    // after that is brought into L2.
    template <bool LooksAhead = false> DEVICE bool request() {
        tile += used_warps;
        is_pending = tile < tile_count;
        if (!is_pending) return false;
        key = key_in(tile);
        attention.request(attention.locate(key));
        if (LooksAhead && tile + used_warps < tile_count)
            attention.prefetch(attention.locate(key_in(tile + used_warps)));
        return true;
    }

    // Attends to the requested tile.
    DEVICE void add() {
        const int place = tile * TILE_ROWS + lane_id() % TILE_ROWS;
        const bool wins = key >= 0 && (place < sure || selection.tie_wins(place - sure));
        __syncwarp();
        attention.add(wins ? 0 : -INFINITY);
    }

    // Returns how many warps took rows.
    template <bool LooksAhead = false> DEVICE int attend_to_all() {
#pragma unroll 1
        while (request<LooksAhead>()) add();
        return used_warps;
    }

    // The same, where the first tile may have been requested already.
    DEVICE int attend_to_rest() {
#pragma unroll 1
        do
            if (is_pending) add();
        while (request());
        return used_warps;
    }
};
