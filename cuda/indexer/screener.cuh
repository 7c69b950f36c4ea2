// DoSA's prefill pipeline. Once for the chunk: measure the keys and choose the pool. Then for each slab of rows: score
// the pool, take thresholds, build bounds, scan to a bitmap, rescore, select, and redo the rows that failed.
#pragma once

#include "cuda/indexer/full_scoring.cuh"

class Screener {
    Cuda &cuda;
    const IndexerChunk &chunk;
    const Screening &screening;
    FullScoring full;    // its scores and the bitmap share memory
    int bound_width = 0; // 0 for fused full scoring
    int slab_rows = 0;
    size_t workspace = 0;

    struct Counters {
        int failures, projected_rows;
    };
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
    void carve_from(Carver &carve);
    Status choose_seeds(Error *error);
    Status score_pool(RowChoice slab, Error *error);
    Status plan(RowChoice slab, Error *error);
    Status rescore_into(const CandidateLists &lists, Error *error) const;
    Status select_densely(int32_t *ids, Error *error) const;
    Status add_to_report(int first_row, ScreenReport &report, Error *error) const;

  public:
    Screener(Cuda &device, const IndexerChunk &given, const Screening &options);

    // Takes the workspace and does the chunk's share of the work. Call first.
    Status prepare(Error *error);

    // Screens the rows 0, step, 2 step and so on. With NULL ids it only fills the report, which may be NULL otherwise.
    Status screen(int count, int step, int32_t *ids, ScreenReport *report, Error *error);

    Status download_bounds(int first_row, int count, float *host, Error *error);

    // The scan's vectors for each row, over full scoring's.
    double scan_share() const {
        return bound_width ? double(bound_width) / staged.width : 1;
    }
};
