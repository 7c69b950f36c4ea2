#include "cuda/indexer/screener.cuh"

#include "cuda/timing.cuh"

namespace {

constexpr size_t SLAB_BYTES = size_t(1280) << 20, RECOVERY_BYTES = size_t(512) << 20;
constexpr int PILOT_ROWS = 32, TALLY_THREADS = 256;

// Writes a row's visible pairs that are not seeds, and how many of those survived.
__global__ void tally_row(ScanJob job, BitOrder order, Pool pool, int2 *tallies) {
    __shared__ int2 tally;
    const size_t row = blockIdx.x;
    const int2 visible = job.rows.visible(int(row), job.keys.count);
    const uint32_t *bitmap = job.bitmap + row * job.keys.pitch() / 32;
    int pairs = 0, survivors = 0;
    const auto count = [&](int key, int sign) {
        if (key < visible.x || key >= visible.y) return;
        pairs += sign;
        if (job.formula == SCORE || bitmap[order.word_of(key)] & order.mask_of(key)) survivors += sign;
    };
    for (int key = visible.x + int(threadIdx.x); key < visible.y; key += TALLY_THREADS) count(key, 1);
    const int seeds = pool.stride > 0 ? 0 : pool.counts ? pool.counts[row] : pool.count;
    for (int i = int(threadIdx.x); i < seeds; i += TALLY_THREADS)
        count(pool.keys[(pool.counts ? row * pool.pitch : 0) + i], -1);
    if (threadIdx.x == 0) tally = {};
    __syncthreads();
    atomicAdd(&tally.x, pairs);
    atomicAdd(&tally.y, survivors);
    __syncthreads();
    if (threadIdx.x == 0) tallies[row] = tally;
}

template <class T> Status download_all(Cuda &cuda, std::vector<T> &to, const T *from, Error *error) {
    return cuda_download(&cuda, to.data(), from, to.size() * sizeof(T), error);
}

} // namespace

Screener::Screener(Cuda &device, const IndexerChunk &given, const Screening &options)
    : cuda(device), chunk(given), screening(options), full(device, given) {
    if (screening.retained < chunk.heads && certificate_fits(cuda, chunk.heads, chunk.dim))
        bound_width = full.scorer.bound_width(screening.retained + AUXILIARY_ROWS);
    candidates.capacity = std::min(screening.capacity, chunk.keys);
    size_pool();
    const size_t vector_bytes =
        size_t(2) * full.scorer.score_width(chunk.heads) * chunk.dim * dtype_size(full.scorer.vector_type);
    const size_t row_bytes = full.keys.pitch() / 8 + size_t(uses_known() ? 8 : 4) * pool.pitch +
                             size_t(8) * candidates.capacity + vector_bytes;
    const int slabs = int(CEIL_DIV(chunk.rows * row_bytes, SLAB_BYTES));
    slab_rows = CEIL_DIV(chunk.rows, slabs);
}

// A larger sample gives a tighter threshold, which repays its scoring only where survivors are a large share.
void Screener::size_pool() {
    if (screening.threshold == THRESHOLD_SAMPLE) {
        const int winners = chunk.keys >= 256 * int64_t(chunk.top_k) ? 32 : 64;
        pool.stride = std::max(CEIL_DIV(chunk.top_k, winners), std::min(chunk.keys / 1024 + 1, 16));
        pool.count = chunk.keys / pool.stride;
    } else {
        pool.count = uses_known() ? screening.known_count : std::min(screening.seed_keys, chunk.keys);
    }
    pool_keys = {chunk.type, pool.count, chunk.dim};
    pool.pitch = int(pool_keys.pitch());
}

