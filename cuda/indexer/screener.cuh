// DoSA's prefill pipeline. Once for the chunk: measure the keys and choose the pool. Then for each slab of rows: score
// the pool, take thresholds, build bounds, scan to a bitmap, rescore, select, and redo the rows that failed.
// Only a report makes the host wait: the failed rows are listed and counted on the device.
#pragma once

#include "cuda/indexer/full_scoring.cuh"

// The vectors of each row's bound, or 0 if the screening has none or the scorer cannot evaluate it.
int width_of_bound(const Cuda &cuda, const Scorer &scorer, const IndexerChunk &chunk, const Screening &screening);

// One key in so many is scored for a sampled threshold.
int sample_stride(const IndexerChunk &chunk);

class Screener {
    Cuda &cuda;
    const IndexerChunk &chunk;
    const Screening &screening;
    FullScoring full;    // the memory of its scores holds the pool's scores first, and then the bitmap
    int bound_width = 0; // 0 for fused full scoring
    int slab_rows = 0;
    size_t workspace = 0;

    Counters *counters = nullptr;
    float *centre = nullptr, *claims = nullptr;
    int32_t *pilot_ids = nullptr, *probes = nullptr, *failures = nullptr;
    int2 *tallies = nullptr;
    Pool pool = {};
    KeySet pool_keys = {};
    RowBuffer staged, bounds;
    Cutoff *cutoffs = nullptr;
    CandidateLists candidates = {};
    RowSet rows = {}; // of the current slab

    bool uses_known() const {
        return screening.threshold == THRESHOLD_SEEDS && screening.known;
    }
    uint32_t *bitmap() const {
        return reinterpret_cast<uint32_t *>(full.scores);
    }
    ScanJob screening_scan() const;
    void size_pool();
    void carve_from(Carver &carve, int slab, int batch);
    Status choose_seeds(Error *error);
    Status score_pool(RowChoice slab, Error *error);
    Status plan(RowChoice slab, Error *error);
    Status rescore_into(const CandidateLists &lists, Error *error) const;
    Status select_densely(int32_t *ids, Error *error) const;
    Status count_failures(ScreenReport &report, Error *error) const;
    Status add_to_report(int first_row, ScreenReport &report, Error *error) const;

  public:
    Screener(Cuda &device, const IndexerChunk &given, const Screening &options);

    // Chooses slabs for screening so many rows and batches for redoing so many. Returns the bytes that they need.
    size_t size_slabs(int screened, int redone);

    // Takes that memory, and does the chunk's share of the work.
    Status prepare(Error *error);

    // Screens the rows 0, step, 2 step and so on. With NULL ids it only fills the report, which may be NULL otherwise.
    Status screen(int count, int step, int32_t *ids, ScreenReport *report, Error *error);

    Status download_bounds(int first_row, int count, float *host, Error *error);
};
