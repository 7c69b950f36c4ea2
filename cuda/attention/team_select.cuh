// Exact selection of a team's `need` best keys.
//
// A key's rank is its score above its inverted index, so ranks are distinct and the larger is the better. In each round
// the peers add up histograms of a window of ranks, which finds the bin that holds the last winner. Once that bin has
// few keys, they are the "ties": the peers publish them, and each ranks its own among all. Peers exchange counts from
// the top down, so the same round also tells each peer where its winners go in the list.
#pragma once

#include "cuda/attention/team.cuh"

constexpr int INDEX_BITS = 26;
constexpr uint32_t INDEX_MASK = (1U << INDEX_BITS) - 1;
constexpr int HELD_WINNERS = 1024, TIE_BATCH = 16;
constexpr int MOST_PEER_KEYS = 8000000; // a count must fit in a word beside its tag

DEVICE uint64_t rank_of(uint32_t score, int key) {
    return uint64_t(score) << INDEX_BITS | (INDEX_MASK - key);
}

DEVICE uint32_t score_of(uint64_t rank) {
    return uint32_t(rank >> INDEX_BITS);
}

DEVICE int key_of(uint64_t rank) {
    return int(~uint32_t(rank) & INDEX_MASK);
}

// Bin b starts at low + (b << shift). The last bin is open above.
struct Window {
    uint64_t low;
    int shift;

    // Covers [low, ceiling) without the last bin.
    static DEVICE Window spanning(uint64_t low, uint64_t ceiling) {
        return {low, max(64 - __clzll(int64_t(ceiling - low)) - 7, 0)};
    }
    DEVICE uint64_t start_of(int bin) const {
        return low + (uint64_t(bin) << shift);
    }
};

struct SelectShared {
    int histogram[BINS];
    int totals[BINS + 1], before[BINS + 1]; // keys in a bin or above: of all peers, and of the peers before this one
    int winner_count, tie_count;
    bool has_failed;                      // a peer never answered
    alignas(16) uint32_t ties[MOST_TIES]; // ranks above Cut::ties_from
    int winners[HELD_WINNERS];

    // A barrier must follow before the selection starts.
    DEVICE void clear() {
        if (threadIdx.x < BINS) histogram[threadIdx.x] = 0;
        if (threadIdx.x > 0) return;
        winner_count = tie_count = totals[BINS] = before[BINS] = 0;
        has_failed = false;
    }
};

struct Cut {
    uint64_t sure_from, ties_from;
    int sure_total, sure_before;
    int tie_total, ties_before;
};

// A Source offers:
//   for_each(visit)  calls visit(score, key) for this thread's candidates; all lanes of a warp call it together
//   widen()          makes every visible key a candidate, after the first window turned out to start too high
//   ceiling()        a rank above all others
class TeamSelect {
    const Peers &team;
    SelectShared &shared;
    int32_t *indices;
    int need;
    int round = 0;
    Cut cut = {};

    DEVICE int exchange_bin(int bin) {
        int higher = 0;
#pragma unroll
        for (int step = 32; step < BINS; step += 32) higher += bin + step < BINS ? shared.histogram[bin + step] : 0;
        const int own = suffix_sum(shared.histogram[bin]) + __reduce_add_sync(ALL_LANES, higher);
        const uint32_t tag_mask = (1U << COUNT_TAG_BITS) - 1, tag = (team.launch << ROUND_BITS | round) & tag_mask;
        const bool is_alone = team.peers == 1;
        if (!is_alone) send(team.outbox(team.peer).counts[round % 2][bin], uint32_t(own) << COUNT_TAG_BITS | tag);

        int total = is_alone ? own : 0, before = 0;
#pragma unroll 1
        for (int first = 0; !is_alone && first < team.peers; first += POLL_BATCH) {
            const uint32_t *counts = &team.outbox(first).counts[round % 2][bin];
            const auto address = [&](int i) { return counts + i * (sizeof(Outbox) / sizeof *counts); };
            uint32_t words[POLL_BATCH];
            if (!receive(words, team.peers - first, tag, tag_mask, address)) shared.has_failed = true;
#pragma unroll
            for (int i = 0; i < POLL_BATCH; i++) {
                total += int(words[i] >> COUNT_TAG_BITS);
                if (first + i < team.peer) before += int(words[i] >> COUNT_TAG_BITS);
            }
        }
        shared.totals[bin] = total;
        shared.before[bin] = before;
        return total;
    }

    // The highest bin that has `need` keys in or above it, or -1.
    template <class Source> DEVICE int find_bin(Source &source, Window window) {
        // Bins of whole scores, the usual kind, need neither the key nor 64-bit arithmetic.
        const bool by_score = window.shift >= INDEX_BITS && window.low % (1 << INDEX_BITS) == 0;
        const uint32_t low_score = score_of(window.low);
        source.for_each([&](uint32_t score, int key) {
            if (score < low_score) return;
            if (by_score) {
                atomicAdd(&shared.histogram[min((score - low_score) >> (window.shift - INDEX_BITS), BINS - 1U)], 1);
            } else if (const uint64_t rank = rank_of(score, key); rank >= window.low) {
                atomicAdd(&shared.histogram[min((rank - window.low) >> window.shift, uint64_t(BINS - 1))], 1);
            }
        });
        __syncthreads();
        round++;
        const int own_bin = int(threadIdx.x % TEAM_THREADS), total = own_bin < BINS ? exchange_bin(own_bin) : 0;
        return __syncthreads_count(total >= need) - 1;
    }

