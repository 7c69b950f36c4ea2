// The decode phase. Each request has one row, so reading its keys is nearly all the work and no bound can save it. All
// keys are scored, and a team selects from the scores, which are still in L2. A cutoff from the last step's winners, or
// else from a sample, tells the team where to start looking. Each peer has one stretch of the keys, so the list is in
// order once each has sorted its own winners.
#include "cuda/attention/float_scores.cuh"
#include "cuda/indexer/ascending.cuh"
#include "cuda/indexer/request_job.cuh"
#include "cuda/indexer/stages.cuh"
#include "cuda/indexer/workspace.cuh"
#include "cuda/timing.cuh"

namespace {

constexpr int MOST_STATIC_BYTES = 48 << 10; // of any kernel's shared memory

struct RowOutcome {
    float threshold;
    int seeds, candidates;
    int rounds_wasted; // 1 if fewer keys than needed reached the threshold
    int visible;
};

struct DecodeJob {
    RowSet rows;
    const float *scores; // as in RequestJob
    size_t score_pitch;
    int keys, top_k;
    const int32_t *known;
    int known_count;
    int32_t *ids;
    RowOutcome *outcomes; // may be NULL
    Teams teams;
};

// The peer's part of the visible keys. It starts at a multiple of four, unless it is the first.
DEVICE int2 stretch_of(const Team &team, int2 visible) {
    const int start = visible.x / 4 * 4, keys = 4 * CEIL_DIV(visible.y - start, 4 * team.peers);
    return {max(start + team.peer * keys, visible.x), min(start + (team.peer + 1) * keys, visible.y)};
}

struct RequestScores {
    const float *scores;
    int2 stretch;

    // A thread first notes which of a batch of its keys pass, so that lanes take their few such keys together.
    template <class Visit> DEVICE void for_each(uint32_t lowest, Visit visit) const {
        constexpr int BATCH = 8, STRIDE = 4 * TEAM_THREADS;
        const int last_four = (stretch.y - 1) / 4 * 4;
        const float threshold = lowest < ordered_bits(-INFINITY) ? -INFINITY : from_ordered_bits(lowest);
        for (int first = stretch.x / 4 * 4 + 4 * int(threadIdx.x); first < stretch.y; first += BATCH * STRIDE) {
            uint32_t wanted = 0;
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                const float4 four =
                    __ldg(reinterpret_cast<const float4 *>(scores + min(first + i * STRIDE, last_four)));
                const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
                for (int j = 0; j < 4; j++)
                    if (!(values[j] < threshold)) wanted |= 1U << (4 * i + j);
            }
            for (; wanted != 0; wanted &= wanted - 1) {
                const int bit = __ffs(int(wanted)) - 1, key = first + bit / 4 * STRIDE + bit % 4;
                if (key >= stretch.x && key < stretch.y) visit(ordered_bits(__ldg(scores + key)), key);
            }
        }
    }
};

// The least of the known seeds' scores is a safe cutoff if there are `need` distinct ones. Has barriers.
DEVICE CutRange range_of_known(const DecodeJob &job, int row, int2 visible, int need, int &seeds) {
    __shared__ CutRange range;
    __shared__ int total;
    if (threadIdx.x == 0) {
        range = {UINT32_MAX, 0};
        total = 0;
    }
    CutRange own = {UINT32_MAX, 0};
    int count = 0;
#pragma unroll 4
    for (int i = int(threadIdx.x); i < job.known_count; i += TEAM_THREADS) {
        const int key = job.known[size_t(row) * job.known_count + i];
        const bool seen = key >= visible.x && key < visible.y;
        const uint32_t score = ordered_bits(job.scores[row * job.score_pitch + (seen ? key : visible.x)]);
        if (seen) own = {min(own.lowest, score), max(own.highest, score)}, count++;
    }
    own = {__reduce_min_sync(ALL_LANES, own.lowest), __reduce_max_sync(ALL_LANES, own.highest)};
    count = __reduce_add_sync(ALL_LANES, count);
    __syncthreads();
    if (lane_id() == 0) {
        atomicMin(&range.lowest, own.lowest);
        atomicMax(&range.highest, own.highest);
        atomicAdd(&total, count);
    }
    __syncthreads();
    seeds = total;
    return total >= need ? range : CutRange{0, UINT32_MAX};
}

