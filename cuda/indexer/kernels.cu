// The entries of CUDA_INDEXER; engine/kernels/indexer.h describes them.
#include "cuda/indexer/screener.cuh"

Scorer choose_scorer(const Cuda &cuda, const IndexerChunk &chunk) {
    if (!cuda.hopper || chunk.type != DTYPE_E4M3 || chunk.dim != HOPPER_DIM || chunk.heads > HOPPER_HEADS)
        return portable_scorer(chunk.type, chunk.dim);
    const auto score_width = [](int heads) { return ROUND_UP(heads, 32); };
    return {DTYPE_E4M3, true, score_width, hopper_bound_width, hopper_scan, hopper_rescore, hopper_score_requests};
}

static Status prepare_full(FullScoring &full, Error *error) {
    constexpr size_t SCORE_BYTES = size_t(1200) << 20;
    TRY(carve_scratch(full.cuda, error, [&](Carver &carve) { full.carve_from(carve, SCORE_BYTES); }));
    return measure_keys(full.cuda, full.keys, false, nullptr, error);
}

static Status select_full(Backend *backend, const IndexerChunk *chunk, int32_t *ids, Error *error) {
    if (decode_fits(*chunk)) return select_decoding(cuda_of(backend), *chunk, nullptr, ids, nullptr, error);
    FullScoring full(cuda_of(backend), *chunk);
    TRY(prepare_full(full, error));
    return full.select({chunk->rows, 0, 1}, {chunk->rows, 0, 1}, ids, true, error);
}

static Status select_screened(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int32_t *ids,
                              ScreenReport *report, Error *error) {
    if (report) *report = {0, 0, 0, 0, 0, 0, report->thresholds, report->row_survival};
    if (decode_fits(*chunk)) return select_decoding(cuda_of(backend), *chunk, screening, ids, report, error);
    Screener screener(cuda_of(backend), *chunk, *screening);
    TRY(screener.prepare(error));
    return screener.screen(chunk->rows, 1, ids, report, error);
}

// Screens some rows for real. The costs are in units of the scan of fused full scoring, as measured on an H100.
static Status forecast(Backend *backend, const IndexerChunk *chunk, const Screening *screening, ScreenForecast *result,
                       Error *error) {
    constexpr int TRIAL_ROWS = 128;
    constexpr double RESCORING = 3.8, RECOVERY = 1.5, BOUND_KEYS = 6000, ABS_SCAN = 0.9;
    *result = {1, 1};
    if (decode_fits(*chunk)) return STATUS_OK;
    Screener screener(cuda_of(backend), *chunk, *screening);
    TRY(screener.prepare(error));
    const int rows = std::min(chunk->rows, TRIAL_ROWS);
    ScreenReport report = {};
    TRY(screener.screen(rows, chunk->rows / rows, nullptr, &report, error));
    if (report.pairs == 0 || screening->retained >= chunk->heads) return STATUS_OK;

    const double visible = double(report.pairs) / rows, passing = std::min(2 * chunk->top_k / visible, 1.0);
    const double scan = screener.scan_share() * (screening->form == FORM_ABS ? ABS_SCAN : 1);
    const double recovery = RECOVERY * report.recoveries / rows;
    result->survival = double(report.survivors) / double(report.pairs);
    result->cost =
        (scan + BOUND_KEYS / visible + RESCORING * result->survival + recovery) / (1 + RESCORING * passing + recovery);
    return STATUS_OK;
}

static Status download_scores(Cuda &cuda, const IndexerChunk &chunk, int first_row, int count, float *host,
                              Error *error) {
    FullScoring full(cuda, chunk);
    TRY(prepare_full(full, error));
    for (int first = 0; first < count; first += full.batch_rows) {
        RowSet rows = {};
        TRY(stage_rows(cuda, full.scorer, chunk, {std::min(full.batch_rows, count - first), first_row + first, 1},
                       full.buffer, rows, error));
        TRY(full.download_scan({rows, full.keys, SCORE}, host + size_t(first) * chunk.keys, error));
    }
    return STATUS_OK;
}

static Status inspect_rows(Backend *backend, const IndexerChunk *chunk, const Screening *screening, int first_row,
                           int row_count, float *scores, float *bounds, Error *error) {
    TRY(download_scores(cuda_of(backend), *chunk, first_row, row_count, scores, error));
    if (!bounds) return STATUS_OK;
    Screener screener(cuda_of(backend), *chunk, *screening);
    TRY(screener.prepare(error));
    return screener.download_bounds(first_row, row_count, bounds, error);
}

const IndexerKernels CUDA_INDEXER = {select_full, select_screened, forecast, inspect_rows, FORM_ABS, true};
