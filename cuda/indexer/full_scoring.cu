#include "cuda/indexer/full_scoring.cuh"

#include "cuda/timing.cuh"

static RowChoice part_of(RowChoice all, int first, int count) {
    if (all.list) return {count, all.first, 0, all.list + first};
    return {count, all.first + first * all.step, all.step, nullptr};
}

void FullScoring::carve_from(Carver &carve, size_t score_bytes, size_t least_bytes) {
    // Selection runs two rows on each SM at a time, so batches come in whole waves where there is room for one.
    const size_t fitting = std::max<size_t>(score_bytes / sizeof(float) / keys.pitch(), 1),
                 wave = std::max(2 * cuda.multiprocessors, 1);
    batch_rows = int(std::min<size_t>(fitting > wave ? fitting / wave * wave : fitting, chunk.rows));
    carve(keys.stats, keys.pitch());
    buffer.carve_for(carve, scorer, batch_rows, scorer.score_width(chunk.heads), chunk.dim);
    carve(scores, std::max(batch_rows * keys.pitch(), least_bytes / sizeof(float)));
}

Status FullScoring::select(RowChoice from, RowChoice to, int32_t *ids, bool marks_stages, Error *error) const {
    for (int first = 0; first < from.count; first += batch_rows) {
        const int count = std::min(batch_rows, from.count - first);
        RowSet rows = {};
        TRY(stage_rows(cuda, scorer, chunk, part_of(from, first, count), buffer, rows, error));
        TRY(scorer.scan(cuda, {rows, keys, SCORE, nullptr, nullptr, scores}, error));
        if (marks_stages) TRY(mark_stage(cuda, "score", error));
        TRY(select_dense(cuda, rows, keys, scores, chunk.top_k, part_of(to, first, count), ids, error));
        if (marks_stages) TRY(mark_stage(cuda, "select", error));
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
