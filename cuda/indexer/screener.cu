// Launches the stages of DoSA's prefill pipeline in order, as screener.cuh describes.
#include "cuda/indexer/screener.cuh"

#include "cuda/indexer/workspace.cuh"
#include "cuda/timing.cuh"

namespace {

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
    const CandidateLists &known = pool.known;
    const int seeds = pool.stride > 0 ? 0 : known.counts ? known.counts[row] : pool.count;
    for (int i = int(threadIdx.x); i < seeds; i += TALLY_THREADS)
        count(known.counts ? rank_key(known.ranks[row * known.capacity + i]) : pool.keys[i], -1);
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

int width_of_bound(const Cuda &cuda, const Scorer &scorer, const IndexerChunk &chunk, const Screening &screening) {
    const bool has_bound = screening.retained < chunk.heads && certificate_fits(cuda, chunk.heads, chunk.dim);
    return has_bound ? scorer.bound_width(screening.retained + AUXILIARY_ROWS) : 0;
}

// A larger sample gives a tighter threshold, which repays its scoring only where survivors are a large share.
int sample_stride(const IndexerChunk &chunk) {
    const int winners = chunk.keys >= 256 * int64_t(chunk.top_k) ? 32 : 64;
    return std::max(CEIL_DIV(chunk.top_k, winners), std::min(chunk.keys / 1024 + 1, 16));
}

Screener::Screener(Cuda &device, const IndexerChunk &given, const Screening &options)
    : cuda(device), chunk(given), screening(options), full(device, given),
      bound_width(width_of_bound(device, full.scorer, given, options)) {
    candidates.capacity = std::min(screening.capacity, chunk.keys);
    size_pool();
}

void Screener::size_pool() {
    if (screening.threshold == THRESHOLD_SAMPLE) {
        pool.stride = sample_stride(chunk);
        pool.count = chunk.keys / pool.stride;
    } else {
        pool.count = uses_known() ? screening.known_count : std::min(screening.seed_keys, chunk.keys);
    }
    pool_keys = {chunk.type, pool.count, chunk.dim};
    pool.pitch = int(pool_keys.pitch());
}

void Screener::carve_from(Carver &carve, int slab, int batch) {
    const size_t count = slab;
    full.carve_from(carve, batch, count * std::max(full.keys.pitch() / 8, pool.pitch * sizeof(float)));
    staged.carve_for(carve, full.scorer, slab, full.buffer.width, chunk.dim);
    bounds.carve_for(carve, full.scorer, slab, bound_width, chunk.dim);
    carve(counters, 1);
    if (bound_width && screening.certificate == CERTIFICATE_CENTERED) carve(centre, chunk.dim);
    if (bound_width) carve(probes, count * BEST_PROBES);
    if (screening.threshold == THRESHOLD_SEEDS) {
        carve(claims, full.keys.pitch());
        carve(pilot_ids, size_t(PILOT_ROWS) * chunk.top_k);
    }
    pool.scores = full.scores;
    carve(pool.keys, pool.pitch);
    if (uses_known()) {
        pool.known.capacity = pool.pitch;
        carve(pool.known.ranks, count * pool.pitch);
        carve(pool.known.counts, count);
    }
    char *pool_vectors = nullptr;
    carve(pool_vectors, pool_keys.pitch() * chunk.dim * dtype_size(chunk.type));
    pool_keys.vectors = pool_vectors;
    carve(pool_keys.stats, pool_keys.pitch());
    carve(cutoffs, count);
    carve(candidates.ranks, count * candidates.capacity);
    carve(candidates.counts, count);
    carve(failures, count);
    carve(tallies, count);
}

// Slabs come first. What they leave goes to the batches, since each batch costs two launches even if no row failed.
size_t Screener::size_slabs(int screened, int redone) {
    constexpr int MOST_SLAB_ROWS = 1 << 15;
    const int fitting = rows_that_fit(cuda, chunk, std::min(screened, MOST_SLAB_ROWS),
                                      [&](Carver &carve, int slab) { carve_from(carve, slab, 1); });
    slab_rows = CEIL_DIV(screened, CEIL_DIV(screened, fitting));
    full.batch_rows = rows_that_fit(cuda, chunk, std::min(slab_rows, redone),
                                    [&](Carver &carve, int batch) { carve_from(carve, slab_rows, batch); });
    workspace = bytes_of([&](Carver &carve) { carve_from(carve, slab_rows, full.batch_rows); });
    return workspace;
}

// The seeds are the keys that a few rows, spread over the chunk, choose most often.
Status Screener::choose_seeds(Error *error) {
    const int pilots = std::min(PILOT_ROWS, CEIL_DIV(chunk.rows, 8));
    TRY(full.select({pilots, 0, chunk.rows / pilots}, pilot_ids, false, error));
    TRY(rank_seeds(cuda, pilot_ids, pilots * chunk.top_k, chunk.ke, pool.count / 4, chunk.keys, claims, error));
    return select_dense(cuda, {1}, full.keys, claims, pool.count, pool.keys, error);
}

Status Screener::prepare(Error *error) {
    TRY(carve_workspace(cuda, chunk, error, [&](Carver &carve) { carve_from(carve, slab_rows, full.batch_rows); }));
    if (centre) TRY(find_centre(cuda, full.keys, centre, error));
    TRY(bound_width ? measure_keys(cuda, full.keys, full.scorer.is_wgmma, centre, error)
                    : note_scales(cuda, full.keys, error));
    TRY(mark_stage(cuda, "keys", error));
    if (uses_known() || pool.count == 0) return STATUS_OK;
    if (pool.stride == 0) TRY(choose_seeds(error));
    return gather_keys(cuda, full.keys, pool.keys, pool.stride, pool_keys, error);
}

ScanJob Screener::screening_scan() const {
    if (bound_width == 0) return {rows, full.keys, SCORE, cutoffs, bitmap(), nullptr};
    const RowSet bound_rows = {.count = rows.count,
                               .width = bound_width,
                               .vectors = bounds.vectors,
                               .weights = bounds.weights,
                               .ks = rows.ks,
                               .ke = rows.ke};
    return {bound_rows, full.keys, screening.form == FORM_ABS ? BOUND_ABS : BOUND_RELU, cutoffs, bitmap(), nullptr};
}

Status Screener::rescore_into(const CandidateLists &lists, Error *error) const {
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
    CUDA_TRY(cudaMemsetAsync(pool.known.counts, 0, rows.count * sizeof(int), cuda.stream));
    return rescore_into(pool.known, error);
}

Status Screener::plan(RowChoice slab, Error *error) {
    TRY(stage_rows(cuda, full.scorer, chunk, slab, staged, rows, error));
    TRY(score_pool(slab, error));
    TRY(find_thresholds(cuda, {pool, rows, chunk.keys, chunk.top_k, cutoffs, probes, candidates.counts, counters},
                        error));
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
        TRY(select_dense(cuda, batch, full.keys, full.scores, chunk.top_k, ids + size_t(first) * chunk.top_k, error));
    }
    return STATUS_OK;
}

Status Screener::count_failures(ScreenReport &report, Error *error) const {
    Counters counted = {};
    TRY(cuda_download(&cuda, &counted, counters, sizeof counted, error));
    report.recoveries += counted.failures;
    report.projected_rows += counted.projected_rows;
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
        TRY(select_candidates(cuda, rows, chunk.keys, candidates, chunk.top_k, densely ? nullptr : slab_ids, failures,
                              &counters->failures, error));
        if (densely) TRY(select_densely(slab_ids, error));
        TRY(mark_stage(cuda, "select", error));
        if (report) TRY(count_failures(*report, error));
        if (!ids) continue;
        TRY(full.redo(rows, failures, &counters->failures, slab_ids, error));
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