// A row that sees no key still has its list to pad.
DEVICE int keys_of_row(const DecodeJob &job, int row) {
    const int2 visible = job.rows.visible(row, job.keys);
    return max(visible.y - visible.x, 1);
}

DEVICE void select_in_team(const DecodeJob &job, Team &team) {
    __shared__ SelectShared shared;
    shared.clear();
    const int2 visible = job.rows.visible(team.request, job.keys);
    const int need = min(job.top_k, visible.y - visible.x);
    if (!team.takes_part(keys_of_row(job, team.request))) return;
    int32_t *ids = job.ids + size_t(team.request) * job.top_k;
    TeamSelect(team, shared, ids, need).pad(job.top_k);
    if (need == 0) return;

    // A peer writes only its own winners, so the other places of its own list stay at -1.
    __shared__ int32_t own_list[SORTED_AS_SELECTED];
    for (unsigned i = threadIdx.x; i < SORTED_AS_SELECTED; i += TEAM_THREADS) own_list[i] = -1;
    const bool sorts = job.top_k <= SORTED_AS_SELECTED;
    TeamSelect selection(team, shared, sorts ? own_list : ids, need);

    const int count = visible.y - visible.x;
    const float *row_scores = job.scores + team.request * job.score_pitch;
    int seeds = 0;
    const CutRange range = job.known ? range_of_known(job, team.request, visible, need, seeds)
                                     : range_of_sample(row_scores + visible.x, count, float(need) / float(count));
    const RequestScores scores = {row_scores, stretch_of(team, visible)};
    FloatCandidates source(scores, range, visible);
    selection.find_cut(source);
    selection.list(source);
    const int earlier = selection.settle_ties_and_count();
    const auto for_each_place = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < SORTED_AS_SELECTED; i += TEAM_THREADS) visit(own_list[i + threadIdx.x]);
    };
    if (sorts && !selection.has_failed())
        write_ascending<TEAM_THREADS, SORTED_AS_SELECTED>(ids + earlier, need - earlier, scores.stretch,
                                                          for_each_place);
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
    Team team(job.teams, [&](int row) { return keys_of_row(job, row); });
    team.open_outbox(0, team.request >= 0);
    if (team.request >= 0) select_in_team(job, team);
    team.count_launch();
}

