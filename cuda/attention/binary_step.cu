// A whole BinaryPC decode step in one kernel. A team of blocks takes one list of keys through these stages:
//
//   project  the queries on the basis, and quantise them into weights
//   sample   the codes, for a threshold that a few budgets of keys will pass
//   scan     all the codes, listing the keys that pass
//   agree    on the exact cut, by adding up the peers' histograms
//   list     the winners
//   attend   to them, and combine the peers' outputs
//
// The step's new key has no code yet. Blocks that no team needs encode it meanwhile, and the warp that would have
// scanned it takes its code from them when its scan is over.
//
// An instruction that all warps run costs 2 ns, and a short step is 10 us: so the host works out all that it can.
#include "cuda/attention/attend_winners.cuh"
#include "cuda/attention/binary_scan.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/newest_key.cuh"
#include "cuda/timing.cuh"

namespace {

enum { PROJECT, SAMPLE, SCAN, AGREE, LIST, ATTEND, COMBINE };
const char *const STAGE_NAMES[] = {"project", "sample", "scan", "agree", "list", "attend", "combine", nullptr};

// More than this many keys would keep a helper busy for longer than a launch of their own takes.
constexpr int MOST_HELPER_KEYS = 8;

struct StepJob {
    KvCache cache;
    BinaryIndex index;
    Decode decode;
    Teams teams;
    ScorerShape shape;
    EntryFormat format;
    size_t sequence_codes; // 16-byte units
    float prefetched_rows; // that a list can afford to fetch early
    int attend_warps;      // 0 to select only
    int helper_keys;       // new keys that each helper encodes
    InnerTotals *totals;
};

// What a block works on. It waits in shared memory while the scan needs the registers.
struct Assignment {
    Peers team;
    Request request;
    Heads heads;
    Budget budget;
    int list, sequence; // the latter in the index
};

// Dynamic shared memory holds each warp's ring and list, and after the scan its tile of rows.
struct StepShared {
    SelectShared select;
    FusedAttention::Shared attend;
    Weights weights;
    NewestKey::Shared newest;
    Assignment own;
    uint32_t clock;

    // The popcount scan is over before there are any ties, so its table borrows their memory.
    DEVICE PlaneTable &planes() {
        static_assert(sizeof(PlaneTable) <= sizeof select.ties, "the table must fit");
        return reinterpret_cast<PlaneTable &>(select.ties);
    }
};

extern __shared__ __align__(16) char warp_memory[];
__shared__ StepShared shared;

DEVICE char *own_ring(const StepJob &job) {
    return warp_memory + warp_id() * (RING_BYTES + sizeof(int) * (job.format.capacity + CODE_TILE));
}

DEVICE int *own_list(const StepJob &job) {
    return reinterpret_cast<int *>(own_ring(job) + RING_BYTES);
}

DEVICE ScanInput scan_input(const StepJob &job, const Assignment &own) {
    const Request &request = own.request;
    const Budget &budget = own.budget;
    const Peers &team = own.team;
    const unsigned sequence = own.sequence;
    const uint32_t *protect = job.decode.protect;
    ScanInput input = {};
    input.codes = static_cast<const uint4 *>(job.index.codes) + sequence * job.sequence_codes;
    input.protect = protect ? protect + size_t(sequence) * CEIL_DIV(unsigned(job.cache.capacity), 32) : nullptr;
    input.words = job.shape.words;
    input.first = request.first;
    input.end = request.end;
    input.free_first = request.first + budget.sink;
    input.free_end = request.end - budget.recent;
    input.tile_stride = TEAM_WARPS * team.peers;
    input.first_tile = input.first / CODE_TILE + uniform(warp_id()) * team.peers + team.peer;
    input.turns = (CEIL_DIV(input.end, CODE_TILE) + input.tile_stride - 1 - input.first_tile) / input.tile_stride;
    // A forced key needs no code.
    if (job.teams.helpers > 0 && budget.recent == 0 && request.end > input.free_first) {
        input.free_end = int(--input.end);
        input.awaits_newest = input.turns > 0 && input.tile_at(input.turns - 1) == input.end / CODE_TILE;
    }
    return input;
}

struct ScanAgain {
    const StepJob &job;

