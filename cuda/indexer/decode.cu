// The decode phase. Each request has one row, so reading its keys is nearly all the work and no bound can save it. All
// keys are scored, and a team selects from the scores, which are still in L2. A cutoff from the last step's winners, or
// else from a sample, tells the team where to start looking.
#include "cuda/attention/float_scores.cuh"
#include "cuda/indexer/stages.cuh"
#include "cuda/timing.cuh"

namespace {

struct RowOutcome {
    float threshold;
    int seeds, candidates;
    int rounds_wasted; // 1 if fewer keys than needed reached the threshold
    int visible;
};

struct DecodeJob {
    RowSet rows;
    const float *scores; // [keys]
    int top_k;
    const int32_t *known;
    int known_count;
    int32_t *ids;
    RowOutcome *outcomes; // may be NULL
    Teams teams;
};

struct RequestScores {
    const Team &team;
    const float *scores;
    int2 visible;

    // A thread first notes which of a batch of its keys pass, so that lanes take their few such keys together.
    template <class Visit> DEVICE void for_each(uint32_t lowest, Visit visit) const {
        constexpr int BATCH = 8;
        const int stride = 4 * team.peers * TEAM_THREADS, last_four = (visible.y - 1) / 4 * 4;
        const float threshold = lowest < ordered_bits(-INFINITY) ? -INFINITY : from_ordered_bits(lowest);
        for (int first = visible.x / 4 * 4 + 4 * (team.peer * TEAM_THREADS + int(threadIdx.x)); first < visible.y;
             first += BATCH * stride) {
            uint32_t wanted = 0;
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const float4 four =
                    __ldg(reinterpret_cast<const float4 *>(scores + min(first + i * stride, last_four)));
                const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
                for (int j = 0; j < 4; j++)
                    if (!(values[j] < threshold)) wanted |= 1U << (4 * i + j);
            }
            for (; wanted != 0; wanted &= wanted - 1) {
                const int bit = __ffs(int(wanted)) - 1, key = first + bit / 4 * stride + bit % 4;
                if (key >= visible.x && key < visible.y) visit(ordered_bits(__ldg(scores + key)), key);
            }
        }
    }
};

// The least of the known seeds' scores is a safe cutoff if there are `need` distinct ones. Has barriers.
DEVICE ScoreRange range_of_known(const DecodeJob &job, int row, int2 visible, int need, int &seeds) {
    __shared__ ScoreRange range;
    __shared__ int total;
    if (threadIdx.x == 0) range = {UINT32_MAX, 0}, total = 0;
    ScoreRange own = {UINT32_MAX, 0};
    int count = 0;
#pragma unroll 4
    for (int i = int(threadIdx.x); i < job.known_count; i += TEAM_THREADS) {
        const int key = job.known[size_t(row) * job.known_count + i];
        const bool seen = key >= visible.x && key < visible.y;
        const uint32_t score = ordered_bits(job.scores[seen ? key : visible.x]);
        if (seen) own = {min(own.lowest, score), max(own.highest, score)}, count++;
    }
    own = {__reduce_min_sync(ALL_LANES, own.lowest), __reduce_max_sync(ALL_LANES, own.highest)};
    count = __reduce_add_sync(ALL_LANES, count);
    __syncthreads();
    if (lane_id() == 0)
        atomicMin(&range.lowest, own.lowest), atomicMax(&range.highest, own.highest), atomicAdd(&total, count);
    __syncthreads();
    seeds = total;
    return total >= need ? range : ScoreRange{0, UINT32_MAX};
}

// A row that sees no key still has its list to pad.
DEVICE int keys_of_row(const RowSet &rows, int row) {
    return max(rows.ke[row] - rows.ks[row], 1);
}