    DEVICE bool try_cut(Window window, int bin) {
        const int above = shared.totals[bin + 1], reaching = shared.totals[bin];
        const uint64_t start = window.start_of(bin);
        if (reaching == need) {
            cut = {start, start, need, shared.before[bin], 0, 0};
            return true;
        }
        if (bin == BINS - 1 || reaching - above > MOST_TIES || window.shift > 32) return false;
        const int before = shared.before[bin + 1];
        cut = {window.start_of(bin + 1), start, above, before, reaching - above, shared.before[bin] - before};
        return true;
    }

  public:
    // `list` has room for `need` keys, and the team has at least that many.
    DEVICE TeamSelect(const Peers &own_team, SelectShared &memory, int32_t *list, int count)
        : team(own_team), shared(memory), indices(list), need(count) {}

    // If a peer never answers, or the peers cannot agree, nothing is selected.
    template <class Source> DEVICE void find_cut(Source &source, Window window) {
        for (;;) {
            const int bin = find_bin(source, window);
            if (shared.has_failed || round == MOST_ROUNDS) {
                cut.sure_from = cut.ties_from = UINT64_MAX;
                need = 0;
                return;
            }
            if (bin >= 0 && try_cut(window, bin)) return;
            if (bin < 0) source.widen();
            if (bin < 0)
                window = Window::spanning(0, window.low);
            else if (bin == BINS - 1)
                window = Window::spanning(window.start_of(bin), source.ceiling());
            else
                window = {window.start_of(bin), max(window.shift - 7, 0)};
            if (threadIdx.x < BINS) shared.histogram[threadIdx.x] = 0;
            __syncthreads();
        }
    }

    // Writes this peer's sure winners and publishes its ties. They can outnumber what it counted only if its inputs
    // changed in between, and are then cut short.
    template <class Source> DEVICE void list(Source &source) {
        source.for_each([&](uint32_t score, int key) {
            const uint64_t rank = rank_of(score, key);
            if (rank >= cut.sure_from) {
                const int place = atomicAdd(&shared.winner_count, 1);
                if (cut.sure_before + place < need) indices[cut.sure_before + place] = key;
                if (place < HELD_WINNERS) shared.winners[place] = key;
            } else if (rank >= cut.ties_from) {
                const int place = atomicAdd(&shared.tie_count, 1);
                if (cut.ties_before + place >= MOST_TIES) return;
                shared.ties[place] = uint32_t(rank - cut.ties_from);
                if (team.peers > 1) send(team.outbox(0).ties[cut.ties_before + place], shared.ties[place], team.launch);
            }
        });
        __syncthreads();
    }

    DEVICE bool has_failed() const {
        return need == 0 || shared.has_failed;
    }
    DEVICE int winner_count() const {
        return min(shared.winner_count, need - cut.sure_before);
    }
    DEVICE int tie_count() const {
        return min(shared.tie_count, MOST_TIES - cut.ties_before);
    }

    DEVICE int winner(int place) const {
        if (place >= winner_count()) return -1;
        return place < HELD_WINNERS ? shared.winners[place] : __ldcg(indices + cut.sure_before + place);
    }

    DEVICE int tie(int place) const {
        return place < tie_count() ? key_of(cut.ties_from + shared.ties[place]) : -1;
    }

    // One warp ranks this peer's ties from `first` on, one for each of its first TIE_BATCH lanes, and writes those that
    // win. Returns whether the lane's does.
    DEVICE bool settle_ties(int first) const {
        constexpr int BATCH = 8;
        const int count = min(TIE_BATCH, tie_count() - first);
        int place = cut.sure_total;
#pragma unroll 1
        for (int from = 0; from < cut.tie_total; from += 32 * BATCH) {
            uint64_t rivals[BATCH];
            const int mine = from + lane_id();
            const int count_of_lane = CEIL_DIV(cut.tie_total - mine, 32);
            if (team.peers == 1) {
#pragma unroll
                for (int i = 0; i < BATCH; i++)
                    rivals[i] = i < count_of_lane ? uint64_t(shared.ties[mine + 32 * i]) << 32 : 0;
            } else if (!receive(rivals, count_of_lane, team.launch, UINT32_MAX,
                                [&](int i) { return &team.outbox(0).ties[mine + 32 * i]; })) {
                shared.has_failed = true;
            }
#pragma unroll 2
            for (int i = 0; i < count; i++) {
                int better = 0;
                for (const uint64_t rival : rivals) better += data_of(rival) > shared.ties[first + i];
                better = __reduce_add_sync(ALL_LANES, better);
                if (lane_id() == i) place += better;
            }
        }
        const bool wins = lane_id() < count && place < need;
        if (wins) indices[place] = tie(first + lane_id());
        return wins;
    }

    DEVICE void settle_all_ties() const {
        for (int first = warp_id() * TIE_BATCH; first < tie_count(); first += TEAM_WARPS * TIE_BATCH)
            settle_ties(first);
    }

    DEVICE void pad(int width) const {
#pragma unroll 1
        for (int i = need + team.peer * TEAM_THREADS + int(threadIdx.x); i < width; i += team.peers * TEAM_THREADS)
            indices[i] = -1;
    }
};