    DEVICE unsigned operator()(unsigned first, unsigned end, int threshold) const {
        __syncwarp();
        const ScanInput input = scan_input(job, shared.own);
        Scan<SparseScorer<0>> scan(input, own_ring(job), first, end);
        scan.codes.fill_ring();
        const unsigned count =
            scan.run(SparseScorer<0>(shared.weights, shared.planes(), job.shape), job.format, threshold, own_list(job));
        if (!input.awaits_newest || end < input.turns) return count;
        return NewestKey::add_to_list(shared.newest, input, job.format, threshold, own_list(job), count);
    }
};

// DRAM would idle while the peers agree, so rows that will probably win are fetched into L2 meanwhile.
DEVICE void prefetch_rows(const KvCache &cache, const Request &request, int kv_head,
                          const Candidates<ScanAgain> &candidates, int likely) {
    constexpr unsigned LINE = 64; // elements
    const auto prefetch = [&](const void *rows, const Strides &strides, unsigned dim, int key) {
        const uint16_t *row = static_cast<const uint16_t *>(rows) + request.row_place(cache, strides, kv_head, key);
        prefetch_line(row);
        prefetch_line(row + (dim - 1) / LINE * LINE);
    };
    candidates.visit_list([&](uint32_t score, int key) {
        if (int(score) < likely + candidates.format.bound) return;
        prefetch(cache.k, cache.k_strides, cache.dim, key);
        prefetch(cache.v, cache.v_strides, cache.value_dim, key);
    });
}

// The team's blocks bring the request's part of the page table into L2, long before they look anything up in it.
DEVICE void prefetch_page_table(const KvCache &cache, const Team &team, const Request &request) {
    constexpr int LINE = 32; // entries
    if (!cache.page_table) return;
    const int entry = (int(threadIdx.x) * team.peers + team.peer) * LINE;
    if (int64_t(entry) * cache.page_keys < request.first_token + request.end)
        prefetch_line(cache.page_table + size_t(request.number) * cache.table_stride + entry);
}

// A helper may be writing the last code, and peers must all see the same sample. So it leaves out the last four keys,
// and is not used at all where there are hardly any others.
DEVICE SampleThresholds sample_ranks(const StepJob &job, int visible, int budget) {
    const float each = __frcp_rn(float(visible)), share = visible <= 8 ? 1 : fminf(float(budget) * each, 1);
    SampleThresholds ranks = SampleThresholds::ranks_for(share);
    ranks.likely = int(WARP_SAMPLE * fminf(share, job.prefetched_rows * each) + 0.25F);
    return ranks;
}

DEVICE SampleThresholds mean_of_warps(SampleThresholds scores) {
    const auto mean = [](int score) { return int(__reduce_add_sync(ALL_LANES, score)) >> 5; };
    return {mean(scores.candidate), mean(scores.likely), mean(scores.sure)};
}

// The first window has as few scores to a bin as will do.
DEVICE Window first_window(SampleThresholds scores, int bound) {
    const unsigned spread = window_top(scores.candidate, scores.sure) - scores.candidate;
    return {uint64_t(scores.candidate + bound) << INDEX_BITS, INDEX_BITS + 32 - __clz(int(spread / BINS))};
}

// From the warps' lists of candidates to the output. `likely` is above any score if no row is worth fetching early.
DEVICE void select_and_attend(const StepJob &job, Candidates<ScanAgain> &candidates, SampleThresholds sampled) {
    const Decode &decode = job.decode;
    const Assignment &own = shared.own;
    const InnerClock clock(job.totals, shared.clock);
    if (sampled.likely <= job.format.bound)
        prefetch_rows(job.cache, own.request, own.heads.kv_head, candidates, sampled.likely);
    TeamSelect selection(own.team, shared.select, decode.indices + size_t(own.list) * decode.budget,
                         min(own.budget.keys, own.request.visible()));
    selection.find_cut(candidates, first_window(sampled, job.format.bound));
    clock.end_stage(AGREE);
    selection.list(candidates);
    selection.pad(decode.budget);
    if (decode.slow_lists && !candidates.complete) decode.slow_lists[own.list] = 1;
    clock.end_stage(LIST);
    if (job.attend_warps == 0) return selection.settle_all_ties();

    FusedAttention attention(job.cache, own.request, own.heads, shared.attend, warp_memory);
    const int used_warps = attend_winners(attention, selection, job.attend_warps);
    attention.merge_warps(used_warps);
    clock.end_stage(ATTEND);
    attention.merge_peers(own.team, used_warps, decode, selection.has_failed() ? NAN : shared.newest.taint);
    clock.end_stage(COMBINE);
}

// Returns the length of the warp's list. The new key's code has usually come before the scan, and scoring it then costs
// nothing, since the other codes are still on their way.
template <class Scorer>
DEVICE unsigned scan_with_newest(const StepJob &job, Scan<Scorer> &scan, const Scorer &scorer, int threshold) {
    const ScanInput &input = scan.input;
    const auto try_to_score = [&](int polls) {
        const Heads &heads = shared.own.heads;
        const Outbox *outbox = job.teams.outboxes + heads.request * job.cache.kv_heads + heads.kv_head;
        return NewestKey{shared.newest, shared.weights, job.shape, job.format, input, outbox, shared.own.team.launch}
            .try_to_score(polls);
    };
    const bool is_pending = input.awaits_newest && !try_to_score(1);
    const unsigned count = scan.run(scorer, job.format, threshold, own_list(job));
    if (is_pending) try_to_score(MOST_POLLS);
    if (!input.awaits_newest) return count;
    return NewestKey::add_to_list(shared.newest, input, job.format, threshold, own_list(job), count);
}

template <class Scorer> DEVICE void step_in_team(const StepJob &job, Team &team) {
    const KvCache &cache = job.cache;
    const Decode &decode = job.decode;
    const InnerClock clock(job.totals, shared.clock);
    clock.start();
    const List list(cache, decode, team.request, team.member);
    const Heads heads = {team.request, list.kv_head, list.first_head, job.shape.heads};
    const int slot = slot_of(decode, team.request), sequence = slot * cache.kv_heads + list.kv_head;

    // Nothing waits for the length until the basis and the queries have been asked for.
    Projector projector(job.index, sequence,
                        static_cast<const uint16_t *>(decode.q) + query_place(cache, decode, team.request, heads.first),
                        heads.count);
    if (job.attend_warps > 0) shared.attend.request_inputs(cache, decode, heads, slot);
    team.open_outbox(job.attend_warps > 0 ? FusedAttention::outputs(heads.count) : 0, true);
    shared.select.clear();
    shared.newest.clear();
    const StepBounds bounds(cache, decode, team.request, slot);
    const Request &request = bounds.request;
    const Budget &budget = bounds.budget;
    if (!team.takes_part(request.visible())) {
        team.count_launch();
        return await_copies<0>();
    }
    clock.count_block();

    const Assignment own = {team, request, heads, budget, list.number, sequence};
    if (threadIdx.x == 0) shared.own = own;
    Scan<Scorer> scan(scan_input(job, own), own_ring(job));
    const SampleCodes sample(scan.input.codes, scan.input.words, request.first, request.end);
    if (!Scorer::FIXED_WORDS) sample.prefetch_later_words(scan.input.words);
    prefetch_page_table(cache, team, request);
    const SampleThresholds ranks = sample_ranks(job, request.visible(), budget.keys);
    projector.project(cache.type, shared.weights);
    team.count_launch();

    // Any earlier, and the basis would wait in DRAM's queues behind megabytes of codes. Any more, and the copies would
    // hold up the shared-memory traffic of the next steps.
    scan.codes.template fill_ring<0, 2>();
    projector.quantise_into(shared.weights);
    Scorer::prepare(shared.weights, shared.planes(), job.shape);
    const Scorer scorer(shared.weights, shared.planes(), job.shape);
    clock.end_stage(PROJECT);
    int sample_scores[4];
    scorer.score(sample_scores, sample);
    scan.codes.template fill_ring<2, 4>();
    SampleThresholds sampled = mean_of_warps(scores_at(ranks, sample_scores, job.format.bound));
    if (ranks.likely == 0) sampled.likely = INT32_MAX;
    scan.codes.template fill_ring<4>();
    clock.end_stage(SAMPLE);

    const unsigned count = scan_with_newest(job, scan, scorer, sampled.candidate);
    await_copies<0>();
    if (job.totals) __syncthreads();
    clock.end_stage(SCAN);
    Candidates<ScanAgain> candidates = {scan.input, job.format, own_list(job), count, sampled.candidate, {job}};
    select_and_attend(job, candidates, sampled);
}

template <class Gram> DEVICE void help(const StepJob &job, const Team &team) {
    const int first = team.helper() * job.helper_keys, count = min(job.helper_keys, job.cache.sequences - first);
    if (count <= 0) return;
    NewKeys<Gram>(job.cache, job.decode, job.index, warp_memory, first, count)
        .encode(0, [&](int sequence, uint32_t word) {
            if (lane_id() <= TAINT_WORD) send(job.teams.outboxes[sequence].new_code[lane_id()], word, team.launch);
        });
}

template <class Scorer> __global__ __launch_bounds__(TEAM_THREADS, 1) void step(const __grid_constant__ StepJob job) {
    // In a batch a block must read the lengths to learn its team, and the bases can come from DRAM meanwhile.
    if (job.teams.requests > 1 && !job.decode.ragged.slots && int(blockIdx.x) < job.cache.sequences) {
        const unsigned floats = job.index.bits * job.index.dim;
        prefetch_span(job.index.scan_basis + size_t(blockIdx.x) * floats, sizeof(float) * floats);
    }
    Team team(job.teams, [&](int number) { return Request(job.cache, job.decode, number).visible(); });
    if (team.request >= 0) return step_in_team<Scorer>(job, team);
    team.open_outbox(0, false);
    if (team.helper() >= 0 && (Scorer::FIXED_WORDS || job.shape.words <= 2))
        help<SharedGram<2>>(job, team);
    else if (team.helper() >= 0)
        help<SharedGram<4>>(job, team);
    team.count_launch();
}

// Fills in what does not depend on the teams. False if the shape does not fit the kernel on this card.
bool plan_step(const Cuda &cuda, StepJob &job, size_t &shared_bytes) {
    constexpr float PREFETCH_BYTES = 12 << 20;
    const KvCache &cache = job.cache;
    const Codes codes(job.index);
    job.shape = {codes.words, heads_of_list(cache, job.decode), job.decode.rule == GROUP_SUM};
    job.sequence_codes = size_t(codes.tiles) * codes.words * 32;

    const int static_bytes = ROUND_UP(int(sizeof(StepShared) + TEAM_WARPS * sizeof(SampleThresholds)) + 64, 128);
    const int warp_bytes = (cuda.shared_limit - static_bytes) / TEAM_WARPS / 16 * 16;
    job.format.bound = 127 * job.index.bits * (job.shape.sums ? job.shape.heads : 1);
    job.format.place_bits = __builtin_clz(job.format.bound + 1) - 1;
    job.format.place_values = 1 << job.format.place_bits;
    job.format.capacity = unsigned((warp_bytes - RING_BYTES) / sizeof(int) - CODE_TILE);
    shared_bytes = size_t(TEAM_WARPS) * warp_bytes;
    job.attend_warps = fused_attend_warps(cache, job.decode, shared_bytes);
    const size_t row_bytes = cache_key_bytes(&cache) + cache_value_bytes(&cache);
    if (job.attend_warps > 0)
        job.prefetched_rows = PREFETCH_BYTES / float(row_bytes * decode_lists(&cache, job.decode.rule));
    return job.format.capacity >= CODE_TILE && job.shape.heads <= TILE_HEADS && cache.type != DTYPE_F32 &&
           cache.dim % 4 == 0;
}

TeamDemand demand_of(const StepJob &job, size_t shared_bytes) {
    const KvCache &cache = job.cache;
    TeamDemand demand = {};
    demand.requests = cache_requests(&cache);
    demand.teams_of_request = lists_of_request(cache, job.decode);
    demand.most_keys = most_visible(cache, job.decode);
    demand.bytes_of_key = sizeof(uint32_t) * job.shape.words;
    if (job.decode.new_keys != 1 || job.shape.words > 4) return demand;
    const int bytes = job.shape.words <= 2 ? NewKeys<SharedGram<2>>::bytes_of_key(cache.dim)
                                           : NewKeys<SharedGram<4>>::bytes_of_key(cache.dim);
    demand.helpers_at_least = CEIL_DIV(cache.sequences, std::min(MOST_HELPER_KEYS, int(shared_bytes) / bytes));
    return demand;
}

// Whether an entry of a warp's list can name any of the warp's keys, and a count fits its word.
bool fits_entries(const StepJob &job, int most_keys) {
    const int warp_keys = (CEIL_DIV(most_keys_of_peer(job.teams, most_keys), TEAM_WARPS * CODE_TILE) + 1) * CODE_TILE;
    return warp_keys <= std::min(job.format.place_values, MOST_PEER_KEYS / TEAM_WARPS);
}

auto choose_kernel(ScanKernel scan, ScorerShape shape) {
    if (scan == SCAN_POPCOUNT) return step<PopcountScorer>;
    if (shape.heads > 4 || shape.sums) return step<SparseScorer<0>>;
    return shape.words == 2 ? step<SparseScorer<2>> : shape.words == 1 ? step<SparseScorer<1>> : step<SparseScorer<0>>;
}

Status launch_step(Cuda &cuda, StepJob job, ScanKernel scan, Error *error) {
    size_t shared_bytes = 0;
    Grid grid = {};
    bool is_fused = plan_step(cuda, job, shared_bytes);
    if (is_fused) {
        const TeamDemand demand = demand_of(job, shared_bytes);
        TRY(form_teams(cuda, demand, job.teams, grid, error));
        is_fused = fits_entries(job, demand.most_keys);
    }
    if (is_fused && job.teams.helpers > 0)
        job.helper_keys = CEIL_DIV(job.cache.sequences, job.teams.helpers);
    else if (job.decode.new_keys > 0)
        TRY(encode_new_keys(cuda, job.cache, job.index, job.decode, error));
    if (!is_fused) return binary_step_plainly(cuda, job.cache, job.index, job.decode, error);

    grid.shared_bytes = shared_bytes;
    job.totals = inner_stages(cuda, STAGE_NAMES);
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
