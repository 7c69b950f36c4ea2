// The scoring half of a decode step, as both scorers see it: where a request's keys lie, and which block takes which.
#pragma once

#include "cuda/attention/team.cuh"
#include "cuda/indexer/scorer.cuh"

// Scores the visible keys of rows that share none, as in a decode step. It needs no KeyStats.
struct RequestJob {
    RowSet rows;
    KeySet keys;
    KeyPages pages;
    float *scores; // key j of row i goes to i * score_pitch + j
    size_t score_pitch;
    Teams teams; // that will select from the scores

    DEVICE int page_of(int row, int key) const {
        if (!pages.table) return 0;
        const int32_t *table = pages.table + size_t(row / pages.request_rows) * pages.table_stride;
        return __ldg(table + (key >> (__ffs(pages.page_keys) - 1)));
    }

    // Arrays that hold a key of that page under its own number, and with it the rest of the page.
    DEVICE KeySet keys_in(int page, int key) const {
        if (!pages.table) return keys;
        page = min(max(page, 0), pages.count - 1);
        const char *start = static_cast<const char *>(keys.vectors) + page * pages.stride;
        const int first = key & -pages.page_keys;
        KeySet around = keys;
        around.vectors = start - int64_t(first) * keys.dim;
        around.scales = reinterpret_cast<const float *>(start + pages.page_keys * keys.dim) - first;
        return around;
    }

    // Zeroes the words that a team's selection polls, so that the workspace may hold anything. The whole grid calls it.
    DEVICE void clear_outboxes() const {
        if (!teams.outboxes) return;
        for (unsigned i = blockIdx.x; i < unsigned(teams.outbox_count); i += gridDim.x) {
            Outbox &outbox = teams.outboxes[i];
            for (unsigned j = threadIdx.x; j < sizeof outbox.counts / sizeof(uint4); j += blockDim.x)
                reinterpret_cast<uint4 *>(outbox.counts)[j] = {};
            for (unsigned j = threadIdx.x; j < MOST_TIES; j += blockDim.x) outbox.ties[j] = 0;
            if (threadIdx.x == 0) teams.launches[i] = 0;
        }
    }

    // Deals the keys of all rows evenly to the blocks, in tiles, however ragged the rows are. Calls
    // visit(row, first key, count) for each of this block's stretches. Every warp works the deal out for itself.
    template <int TileKeys, class Visit> DEVICE void for_each_stretch(Visit visit) const {
        const auto range_of = [&](int row) { return row < rows.count ? rows.visible(row, keys.count) : int2{}; };
        const auto tiles_in = [](int2 range) { return CEIL_DIV(range.y - range.x, TileKeys); };
        int64_t total = 0;
#pragma unroll 1
        for (int row = 0; row < rows.count; row += 32)
            total += __reduce_add_sync(ALL_LANES, tiles_in(range_of(row + lane_id())));
        const int own_first = int(total * blockIdx.x / gridDim.x), own_end = int(total * (blockIdx.x + 1) / gridDim.x);
#pragma unroll 1
        for (int row = 0, dealt = 0; row < rows.count && dealt < own_end; row += 32) {
            const int2 range = range_of(row + lane_id());
            const int tiles = tiles_in(range), end = dealt + suffix_sum(tiles), start = end - tiles;
            const int first = range.x + min(max(own_first - start, 0), tiles) * TileKeys;
            const int count = min(range.x + min(max(own_end - start, 0), tiles) * TileKeys, range.y) - first;
            dealt = uniform(end);
#pragma unroll 1
            for (uint32_t lanes = __ballot_sync(ALL_LANES, count > 0); lanes != 0; lanes &= lanes - 1) {
                const int lane = __ffs(int(lanes)) - 1;
                visit(row + lane, __shfl_sync(ALL_LANES, first, lane), __shfl_sync(ALL_LANES, count, lane));
            }
        }
    }
};
