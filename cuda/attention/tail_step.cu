// A whole step of binarypc-tail in one kernel; engine/kernels/tail.h defines it. It goes through the stages of
// binary_step.cu, with these additions:
//
//   project  also takes the variance of each head's errors, which gives the weights of the error bits
//   sample   also estimates each head's total, and from that the offset that the scan adds to its scores
//   tail     sums up the keys that the block listed and that lost, and its share of the sample, while the winners'
//            rows are on their way from DRAM
//
// The newest key is forced, so nothing waits for the helpers that encode it.
#include "cuda/attention/fused_step.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/tail_sum.cuh"

namespace {

constexpr int MOST_TAIL_WORDS = 4;
static_assert(TAIL_SITES == TEAM_THREADS && TAIL_PARTS == TEAM_WARPS, "a thread reads a site, and a warp a part");

struct FusedTailJob : StepJob {
    TailIndex tail;
};

struct TailShared {
    Estimator estimator;
    FreeRange free;
    float log_sample_weight;
    int sequence;
};

__shared__ TailShared tail_shared;

// A card with 99 KiB of shared memory has none to spare, so the tail borrows what is idle at the time.
template <class Borrower, size_t Bytes> DEVICE Borrower &borrow(void *memory) {
    static_assert(sizeof(Borrower) <= Bytes, "the borrower must fit");
    return *static_cast<Borrower *>(memory);
}

// Until the scan starts.
DEVICE TailQuery::Shared &query_memory() {
    return borrow<TailQuery::Shared, sizeof shared.select.winners>(shared.select.winners);
}

// Once the winners are listed.
template <int Words> DEVICE typename TailSum<Words>::Shared &sum_memory() {
    return borrow<typename TailSum<Words>::Shared, offsetof(SelectShared, winner_count)>(&shared.select);
}

// Once every warp has summed its keys.
DEVICE FusedAttention::ExtraTerm &tail_term() {
    return borrow<FusedAttention::ExtraTerm, sizeof shared.weights>(&shared.weights);
}

// The keys that one warp has to count, up to 32 at a time: its candidates that lost, then its part of the sample, and
// then the ties that it settled and that lost. If its list lacks some candidates it offers all of its keys instead,
// each with the range of scores in which it counts.
template <class Source> class WarpTail {
    static constexpr int SAMPLE_TILES = TAIL_SITES * TAIL_SITE_KEYS / TILE_ROWS;
    const Source &candidates;
    const TeamSelect &selection;
    int threshold;
    unsigned next_entry = 0;
    int next_sample_tile, next_tie;

    // The best score with which the key neither wins nor ties.
    DEVICE int losing_score(int key) const {
        return int(int64_t(selection.least_rank() - 1 - rank_of(0, key)) >> INDEX_BITS) - candidates.format.bound;
    }

    DEVICE unsigned entries() const {
        return candidates.complete ? candidates.count : candidates.input.turns * CODE_TILE;
    }

    DEVICE TailKey candidate(unsigned entry) const {
        if (__builtin_expect(!candidates.complete, 0)) {
            const int key = candidates.input.key_at(entry);
            return {tail_shared.free.has(key) ? key : -1, 0, threshold, losing_score(key)};
        }
        if (entry >= candidates.count) return {};
        const int key = candidates.key_at(entry);
        return {rank_of(candidates.score_at(entry), key) < selection.least_rank() ? key : -1};
    }

    DEVICE TailKey sampled(int tile) const {
        const int key = lane_id() < TILE_ROWS ? tail_shared.free.sampled_key(tile * TILE_ROWS + lane_id()) : -1;
        return {key, tail_shared.log_sample_weight, INT32_MIN, min(threshold - 1, losing_score(key))};
    }

    DEVICE TailKey losing_tie(int first) const {
        const int place = first + lane_id();
        const bool loses = lane_id() < TIE_BATCH && place < selection.tie_count() && !selection.tie_wins(place);
        const int key = loses ? selection.tie(place) : -1;
        // Only a selection that had to look below the threshold has ties there.
        if (key < 0 || __builtin_expect(candidates.complete, 1)) return {key};
        if (int(score_of(selection.tie_rank(place))) - candidates.format.bound >= threshold) return {key};
        return {tail_shared.free.is_sampled(key) ? key : -1, tail_shared.log_sample_weight};
    }

  public:
    DEVICE WarpTail(const Source &listed, const TeamSelect &selected, int tail_threshold)
        : candidates(listed), selection(selected), threshold(tail_threshold),
          next_sample_tile(uniform(warp_id()) * shared.own.team.peers + shared.own.team.peer),
          next_tie(TeamSelect::own_first_tie()) {}

    // False once there are no more.
    DEVICE bool next(TailKey &offered) {
        if (next_entry < entries()) {
            offered = candidate(next_entry + lane_id());
            next_entry += 32;
        } else if (next_sample_tile < SAMPLE_TILES) {
            offered = sampled(next_sample_tile);
            next_sample_tile += TEAM_WARPS * shared.own.team.peers;
        } else if (next_tie < selection.tie_count()) {
            offered = losing_tie(next_tie);
            next_tie += TEAM_WARPS * TIE_BATCH;
        } else {
            return false;
        }
        return true;
    }
};

// Writes tail_term(). The warps' lists and rings are free afterwards. Where the card has room, the first rows are
// fetched meanwhile, but only after the codes, which would otherwise wait behind them.
template <int Words, bool IsFixed, class Source>
DEVICE void sum_tail(const FusedTailJob &job, const Source &candidates, const TeamSelect &selection, int threshold,
                     WinnerTiles &tiles) {
    using Sum = TailSum<Words>;
    static_assert(sizeof(typename Sum::WarpCodes) <= RING_BYTES,
                  "a warp publishes its sums in its ring, or in a list as large");
    const int heads = shared.own.heads.count;
    Sum sum(job.cache, tail_shared.estimator, shared.weights, shared.offsets[lane_id() % 4],
            IsFixed ? Words : job.shape.words);
    WarpTail<Source> keys(candidates, selection, threshold);
    // Each batch's codes are fetched while the one before is added.
    typename Sum::Batch pending = {};
#pragma unroll 1
    for (bool has_more = true; has_more;) {
        TailKey offered;
        has_more = keys.next(offered);
        const typename Sum::Batch batch = sum.request(shared.own.range.codes, offered);
        sum.add(pending);
        pending = batch;
    }
    const ValueColumns<Words> values(job.tail, tail_shared.sequence);
    const bool keeps_lists = job.memory.keeps_lists();
    const unsigned pitch = keeps_lists ? job.memory.list_pitch : job.memory.ring_pitch;
    char *published = warp_memory + (keeps_lists ? TEAM_WARPS * job.memory.ring_pitch : 0);
    __syncwarp();
    sum.publish(sum_memory<Words>(), *reinterpret_cast<typename Sum::WarpCodes *>(published + warp_id() * pitch),
                heads);
    if (keeps_lists) tiles.request();
    __syncthreads();
    Sum::merge_warps(sum_memory<Words>(), reinterpret_cast<const float *>(published), pitch / sizeof(float), heads,
                     job.index.bits);
    __syncthreads();
    values.multiply(sum_memory<Words>(), tail_shared.estimator, tail_term());
}

// By one warp. The heads are dealt to the peers.
DEVICE void store_queries(const FusedTailJob &job) {
    const Assignment &own = shared.own;
#pragma unroll 1
    for (int member = own.team.peer; member < own.heads.count; member += own.team.peers) {
        const uint2 pairs = reinterpret_cast<const uint2 *>(shared.attend.queries[member])[lane_id()];
        const float2 low = widen_pair(job.cache.type, pairs.x), high = widen_pair(job.cache.type, pairs.y);
        float *to = stored_query(job.cache, job.tail, own.request, tail_shared.sequence, member);
        if (4 * lane_id() < job.cache.dim) reinterpret_cast<float4 *>(to)[lane_id()] = {low.x, low.y, high.x, high.y};
    }
}

template <int FixedWords>
DEVICE void select_and_attend(const FusedTailJob &job, SampleThresholds sampled, unsigned count) {
    const Assignment &own = shared.own;
    const InnerClock clock(job.totals, shared.clock);
    auto candidates = listed_candidates<ScanAgain<FixedWords, true>>(job, count, sampled.candidate);
    const TeamSelect selection = select_winners(job, candidates, sampled, [] {});
    FusedAttention attention(job.cache, own.request, own.heads, shared.attend, warp_memory);
    WinnerTiles tiles(attention, selection, job.attend_warps);
    sum_tail<FixedWords ? FixedWords : MOST_TAIL_WORDS, FixedWords != 0>(job, candidates, selection, sampled.candidate,
                                                                         tiles);
    clock.end_stage(TAIL);
    if (warp_id() == TEAM_WARPS - 1) store_queries(job);
    const int used_warps = tiles.attend_to_rest();
    attention.merge_warps(used_warps);
    clock.end_stage(ATTEND);
    attention.merge_peers(own.team, used_warps, job.decode, selection.has_failed() ? NAN : 0, &tail_term());
    clock.end_stage(COMBINE);
}

// The scan's threshold is the tail's. If every free key is chosen there is no tail, and any score passes.
DEVICE SampleThresholds tail_ranks(const FusedTailJob &job, const FreeRange &free) {
    SampleThresholds ranks = sample_ranks(job, free.end - free.first, free.budget);
    ranks.candidate =
        free.budget < free.end - free.first ? tail_rank(free.budget, free.end - free.first) : WARP_SAMPLE + 1;
    return ranks;
}

// The quad that the thread samples. Bit i of `is_free` says whether its key i counts.
struct SampledQuad {
    int quad = 0;
    unsigned is_free = 0;

