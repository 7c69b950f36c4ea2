// The indexer kernels of the host back ends, written once over Primitives.score_heads.
#pragma once

#include "engine/kernels/indexer.h"

Status host_select_full(Backend *backend, const IndexerChunk *chunk, int32_t *ids, Error *error);
Status host_select_screened(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int32_t *ids,
                            ScreenReport *report, Error *error);
Status host_forecast(Backend *backend, const IndexerChunk *chunk, const Screening *screening, ScreenForecast *forecast,
                     Error *error);
double host_cost(Backend *backend, const IndexerChunk *chunk, const Screening *screening, ScreenForecast forecast);
Status host_inspect_rows(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int first_row,
                         int row_count, float *scores, float *bounds, Error *error);
