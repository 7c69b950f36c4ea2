// Selection the way serving stacks do it: write all scores of some rows, then take each row's best. It is the baseline,
// and also how screening scores its pilot rows and recovers the rows that failed.
#pragma once

#include "cuda/indexer/stages.cuh"

struct FullScoring {
    Cuda &cuda;
    const IndexerChunk &chunk;
    Scorer scorer;
    KeySet keys;
    int batch_rows = 0;
    RowBuffer buffer;
    float *scores = nullptr; // [batch_rows, pitch]

    FullScoring(Cuda &device, const IndexerChunk &given)
        : cuda(device), chunk(given), scorer(choose_scorer(device, given)), keys(keys_of(given)) {}

    // Takes room for the keys' stats and for about `score_bytes` of scores, or at least `least_bytes`.
    void carve_from(Carver &carve, size_t score_bytes, size_t least_bytes = 0);

    // Selects for the rows of `from`, and writes their ids to the rows of `to`. The keys' stats must be filled.
    Status select(RowChoice from, RowChoice to, int32_t *ids, bool marks_stages, Error *error) const;

    // Scans rows that fit one batch into `scores`, and copies them to host [rows, keys].
    Status download_scan(ScanJob job, float *host, Error *error) const;
};
