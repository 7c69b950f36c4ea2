// Launches the dense scan and the selection over slabs of rows, as full_scoring.cuh describes.
#include "cuda/indexer/full_scoring.cuh"

#include "cuda/indexer/workspace.cuh"
#include "cuda/timing.cuh"

void FullScoring::carve_from(Carver &carve, int rows, size_t least_bytes) {
    carve(keys.stats, keys.pitch());
    buffer.carve_for(carve, scorer, rows, scorer.score_width(chunk.heads), chunk.dim);
    carve(scores, std::max(rows * keys.pitch(), least_bytes / sizeof(float)));
}

int FullScoring::in_waves(int fitting) const {
    const int wave = 2 * cuda.multiprocessors;
    return fitting > wave && fitting < chunk.rows ? fitting / wave * wave : fitting;
}

size_t FullScoring::size_batch() {
    batch_rows =
        in_waves(rows_that_fit(cuda, chunk, chunk.rows, [&](Carver &carve, int rows) { carve_from(carve, rows); }));
    return bytes_of([&](Carver &carve) { carve_from(carve, batch_rows); });
}

Status FullScoring::prepare(Error *error) {
    size_batch();
    TRY(carve_workspace(cuda, chunk, error, [&](Carver &carve) { carve_from(carve, batch_rows); }));
    return note_scales(cuda, keys, error);
}

Status FullScoring::select(RowChoice choice, int32_t *ids, bool marks_stages, Error *error) const {
    for (int first = 0; first < choice.count; first += batch_rows) {
        const RowChoice batch = {std::min(batch_rows, choice.count - first), choice.first + first * choice.step,
                                 choice.step};
        RowSet rows = {};
        TRY(stage_rows(cuda, scorer, chunk, batch, buffer, rows, error));
        TRY(scorer.scan(cuda, {rows, keys, SCORE, nullptr, nullptr, scores}, error));
        if (marks_stages) TRY(mark_stage(cuda, "score", error));
        TRY(select_dense(cuda, rows, keys, scores, chunk.top_k, ids + size_t(first) * chunk.top_k, error));
        if (marks_stages) TRY(mark_stage(cuda, "select", error));
    }
    return STATUS_OK;
}

Status FullScoring::redo(RowSet rows, const int32_t *list, const int *length, int32_t *ids, Error *error) const {
    const int most = rows.count;
    for (int first = 0; first < most; first += batch_rows) {
        rows.count = std::min(batch_rows, most - first);
        rows.list = {list, length, first};
        TRY(scorer.scan(cuda, {rows, keys, SCORE, nullptr, nullptr, scores}, error));
        TRY(select_dense(cuda, rows, keys, scores, chunk.top_k, ids, error));
    }
    return STATUS_OK;
}

Status FullScoring::download_scan(ScanJob job, float *host, Error *error) const {
    job.dense = scores;
    CUDA_TRY(cudaMemsetAsync(scores, 0, job.rows.count * keys.pitch() * sizeof(float), cuda.stream));
    TRY(scorer.scan(cuda, job, error));
    const size_t row_bytes = keys.count * sizeof(float);
    CUDA_TRY(cudaMemcpy2DAsync(host, row_bytes, scores, keys.pitch() * sizeof(float), row_bytes, job.rows.count,
                               cudaMemcpyDeviceToHost, cuda.stream));
    return cuda.finish(&cuda, error);
}