void Screener::carve_from(Carver &carve) {
    const size_t count = slab_rows;
    full.carve_from(carve, RECOVERY_BYTES, count * full.keys.pitch() / 8);
    staged.carve_for(carve, full.scorer, slab_rows, full.buffer.width, chunk.dim);
    bounds.carve_for(carve, full.scorer, slab_rows, bound_width, chunk.dim);
    carve(counters, 1);
    if (bound_width && screening.certificate == CERTIFICATE_CENTERED) carve(centre, chunk.dim);
    if (bound_width) carve(probes, count * BEST_PROBES);
    carve(claims, full.keys.pitch());
    carve(pilot_ids, size_t(PILOT_ROWS) * chunk.top_k);
    carve(pool.scores, count * pool.pitch);
    carve(pool.keys, uses_known() ? count * pool.pitch : pool.pitch);
    if (uses_known()) carve(pool.counts, count);
    char *pool_vectors = nullptr;
    carve(pool_vectors, pool_keys.pitch() * chunk.dim * dtype_size(chunk.type));
    pool_keys.vectors = pool_vectors;
    carve(pool_keys.stats, pool_keys.pitch());
    carve(cutoffs, count);
    carve(candidates.scores, count * candidates.capacity);
    carve(candidates.keys, count * candidates.capacity);
    carve(candidates.counts, count);
    carve(failures, count);
    carve(tallies, count);
    workspace = carve.used;
}

// The seeds are the keys that a few rows, spread over the chunk, choose most often.
Status Screener::choose_seeds(Error *error) {
    const int pilots = std::min(PILOT_ROWS, CEIL_DIV(chunk.rows, 8));
    TRY(full.select({pilots, 0, chunk.rows / pilots}, {pilots, 0, 1}, pilot_ids, false, error));
    TRY(rank_seeds(cuda, pilot_ids, pilots * chunk.top_k, chunk.ke, pool.count / 4, chunk.keys, claims, error));
    return select_dense(cuda, {1}, full.keys, claims, pool.count, {1, 0, 1}, pool.keys, error);
}

Status Screener::prepare(Error *error) {
    TRY(carve_scratch(cuda, error, [&](Carver &carve) { carve_from(carve); }));
    if (centre) TRY(find_centre(cuda, full.keys, centre, error));
    TRY(measure_keys(cuda, full.keys, bound_width > 0, centre, error));
    TRY(mark_stage(cuda, "keys", error));
    if (uses_known() || pool.count == 0) return STATUS_OK;
    TRY(pool.stride > 0 ? draw_sample(cuda, pool, error) : choose_seeds(error));
    return gather_keys(cuda, full.keys, pool.keys, pool_keys, error);
}

ScanJob Screener::screening_scan() const {
    if (bound_width == 0) return {rows, full.keys, SCORE, cutoffs, bitmap(), nullptr};
    const RowSet bound_rows = {rows.count, bound_width, bounds.vectors, bounds.weights, rows.ks, rows.ke};
    return {bound_rows, full.keys, screening.form == FORM_ABS ? BOUND_ABS : BOUND_RELU, cutoffs, bitmap(), nullptr};
}

Status Screener::rescore_into(const CandidateLists &lists, Error *error) const {
    CUDA_TRY(cudaMemsetAsync(lists.counts, 0, rows.count * sizeof(int), cuda.stream));
    return full.scorer.rescore(cuda, {rows, full.keys, bitmap(), cutoffs, lists}, error);
}

// Known seeds go through the bitmap, which drops the repeated ones.
Status Screener::score_pool(RowChoice slab, Error *error) {
    if (!uses_known()) {
        const RowSet seeing_all = {rows.count, rows.width, rows.vectors, rows.weights};
        return pool.count == 0
                   ? STATUS_OK
                   : full.scorer.scan(cuda, {seeing_all, pool_keys, SCORE, nullptr, nullptr, pool.scores}, error);
    }
    TRY(mark_known(cuda, screening_scan(), {full.scorer.is_wgmma}, screening.known, screening.known_count, slab,
                   cutoffs, error));
    return rescore_into({pool.scores, pool.keys, pool.counts, pool.pitch}, error);
}

