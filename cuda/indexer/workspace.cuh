// Keeps the indexer's memory bounded. A pipeline says what it would carve for so many rows, and takes as many rows at a
// time as fit the caller's workspace or, without one, about 1.2 GiB.
#pragma once

#include "cuda/attention/team.cuh"

// A caller's workspace opens with attention's outboxes, which the indexer leaves alone.
inline size_t usable_bytes(const Cuda &cuda, const IndexerChunk &chunk) {
    constexpr size_t ROW_BYTES = size_t(1200) << 20, BYTES_OF_KEY = 24;
    if (!cuda.workspace) return ROW_BYTES + BYTES_OF_KEY * chunk.keys;
    return cuda.workspace->bytes - std::min(cuda.workspace->bytes, outbox_bytes(cuda));
}

template <class Layout> size_t bytes_of(Layout layout) {
    Carver measure = {nullptr, 0};
    layout(measure);
    return measure.used;
}

// The most rows, from 1 to `most`, for which layout(carve, rows) fits.
template <class Layout> int rows_that_fit(const Cuda &cuda, const IndexerChunk &chunk, int most, Layout layout) {
    int least = 1;
    for (int rows = most; least < most; rows = most - (most - least) / 2) {
        if (bytes_of([&](Carver &carve) { layout(carve, rows); }) <= usable_bytes(cuda, chunk))
            least = rows;
        else
            most = rows - 1;
    }
    return least;
}

// As carve_scratch, and refuses a workspace that is too small.
template <class Layout> Status carve_workspace(Cuda &cuda, const IndexerChunk &chunk, Error *error, Layout layout) {
    const size_t bytes = bytes_of(layout);
    if (cuda.workspace && bytes > usable_bytes(cuda, chunk))
        return FAIL(error, STATUS_BAD_INPUT, "the workspace has %zu bytes, and even one row of this chunk needs %zu",
                    cuda.workspace->bytes, outbox_bytes(cuda) + bytes);
    return carve_scratch(cuda, error, layout);
}