DEVICE void select_in_team(const DecodeJob &job, Team &team) {
    __shared__ SelectShared shared;
    shared.clear();
    const int2 visible = {job.rows.ks[team.request], job.rows.ke[team.request]};
    const int need = max(min(job.top_k, visible.y - visible.x), 0);
    if (!team.takes_part(keys_of_row(job.rows, team.request))) return;
    TeamSelect selection(team, shared, job.ids + size_t(team.request) * job.top_k, need);
    selection.pad(job.top_k);
    if (need == 0) return;

    const int count = visible.y - visible.x;
    int seeds = 0;
    const ScoreRange range = job.known ? range_of_known(job, team.request, visible, need, seeds)
                                       : range_of_sample(job.scores + visible.x, count, float(need) / float(count));
    const RequestScores scores = {team, job.scores, visible};
    FloatCandidates source(scores, range.lowest);
    selection.find_cut(source, range.window());
    selection.list(source);
    selection.settle_all_ties();
    if (!job.outcomes || threadIdx.x > 0) return;

    RowOutcome &outcome = job.outcomes[team.request];
    atomicAdd(&outcome.candidates, source.passed());
    if (team.peer > 0) return;
    outcome.threshold = range.lowest > 0 ? from_ordered_bits(range.lowest) : -INFINITY;
    outcome.seeds = seeds;
    outcome.rounds_wasted = source.widened;
    outcome.visible = count;
}

__global__ __launch_bounds__(TEAM_THREADS, 1) void select_requests(const __grid_constant__ DecodeJob job) {
    Team team(job.teams, [&](int row) { return keys_of_row(job.rows, row); });
    team.open_outbox(0, team.request >= 0);
    if (team.request >= 0) select_in_team(job, team);
    team.count_launch();
}

Status fill_report(Cuda &cuda, const DecodeJob &job, ScreenReport &report, Error *error) {
    std::vector<RowOutcome> outcomes(job.rows.count);
    TRY(cuda_download(&cuda, outcomes.data(), job.outcomes, outcomes.size() * sizeof(RowOutcome), error));
    for (size_t row = 0; row < outcomes.size(); row++) {
        const RowOutcome &outcome = outcomes[row];
        report.pairs += std::max(outcome.visible - outcome.seeds, 0);
        report.peak_candidates = std::max(report.peak_candidates, outcome.candidates);
        report.recoveries += outcome.rounds_wasted;
        if (report.thresholds) report.thresholds[row] = outcome.visible > 0 ? outcome.threshold : -INFINITY;
        if (report.row_survival) report.row_survival[row] = 1;
    }
    report.survivors = report.pairs;
    return STATUS_OK;
}

} // namespace

bool decode_fits(const IndexerChunk &chunk) {
    return chunk.decode && chunk.keys <= int(INDEX_MASK);
}

Status select_decoding(Cuda &cuda, const IndexerChunk &chunk, const Screening *screening, int32_t *ids,
                       ScreenReport *report, Error *error) {
    const Scorer scorer = choose_scorer(cuda, chunk);
    const KeySet keys = keys_of(chunk);
    RowBuffer buffer;
    float *scores = nullptr;
    RowOutcome *outcomes = nullptr;
    TRY(carve_scratch(cuda, error, [&](Carver &carve) {
        buffer.carve_for(carve, scorer, chunk.rows, scorer.score_width(chunk.heads), chunk.dim);
        carve(scores, keys.pitch());
        carve(outcomes, chunk.rows);
        if (report) report->workspace = carve.used;
    }));
    DecodeJob job = {{}, scores, chunk.top_k, nullptr, 0, ids, report ? outcomes : nullptr};
    if (screening && screening->threshold == THRESHOLD_SEEDS)
        job.known = screening->known, job.known_count = screening->known_count;
    if (report) CUDA_TRY(cudaMemsetAsync(outcomes, 0, chunk.rows * sizeof(RowOutcome), cuda.stream));

    TRY(stage_rows(cuda, scorer, chunk, {chunk.rows, 0, 1}, buffer, job.rows, error));
    TRY(scorer.score_requests(cuda, job.rows, keys, scores, error));
    TRY(mark_stage(cuda, "score", error));
    TeamDemand demand = {};
    demand.requests = chunk.rows;
    demand.teams_of_request = 1;
    demand.most_keys = chunk.keys;
    demand.bytes_of_key = sizeof(float);
    TRY(with_available_sms(cuda, [&] {
        Grid grid = {};
        TRY(form_teams(cuda, demand, job.teams, grid, error));
        grid.shared_bytes = FLOAT_LIST_BYTES;
        return launch(cuda, error, grid, select_requests, job);
    }));
    TRY(mark_stage(cuda, "select", error));
    return report ? fill_report(cuda, job, *report, error) : STATUS_OK;
}
