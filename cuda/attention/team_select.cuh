// Exact selection of a team's `need` best keys.
//
// A key's rank is its score above its inverted index, so ranks are distinct and the larger is the better. In each round
// the peers add up histograms of a window of ranks, which finds the bin that holds the last winner. Once that bin has
// few keys, they are the "ties": the peers publish them, and each ranks its own among all. Peers exchange counts from
// the top down, so the same round also tells each peer where its winners go in the list.
//
// There may be one "late" key, whose score nobody knows yet. The rounds leave it out. It can only displace the last
// winner, so it joins the ties, as the first peer's first.
//
// The last warps of a block settle its ties, sixteen each, while the others can already work with the sure winners.
#pragma once

#include "cuda/attention/team.cuh"

constexpr int INDEX_BITS = 26;
constexpr uint32_t INDEX_MASK = (1U << INDEX_BITS) - 1;
constexpr int HELD_WINNERS = 896, TIE_BATCH = 16;
constexpr uint32_t SETTLED = 1U << TIE_BATCH;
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

// Where the key lies in what a source calls one. Usually it is all of that.
struct KeyField {
    int mask = -1, first = 0;

    DEVICE int key_in(int bits) const {
        return first + (bits & mask);
    }
};

struct SelectShared {
    int histogram[BINS];
    int totals[BINS + 1], before[BINS + 1]; // keys in a bin or above: of all peers, and of the peers before this one
    int winner_count, tie_count;
    uint32_t late_score;                         // the first peer's must be here before the winners are listed
    uint32_t tie_winners[MOST_TIES / TIE_BATCH]; // a bit for each tie, and SETTLED
    bool has_failed;                             // a peer never answered
    alignas(16) uint32_t ties[MOST_TIES];        // ranks above Cut::tie_base()
    int winners[HELD_WINNERS];

    // A barrier must follow before the selection starts.
    DEVICE void clear() {
        if (is_keeper()) histogram[threadIdx.x - KEEPERS] = 0;
        if (threadIdx.x - KEEPERS < MOST_TIES / TIE_BATCH) tie_winners[threadIdx.x - KEEPERS] = 0;
        if (threadIdx.x != KEEPERS) return;
        winner_count = tie_count = totals[BINS] = before[BINS] = 0;
        has_failed = false;
    }
};

// Ranks from `sure_from` up win, and those from `ties_from` up to there are the ties. "Before" counts the earlier
// peers'.
struct Cut {
    uint64_t sure_from, ties_from;
    int sure_total, sure_before;
    int tie_total, ties_before;
    bool has_late_key;

    // Ties are numbered from 1 if there is a late key, which can then lose to all of them.
    DEVICE uint64_t tie_base() const {
        return ties_from - has_late_key;
    }
};

// By one warp: how many of the team's `total` ties beat each of this peer's `count` from `first` on, which are the
// first lanes'. The team's are `published`, unless it is one block.
//
// Few warps run this, and the others would wait for their instructions if they had to jump over it. So it is not
// inlined.
static __device__ __noinline__ int count_better_ties(SelectShared &shared, const uint64_t *published, uint32_t tag,
                                                     int total, int first, int count) {
    constexpr int BATCH = 8;
    __builtin_assume(__isShared(&shared));
    int better_than_own = 0;
#pragma unroll 1
    for (int from = 0; from < total; from += 32 * BATCH) {
        uint64_t rivals[BATCH];
        const int mine = from + lane_id(), count_of_lane = CEIL_DIV(total - mine, 32);
        if (!published) {
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                rivals[i] = i < count_of_lane ? uint64_t(shared.ties[mine + 32 * i]) << 32 : 0;
        } else if (!receive(rivals, count_of_lane, tag, UINT32_MAX, [&](int i) { return published + mine + 32 * i; })) {
            shared.has_failed = true;
        }
        // Two counts share one reduction.
#pragma unroll 2
        for (int i = 0; i < count; i += 2) {
            const uint2 own = reinterpret_cast<const uint2 &>(shared.ties[first + i]);
            int better = 0;
            for (const uint64_t rival : rivals)
                better += (data_of(rival) > own.x) + (data_of(rival) > own.y ? 1 << 16 : 0);
            better = __reduce_add_sync(ALL_LANES, better);
            if (lane_id() / 2 == i / 2) better_than_own += lane_id() % 2 ? better >> 16 : better & 0xFFFF;
        }
    }
    return better_than_own;
}