Status fill_report(Cuda &cuda, const RowOutcome *on_device, int rows, ScreenReport &report, Error *error) {
    std::vector<RowOutcome> outcomes(rows);
    TRY(cuda_download(&cuda, outcomes.data(), on_device, outcomes.size() * sizeof(RowOutcome), error));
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

// Paged rows each have a row of scores, so whole requests take turns if those do not all fit. Rows over one array of
// keys share one array of scores.
class DecodeStep {
    Cuda &cuda;
    const IndexerChunk &chunk;
    Scorer scorer;
    size_t score_pitch;
    int slab_rows;
    RowBuffer buffer;
    float *scores = nullptr;
    Outbox *outboxes = nullptr;
    uint32_t *launches = nullptr;

    void carve_for(Carver &carve, int rows) {
        buffer.carve_for(carve, scorer, rows, scorer.score_width(chunk.heads), chunk.dim);
        carve(scores, std::max(rows * score_pitch, keys_of(chunk).pitch()));
        carve(outcomes, chunk.rows);
        carve(outboxes, cuda.outbox_count);
        carve(launches, cuda.outbox_count);
    }

    Status score_and_select(RequestJob &scoring, DecodeJob &job, Error *error) const {
        TeamDemand demand = {};
        demand.requests = job.rows.count;
        demand.teams_of_request = 1;
        demand.most_keys = chunk.keys;
        demand.bytes_of_key = sizeof(float);
        LaunchGrid grid = {};
        TRY(form_teams(cuda, demand, job.teams, grid, error));
        if (job.teams.outboxes) {
            job.teams.outboxes = outboxes;
            job.teams.launches = launches;
        }
        scoring.teams = job.teams;
        TRY(scorer.score_requests(cuda, scoring, error));
        TRY(mark_stage(cuda, "score", error));
        grid.shared_bytes = std::min(FLOAT_LIST_BYTES, cuda.shared_limit - MOST_STATIC_BYTES);
        TRY(launch(cuda, error, grid, select_requests, job));
        return mark_stage(cuda, "select", error);
    }

  public:
    RowOutcome *outcomes = nullptr;

    DecodeStep(Cuda &device, const IndexerChunk &given)
        : cuda(device), chunk(given), scorer(choose_scorer(device, given)),
          score_pitch(given.pages.table ? keys_of(given).pitch() : 0) {
        const int together = chunk.pages.table ? chunk.pages.request_rows : 1;
        slab_rows = together * rows_that_fit(cuda, chunk, chunk.rows / together,
                                             [&](Carver &carve, int count) { carve_for(carve, count * together); });
    }

    void carve_from(Carver &carve) {
        carve_for(carve, slab_rows);
    }

    // `whole` holds what is the same for all slabs, and its arrays start at the chunk's first row.
    Status select(const DecodeJob &whole, Error *error) const {
        for (int first = 0; first < chunk.rows; first += slab_rows) {
            DecodeJob job = whole;
            TRY(stage_rows(cuda, scorer, chunk, {std::min(slab_rows, chunk.rows - first), first, 1}, buffer, job.rows,
                           error));
            job.scores = scores;
            job.score_pitch = score_pitch;
            job.ids += size_t(first) * chunk.top_k;
            if (job.known) job.known += size_t(first) * job.known_count;
            if (job.outcomes) job.outcomes += first;
            RequestJob scoring = {.rows = job.rows,
                                  .keys = keys_of(chunk),
                                  .pages = chunk.pages,
                                  .scores = scores,
                                  .score_pitch = score_pitch};
            if (chunk.pages.table)
                scoring.pages.table += size_t(first / chunk.pages.request_rows) * chunk.pages.table_stride;
            TRY(with_available_sms(cuda, [&] { return score_and_select(scoring, job, error); }));
        }
        return STATUS_OK;
    }
};

} // namespace

bool decode_fits(const IndexerChunk &chunk) {
    return chunk.decode && chunk.keys <= int(INDEX_MASK);
}

size_t decode_bytes(Cuda &cuda, const IndexerChunk &chunk) {
    DecodeStep step(cuda, chunk);
    return bytes_of([&](Carver &carve) { step.carve_from(carve); });
}

Status select_decoding(Cuda &cuda, const IndexerChunk &chunk, const Screening *screening, int32_t *ids,
                       ScreenReport *report, Error *error) {
    DecodeStep step(cuda, chunk);
    TRY(carve_workspace(cuda, chunk, error, [&](Carver &carve) { step.carve_from(carve); }));
    DecodeJob job = {};
    job.keys = chunk.keys;
    job.top_k = chunk.top_k;
    job.ids = ids;
    if (screening && screening->threshold == THRESHOLD_SEEDS) {
        job.known = screening->known;
        job.known_count = screening->known_count;
    }
    if (!report) return step.select(job, error);

    job.outcomes = step.outcomes;
    CUDA_TRY(cudaMemsetAsync(job.outcomes, 0, chunk.rows * sizeof(RowOutcome), cuda.stream));
    TRY(step.select(job, error));
    report->workspace = decode_bytes(cuda, chunk);
    return fill_report(cuda, job.outcomes, chunk.rows, *report, error);
}
