// Makes a host back end's indexer kernels behave as the in-place operation promises. It clamps ranges and page numbers,
// takes paged keys, and lists each row's keys in ascending order.
#pragma once

#include "engine/kernels/backend.h"

// Points the chunk at ranges in the arena that lie within its keys.
Status host_clamp_ranges(IndexerChunk *chunk, Arena *arena, Error *error);

Status host_select_in_place(Backend *backend, IndexerChunk chunk, const Screening *screening, int32_t *ids,
                            Error *error);