// A Source offers:
//   for_each(visit)  calls visit(score, key) for this thread's candidates; all lanes of a warp call it together
//   widen()          makes every visible key a candidate, after the first window turned out to start too high
//   ceiling()        a rank above all others
class TeamSelect {
    const Peers &team;
    SelectShared &shared;
    int32_t *indices;
    int need, late_key;
    KeyField key_field;
    int round = 0;
    Cut cut = {};

    DEVICE int exchange_bin(int bin) {
        const Peers team = this->team; // which may lie in shared memory, and would be read again after each poll
        int higher = 0;
#pragma unroll
        for (int step = 32; step < BINS; step += 32) higher += bin + step < BINS ? shared.histogram[bin + step] : 0;
        const int own = suffix_sum(shared.histogram[bin]) + __reduce_add_sync(ALL_LANES, higher);
        const uint32_t tag_mask = (1U << COUNT_TAG_BITS) - 1, tag = (team.tag() << ROUND_BITS | round) & tag_mask;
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
    template <class Source, class Meanwhile> DEVICE int find_bin(Source &source, Window window, Meanwhile meanwhile) {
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
        if (round == 1 && warp_id() == TEAM_WARPS - 1) meanwhile();
        return __syncthreads_count(total >= need) - 1;
    }

    DEVICE bool try_cut(Window window, int bin) {
        const int above = shared.totals[bin + 1], reaching = shared.totals[bin];
        const uint64_t start = window.start_of(bin);
        const int late = late_key >= 0, tie_total = reaching - above + late;
        if (reaching == need && !late) {
            cut = {.sure_from = start, .ties_from = start, .sure_total = need, .sure_before = shared.before[bin]};
            return true;
        }
        if (bin == BINS - 1 || tie_total > MOST_TIES || window.shift > 32 - late) return false;
        const int before = shared.before[bin + 1],
                  ties_before = shared.before[bin] - before + (team.peer > 0 ? late : 0);
        cut = {.sure_from = window.start_of(bin + 1),
               .ties_from = start,
               .sure_total = above,
               .sure_before = before,
               .tie_total = tie_total,
               .ties_before = ties_before,
               .has_late_key = late != 0};
        return true;
    }

    DEVICE bool owns_late_key() const {
        return cut.has_late_key && team.peer == 0;
    }

    DEVICE void publish_tie(int place, uint32_t above_base) const {
        if (cut.ties_before + place >= MOST_TIES) return;
        shared.ties[place] = above_base;
        if (team.peers > 1) send(team.outbox(0).ties[cut.ties_before + place], above_base, team.tag());
    }

  public:
    // `list` has room for `count` keys, and the team has at least that many besides the late one.
    DEVICE TeamSelect(const Peers &own_team, SelectShared &memory, int32_t *list, int count, int late = -1)
        : team(own_team), shared(memory), indices(list), need(count), late_key(late) {}

    // If a peer never answers, or the peers cannot agree, nothing is selected. The last warp has no part in the first
    // exchange, and calls meanwhile() instead.
    template <class Source, class Meanwhile> DEVICE void find_cut(Source &source, Window window, Meanwhile meanwhile) {
        for (;;) {
            const int bin = find_bin(source, window, meanwhile);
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

    // For a source that also offers first_window() and key_field().
    template <class Source> DEVICE void find_cut(Source &source) {
        key_field = source.key_field();
        find_cut(source, source.first_window(), [] {});
    }

    // Writes this peer's sure winners and publishes its ties. They can outnumber what it counted only if its inputs
    // changed in between, and are then cut short.
    template <class Source> DEVICE void list(Source &source) {
        if (threadIdx.x == 0 && owns_late_key()) {
            const int64_t above_base = int64_t(rank_of(shared.late_score, late_key) - cut.tie_base());
            publish_tie(0, uint32_t(min(max(above_base, int64_t(0)), int64_t(UINT32_MAX))));
        }
        source.for_each([&](uint32_t score, int key) {
            const uint64_t rank = rank_of(score, key);
            if (rank >= cut.sure_from) {
                const int place = atomicAdd(&shared.winner_count, 1);
                if (cut.sure_before + place < need) indices[cut.sure_before + place] = key_field.key_in(key);
                if (place < HELD_WINNERS) shared.winners[place] = key_field.key_in(key);
            } else if (rank >= cut.ties_from) {
                publish_tie(atomicAdd(&shared.tie_count, 1) + owns_late_key(), uint32_t(rank - cut.tie_base()));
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
        return min(shared.tie_count + owns_late_key(), MOST_TIES - cut.ties_before);
    }

    DEVICE int winner(int place) const {
        return place < HELD_WINNERS ? shared.winners[place] : __ldcg(indices + cut.sure_before + place);
    }

    // Keys of a lower rank neither win nor tie.
    DEVICE uint64_t least_rank() const {
        return cut.ties_from;
    }

    DEVICE uint64_t tie_rank(int place) const {
        return cut.tie_base() + shared.ties[place];
    }

    DEVICE int tie(int place) const {
        if (place == 0 && owns_late_key()) return late_key;
        return place < tie_count() ? key_field.key_in(key_of(tie_rank(place))) : -1;
    }

    // By all warps. The last ones rank this peer's ties and write those that win, and the others return at once.
    DEVICE void settle_all_ties() const {
#pragma unroll 1
        for (int first = own_first_tie(); first < tie_count(); first += TEAM_WARPS * TIE_BATCH) {
            const int count = min(TIE_BATCH, tie_count() - first);
            const uint64_t *published = team.peers > 1 ? team.outbox(0).ties : nullptr;
            const int place =
                cut.sure_total + count_better_ties(shared, published, team.tag(), cut.tie_total, first, count);
            const bool wins = lane_id() < count && place < need;
            if (wins) indices[place] = tie(first + lane_id());
            const uint32_t winners = __ballot_sync(ALL_LANES, wins);
            if (lane_id() == 0) atomicExch(&shared.tie_winners[first / TIE_BATCH], winners | SETTLED);
        }
    }

    // In place of that, by all threads: writes this peer's ties that win, and returns how many keys the earlier peers
    // won. For this it ranks their ties too. Has barriers.
    DEVICE int settle_ties_and_count() const {
        __shared__ uint32_t all[MOST_TIES];
        for (int i = int(threadIdx.x); i < cut.tie_total; i += TEAM_THREADS) {
            uint64_t word[1] = {uint64_t(shared.ties[i]) << 32};
            const auto address = [&](int) { return team.outbox(0).ties + i; };
            if (team.peers > 1 && !receive(word, 1, team.tag(), UINT32_MAX, address)) shared.has_failed = true;
            all[i] = data_of(word[0]);
        }
        __syncthreads();
        int earlier = cut.sure_before;
        for (int first = 0, end = cut.ties_before + tie_count(); first < end; first += TEAM_THREADS) {
            const int i = first + int(threadIdx.x);
            int place = i < end ? cut.sure_total : need;
            for (int rival = 0; i < end && rival < cut.tie_total; rival++) place += all[rival] > all[i];
            if (place < need && i >= cut.ties_before) indices[place] = tie(i - cut.ties_before);
            earlier += __syncthreads_count(place < need && i < cut.ties_before);
        }
        return earlier;
    }

    // Where the first batch of ties that this warp settles starts.
    static DEVICE int own_first_tie() {
        return (TEAM_WARPS - 1 - uniform(warp_id())) * TIE_BATCH;
    }

    // Waits until the tie is settled, so the warp must have called settle_all_ties().
    DEVICE bool tie_wins(int place) const {
        uint32_t winners = 0;
        while (!(winners & SETTLED)) winners = atomicOr(&shared.tie_winners[place / TIE_BATCH], 0);
        return winners >> place % TIE_BATCH & 1;
    }

    DEVICE void pad(int width) const {
#pragma unroll 1
        for (int i = need + team.peer * TEAM_THREADS + int(threadIdx.x); i < width; i += team.peers * TEAM_THREADS)
            indices[i] = -1;
    }
};