Status Screener::plan(RowChoice slab, Error *error) {
    CUDA_TRY(cudaMemsetAsync(counters, 0, sizeof *counters, cuda.stream));
    TRY(stage_rows(cuda, full.scorer, chunk, slab, staged, rows, error));
    TRY(score_pool(slab, error));
    TRY(find_thresholds(cuda, pool, rows, chunk.top_k, cutoffs, probes, error));
    TRY(mark_stage(cuda, "threshold", error));
    if (bound_width == 0) return STATUS_OK;
    TRY(build_certificates(cuda,
                           {rows, full.keys, chunk.heads, full.scorer.vector_type, full.scorer.is_wgmma, screening,
                            centre, probes, bounds, cutoffs, &counters->projected_rows},
                           error));
    return mark_stage(cuda, "bound", error);
}

Status Screener::select_densely(int32_t *ids, Error *error) const {
    for (int first = 0; first < rows.count; first += full.batch_rows) {
        const RowSet batch = {
            std::min(full.batch_rows, rows.count - first), 0, nullptr, nullptr, rows.ks + first, rows.ke + first};
        TRY(spread_candidates(cuda, candidates, first, batch.count, full.keys.pitch(), full.scores, error));
        TRY(select_dense(cuda, batch, full.keys, full.scores, chunk.top_k, {batch.count, first, 1}, ids, error));
    }
    return STATUS_OK;
}

Status Screener::add_to_report(int first_row, ScreenReport &report, Error *error) const {
    std::vector<int2> own_tallies(rows.count);
    std::vector<Cutoff> own_cutoffs(rows.count);
    std::vector<int> counts(rows.count);
    TRY(launch(cuda, error, {dim3(rows.count), TALLY_THREADS}, tally_row, screening_scan(), {full.scorer.is_wgmma},
               pool, tallies));
    TRY(download_all(cuda, own_tallies, tallies, error));
    TRY(download_all(cuda, own_cutoffs, cutoffs, error));
    TRY(download_all(cuda, counts, candidates.counts, error));
    for (int row = 0; row < rows.count; row++) {
        const auto [pairs, survivors] = own_tallies[row];
        report.pairs += pairs;
        report.survivors += survivors;
        report.peak_candidates = std::max(report.peak_candidates, counts[row]);
        if (report.thresholds) report.thresholds[first_row + row] = own_cutoffs[row].threshold;
        if (report.row_survival) report.row_survival[first_row + row] = pairs > 0 ? float(survivors) / float(pairs) : 1;
    }
    report.workspace = workspace;
    return STATUS_OK;
}

Status Screener::screen(int count, int step, int32_t *ids, ScreenReport *report, Error *error) {
    for (int first = 0; first < count; first += slab_rows) {
        TRY(plan({std::min(slab_rows, count - first), first * step, step}, error));
        TRY(full.scorer.scan(cuda, screening_scan(), error));
        TRY(mark_stage(cuda, "scan", error));
        TRY(rescore_into(candidates, error));
        TRY(mark_stage(cuda, "rescore", error));
        if (report) TRY(add_to_report(first, *report, error));

        int32_t *slab_ids = ids ? ids + size_t(first) * chunk.top_k : nullptr;
        const bool densely = ids && screening.dense_writeback;
        TRY(select_candidates(cuda, rows, candidates, chunk.top_k, densely ? nullptr : slab_ids, failures,
                              &counters->failures, error));
        if (densely) TRY(select_densely(slab_ids, error));
        TRY(mark_stage(cuda, "select", error));

        Counters counted = {};
        TRY(cuda_download(&cuda, &counted, counters, sizeof counted, error));
        if (report) report->recoveries += counted.failures, report->projected_rows += counted.projected_rows;
        if (!ids || counted.failures == 0) continue;
        const RowChoice failed = {counted.failures, first, 0, failures};
        TRY(full.select(failed, failed, ids, false, error));
        TRY(mark_stage(cuda, "recover", error));
    }
    return STATUS_OK;
}

Status Screener::download_bounds(int first_row, int count, float *host, Error *error) {
    const int batch_rows = std::min(slab_rows, full.batch_rows);
    for (int first = 0; first < count; first += batch_rows) {
        TRY(plan({std::min(batch_rows, count - first), first_row + first, 1}, error));
        TRY(full.download_scan(screening_scan(), host + size_t(first) * chunk.keys, error));
    }
    return STATUS_OK;
}