    DEVICE explicit SampledQuad(const FreeRange &free) {
        const int site = lane_id() * TAIL_PARTS + warp_id();
        if (site >= free.sample().sites) return;
        quad = tail_quad(free.sample(), site);
#pragma unroll
        for (int i = 0; i < TAIL_SITE_KEYS; i++) is_free |= unsigned(free.has(TAIL_SITE_KEYS * quad + i)) << i;
    }
};

// Gives the scorer its offsets, and the thread its four scores of the sample. Has a barrier.
template <class Scorer>
DEVICE void score_sample(int (&scores)[4], const FusedTailJob &job, const TailQuery &query, Scorer &scorer,
                         const SampleCodes &codes, unsigned is_free) {
    if (TailQuery::is_exact_warp())
        query.store_exact_logits(job.decode.sink_logits ? shared.attend.sink_logits : nullptr);
    typename Scorer::Products products = {};
    scorer.add_products(products, codes);
    query.sum_sample(scorer, products, is_free, tail_shared.log_sample_weight);
    __syncthreads();
    const int2 offsets = query.offsets();
    if (threadIdx.x < 4) shared.offsets[threadIdx.x] = offsets;
    scorer.set_offsets(offsets);
    scorer.add_offsets(products);
    scorer.combine_heads(scores, products);
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (!(is_free >> i & 1)) scores[i] = -job.format.bound;
}

DEVICE void prefetch_tail_matrices(const FusedTailJob &job, size_t sequence) {
    const unsigned dim = job.cache.dim, values = (job.index.bits + 1) * job.tail.value_dim;
    prefetch_span(job.tail.error_factor + sequence * dim * dim, sizeof(uint16_t) * dim * dim);
    prefetch_span(job.index.center + sequence * dim, sizeof(float) * dim);
    prefetch_span(job.tail.value_rows + sequence * values, sizeof(uint16_t) * values);
    if (threadIdx.x > 0) return;
    prefetch_line(job.tail.fitted + sequence);
    prefetch_line(job.tail.most_recent + sequence);
}

template <int FixedWords> DEVICE void step_in_team(const FusedTailJob &job, Team &team) {
    using Scorer = SparseScorer<FixedWords>;
    const KvCache &cache = job.cache;
    const Decode &decode = job.decode;
    const InnerClock clock(job.totals, shared.clock);
    clock.start();
    const StoredRequest stored(cache, decode, team.request);
    const Heads heads = {team.request, team.member, team.member * cache.group, cache.group};
    const int slot = slot_of(decode, team.request), sequence = slot * cache.kv_heads + heads.kv_head;
    const Budget unclamped = stored_budget(decode, slot);
    const StoredFit fit(job.tail, sequence);

    const uint16_t *queries =
        static_cast<const uint16_t *>(decode.q) + query_place(cache, decode, team.request, heads.first);
    TailQuery query(cache, job.tail, heads, sequence, queries, FixedWords != 0, query_memory(), tail_shared.estimator);
    if (decode.ragged.slots && team.peer == 0) prefetch_tail_matrices(job, sequence);
    keep_house(job, team, heads, slot);
    const Request request(cache, decode, stored);
    if (!team.takes_part(request.visible())) {
        team.count_launch();
        return await_copies<0>();
    }
    const Budget budget = tail_budget(clamp_budget(decode, unclamped), request, fit);
    const FreeRange free(request, budget);
    const SampledQuad site(free);
    const SampleCodes sample(codes_of(job, sequence), job.shape.words, site.quad, own_list(job));
    if (!FixedWords) sample.prefetch_later_words(job.shape.words);
    const uint16_t *exact_row = nullptr;
    if (TailQuery::is_exact_warp()) {
        exact_row = query.locate_exact_row(request, free);
    } else if (warp_id() == TEAM_WARPS - 3) {
        const ScanRange range = scan_range(job, team, request, budget, sequence);
        if (lane_id() == 0)
            shared.own = {.team = team,
                          .request = request,
                          .heads = heads,
                          .budget = budget,
                          .list = team.request * cache.kv_heads + team.member,
                          .range = range,
                          .late_key = -1};
    } else if (warp_id() == TEAM_WARPS - 4) {
        const SampleThresholds ranks = tail_ranks(job, free);
        if (lane_id() == 0) {
            shared.ranks = ranks;
            tail_shared.free = free;
            tail_shared.log_sample_weight = __log2f(free.sample().weight);
            tail_shared.sequence = sequence;
        }
    } else if (warp_id() == TEAM_WARPS - 5) {
        prefetch_page_table(cache, team, request);
    }
    query.project(FixedWords != 0, shared.weights);
    if (TailQuery::is_exact_warp()) query.request_exact_rows(exact_row);

    Scan<Scorer> scan(scan_input(job), own_ring(job));
    scan.codes.template fill_ring<0, 2>();
    team.count_launch();
    query.quantise_into(shared.weights);
    scan.codes.template await_all_before<2>();
    __syncthreads();
    Scorer scorer(shared.weights, shared.planes(), job.shape);
    clock.count_block();
    clock.end_stage(PROJECT);
    int sample_scores[4];
    scan.codes.template fill_ring<2, 4>();
    score_sample(sample_scores, job, query, scorer, sample, site.is_free);
    const SampleThresholds sampled = find_thresholds(job, sample_scores);
    scan.codes.template fill_ring<4>();
    clock.end_stage(SAMPLE);
    select_and_attend<FixedWords>(job, sampled, scan.run(scorer, job.format, sampled.candidate, own_list(job)));
}

template <int FixedWords>
__global__ __launch_bounds__(TEAM_THREADS, 1) void step(const __grid_constant__ FusedTailJob job) {
    if (prefetches_sequence(job)) {
        prefetch_basis(job.index, blockIdx.x);
        prefetch_tail_matrices(job, blockIdx.x);
    }
    Team team(job.teams, [&](int number) { return Request(job.cache, job.decode, number).visible(); });
    if (team.request < 0) return step_without_team < FixedWords ? FixedWords : MOST_TAIL_WORDS > (job, team);
    step_in_team<FixedWords>(job, team);
}

Status launch_step(Cuda &cuda, const KvCache &cache, const TailIndex &index, const Decode &decode, Error *error) {
    FusedTailJob job = {{cache, index.binary, decode}, index};
    LaunchGrid grid = {};
    bool is_fused = false;
    TRY(plan_fused_step(cuda, job, {sizeof(TailShared), true}, grid, is_fused, error));
    is_fused = is_fused && job.attend_warps > 0 && job.shape.words <= MOST_TAIL_WORDS;
    TRY(see_to_new_keys(cuda, job, is_fused, error));
    if (!is_fused) return tail_step_plainly(cuda, cache, index, decode, error);

    job.totals = fused_stages(cuda);
    TRY(launch(cuda, error, grid, job.shape.words == 2 && job.shape.heads <= 4 ? step<2> : step<0>, job));
    return mark_stage(cuda, nullptr, error);
}

} // namespace

Status cuda_tail_step(Backend *backend, const KvCache *cache, const TailIndex *index, const Decode *decode,
                      Error *error) {
    Cuda &cuda = cuda_of(backend);
    return with_available_sms(cuda, [&] { return launch_step(cuda, *cache, *index, *decode, error); });
}
