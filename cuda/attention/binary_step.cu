// A whole BinaryPC decode step in one kernel. A team of blocks takes one list of keys through these stages:
//
//   project  the queries on the basis, and quantise them into weights
//   sample   the codes, for a threshold that a few budgets of keys will pass
//   scan     all the codes, listing the keys that pass
//   agree    on the exact cut, by adding up the peers' histograms
//   list     the winners
//   attend   to them, and combine the peers' outputs
//
// The step's new key has no code yet. Blocks that no team needs encode it meanwhile, and it joins the selection
// once the peers have agreed.
//
// A short step takes only 13 us, and each instruction that all warps run adds 2 ns. So the host works out all that it
// can, and single warps do the block's bookkeeping while the others wait for memory.
#include "cuda/attention/fused_step.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/newest_key.cuh"

namespace {

// A helper may be writing the last code, and peers must all see the same sample. So it leaves out the last four keys,
// unless there are no others.
DEVICE unsigned sampled_quad(const Request &request) {
    const unsigned first = unsigned(request.first) / 4;
    return first + sample_site(max(unsigned(request.end - 1) / 4 - first, 1U));
}

// The newest key needs no code if it is forced, or if every key is chosen. Otherwise the scan leaves it out.
DEVICE Assignment assign(const StepJob &job, const Team &team, const Request &request, const Heads &heads,
                         Budget budget, int list, int sequence) {
    Request scanned = request;
    int late_key = -1;
    if (job.teams.helpers > 0 && budget.recent == 0 && request.visible() > budget.keys)
        late_key = --scanned.end;
    else if (job.teams.helpers > 0)
        budget.recent = max(budget.recent, 1);
    return {.team = team,
            .request = request,
            .heads = heads,
            .budget = budget,
            .list = list,
            .range = scan_range(job, team, scanned, budget, sequence),
            .late_key = late_key};
}

// By one warp of the first peer. It is not inlined, so that no other warp has to jump over it.
__device__ __noinline__ void score_late_key(const Outbox &outbox, ScorerShape shape, int bound) {
    const Assignment &own = shared.own;
    const uint32_t *protect = own.range.protect;
    const bool is_protected = protect && __ldg(protect + own.late_key / 32) >> own.late_key % 32 & 1;
    const NewestKey newest(outbox, own.team.tag(), shared.weights, shape);
    if (lane_id() > 0) return;
    shared.select.late_score = bound + (is_protected ? bound + 1 : newest.score);
    shared.newest_taint = newest.taint;
}

// `count` is the length of the warp's list.
template <int FixedWords> DEVICE void select_and_attend(const StepJob &job, SampleThresholds sampled, unsigned count) {
    const Assignment &own = shared.own;
    const InnerClock clock(job.totals, shared.clock);
    auto candidates = listed_candidates<ScanAgain<FixedWords, false>>(job, count, sampled.candidate);
    const TeamSelect selection = select_winners(job, candidates, sampled, [&] {
        const int sequence = own.heads.request * job.cache.kv_heads + own.heads.kv_head;
        if (own.late_key >= 0 && own.team.peer == 0)
            score_late_key(job.teams.outboxes[sequence], job.shape, job.format.bound);
    });
    if (job.attend_warps == 0) return;

    FusedAttention attention(job.cache, own.request, own.heads, shared.attend, warp_memory);
    const int used_warps = WinnerTiles(attention, selection, job.attend_warps).attend_to_all<true>();
    attention.merge_warps(used_warps);
    clock.end_stage(ATTEND);
    attention.merge_peers(own.team, used_warps, job.decode, selection.has_failed() ? NAN : shared.newest_taint);
    clock.end_stage(COMBINE);
}

template <class Scorer> DEVICE void step_in_team(const StepJob &job, Team &team) {
    const KvCache &cache = job.cache;
    const Decode &decode = job.decode;
    const InnerClock clock(job.totals, shared.clock);
    clock.start();
    const StoredRequest stored(cache, decode, team.request);
    const List list(cache, decode, team.request, team.member);
    const Heads heads = {team.request, list.kv_head, list.first_head, job.shape.heads};
    const int slot = slot_of(decode, team.request), sequence = slot * cache.kv_heads + list.kv_head;
    const Budget unclamped = stored_budget(decode, slot);

    // Nothing waits for the length until the basis and the queries have been asked for.
    Projector projector(job.index, sequence,
                        static_cast<const uint16_t *>(decode.q) + query_place(cache, decode, team.request, heads.first),
                        heads.count);
    projector.request_basis();
    keep_house(job, team, heads, slot);
    const Request request(cache, decode, stored);
    if (!team.takes_part(request.visible())) {
        team.count_launch();
        return await_copies<0>();
    }
    const SampleCodes sample(codes_of(job, sequence), job.shape.words, sampled_quad(request), own_list(job));
    if (!Scorer::FIXED_WORDS) sample.prefetch_later_words(job.shape.words);
    if (warp_id() == TEAM_WARPS - 1) {
        const Assignment own =
            assign(job, team, request, heads, clamp_budget(decode, unclamped), list.number, sequence);
        if (lane_id() == 0) shared.own = own;
    } else if (warp_id() == TEAM_WARPS - 2) {
        const SampleThresholds ranks = sample_ranks(job, request.visible(), clamp_budget(decode, unclamped).keys);
        if (lane_id() == 0) shared.ranks = ranks;
    } else if (warp_id() == TEAM_WARPS - 3) {
        prefetch_page_table(cache, team, request);
    }
    projector.project(cache.type, shared.weights);

    // Any earlier, and the basis would wait in DRAM's queues behind megabytes of codes. Any more, and the copies would
    // hold up the shared-memory traffic of the next steps.
    Scan<Scorer> scan(scan_input(job), own_ring(job));
    scan.codes.template fill_ring<0, 2>();
    team.count_launch();
    projector.quantise_into(shared.weights);
    Scorer::prepare(shared.weights, shared.planes(), job.shape);
    const Scorer scorer(shared.weights, shared.planes(), job.shape);
    clock.count_block();
    clock.end_stage(PROJECT);
    int sample_scores[4];
    scan.codes.template await_all_before<2>();
    scorer.score(sample_scores, sample);
    scan.codes.template fill_ring<2, 4>();
    const SampleThresholds sampled = find_thresholds(job, sample_scores);
    scan.codes.template fill_ring<4>();
    clock.end_stage(SAMPLE);
    select_and_attend<Scorer::FIXED_WORDS>(job, sampled,
                                           scan.run(scorer, job.format, sampled.candidate, own_list(job)));
}

template <class Scorer> __global__ __launch_bounds__(TEAM_THREADS, 1) void step(const __grid_constant__ StepJob job) {
    if (prefetches_sequence(job)) prefetch_basis(job.index, blockIdx.x);
    Team team(job.teams, [&](int number) { return Request(job.cache, job.decode, number).visible(); });
    if (team.request < 0)
        return step_without_team < Scorer::FIXED_WORDS ? Scorer::FIXED_WORDS : MOST_WORDS > (job, team);
    step_in_team<Scorer>(job, team);
}

auto choose_kernel(ScanKernel scan, ScorerShape shape) {
    if (scan == SCAN_POPCOUNT) return step<PopcountScorer>;
    if (shape.heads > 4 || shape.sums) return step<SparseScorer<0>>;
    return shape.words == 2 ? step<SparseScorer<2>> : shape.words == 1 ? step<SparseScorer<1>> : step<SparseScorer<0>>;
}

Status launch_step(Cuda &cuda, StepJob job, ScanKernel scan, Error *error) {
    LaunchGrid grid = {};
    bool is_fused = false;
    TRY(plan_fused_step(cuda, job, {}, grid, is_fused, error));
    TRY(see_to_new_keys(cuda, job, is_fused, error));
    if (!is_fused) return binary_step_plainly(cuda, job.cache, job.index, job.decode, error);

    job.totals = fused_stages(cuda);
    TRY(launch(cuda, error, grid, choose_kernel(scan, job.shape), job));
    TRY(mark_stage(cuda, nullptr, error));
    if (!job.decode.output || job.attend_warps > 0) return STATUS_OK;
    return cuda_attend_listed(&cuda, &job.cache, &job.decode, nullptr, error);
}

} // namespace

Status cuda_binary_step(Backend *backend, const KvCache *cache, const BinaryIndex *index, const Decode *decode,
                        ScanKernel scan, Error *error) {
    Cuda &cuda = cuda_of(backend);
    return with_available_sms(cuda, [&] { return launch_step(cuda, {*cache, *index, *decode}, scan, error); });
}
