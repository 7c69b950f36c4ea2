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

    // Takes memory for the keys' stats, and for the scores of so many rows or at least `least_bytes`.
    void carve_from(Carver &carve, int rows, size_t least_bytes = 0);

    // Selection runs two rows on each SM at a time, so batches come in whole waves if the rows do not all fit.
    int in_waves(int fitting) const;

    // When it works alone: chooses the batch, and returns the bytes that it needs. `prepare` also takes them.
    size_t size_batch();
    Status prepare(Error *error);

    // Writes the ids of the chosen rows one after another. The keys' stats must be filled.
    Status select(RowChoice choice, int32_t *ids, bool marks_stages, Error *error) const;

    // The same for those of the rows that a list on the device names, each into its own row of `ids`. It launches
    // batches for all the rows, and those past the end of the list return at once.
    Status redo(RowSet rows, const int32_t *list, const int *length, int32_t *ids, Error *error) const;

    // Scans rows that fit one batch into `scores`, and copies them to host [rows, keys].
    Status download_scan(ScanJob job, float *host, Error *error) const;
};
