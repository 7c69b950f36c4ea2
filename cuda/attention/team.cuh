// A team is the blocks ("peers") that share one list of keys. The host cannot know the requests' lengths, so blocks
// find their teams on the device. A launch is cut into shares, each with one block for every list of a request, and
// every block works out for itself which request gets its share: longer requests get more.
//
// Peers talk through outboxes in L2. Every word carries a tag, so data and flag arrive together and nothing needs a
// fence or a barrier across the grid. That works under three conditions:
//   - All blocks run at once, which the cooperative launch guarantees.
//   - The outboxes were zeroed once, and no two launches use them at the same time. Tags count the launches, and the
//     count lies beside the outboxes, so a captured graph can be replayed and launches of any shape can follow it.
//   - Peers read the same inputs, and so take the same number of rounds.
// If one of them is broken a word may never come. So every wait is bounded, and the team's output is then NaN.
#pragma once

#include "cuda/device.cuh"
#include "cuda/warp.cuh"

constexpr int TEAM_WARPS = 16, TEAM_THREADS = 32 * TEAM_WARPS;
constexpr int POLL_BATCH = 16, MOST_PEERS = 4 * POLL_BATCH;
constexpr int MOST_POLLS = 1 << 20; // most of a second
constexpr int BINS = 256, MOST_TIES = 1024;
constexpr int TILE_HEADS = 8, MOST_TILE_DIM = 256;

// The second half of a block keeps house at its start, because the first half has the basis to multiply.
constexpr int KEEPERS = TEAM_THREADS / 2;
static_assert(KEEPERS == BINS, "each keeper clears one bin");

DEVICE bool is_keeper() {
    return threadIdx.x >= KEEPERS;
}

// A count leaves room for only a short tag: the launch's last bits and the round, from 1. So every launch first zeroes
// all counts, and a stale one is at most one launch old. The other words have the launch's whole number for a tag.
constexpr int ROUND_BITS = 5, COUNT_TAG_BITS = 9, MOST_ROUNDS = (1 << ROUND_BITS) - 1;

struct alignas(128) Outbox {
    uint32_t counts[2][BINS]; // by turns, since a peer can be one round ahead of another but never two
    uint64_t new_code[16];    // of the sequence with this outbox's number; see new_keys.cuh
    uint64_t log_sums[16];
    uint64_t means[TILE_HEADS * MOST_TILE_DIM];
    uint64_t ties[MOST_TIES]; // a team's are all in its first peer's outbox
};

// How the blocks of one launch form teams.
struct Teams {
    Outbox *outboxes;   // NULL if each block is a team of its own and no block waits for another
    uint32_t *launches; // one count for each outbox, all equal
    int outbox_count;
    int requests, teams_of_request;
    uint64_t team_reciprocal; // 2^32 / teams_of_request, rounded up
    int shares;
    int long_from; // only a list of more keys repays more peers than one batch of polls covers
    int helpers;   // blocks after the last share, which belong to no team
};

struct TeamDemand {
    int requests, teams_of_request;
    int most_keys;        // of a list
    size_t bytes_of_key;  // that a team reads
    int helpers_at_least; // 0 for none; a launch that cannot spare so many blocks has no helpers
};

size_t outbox_bytes(const Cuda &cuda);

// Sizes a launch, but for its shared memory.
Status form_teams(Cuda &cuda, const TeamDemand &demand, Teams &teams, LaunchGrid &grid, Error *error);

// The most keys that one peer can come to have, whatever the lengths.
int most_keys_of_peer(const Teams &teams, int most_keys);

// Repeats `attempt`, which forms teams and launches them, for as long as its launch fails for want of SMs.
template <class Attempt> Status with_available_sms(Cuda &cuda, Attempt attempt) {
    for (;;) {
        const int before = cuda.team_blocks;
        const Status status = attempt();
        if (status == STATUS_OK || cuda.team_blocks == before) return status;
    }
}

DEVICE void send(uint32_t &to, uint32_t word) {
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(&to), "r"(word) : "memory");
}

DEVICE void send(uint64_t &to, uint32_t data, uint32_t tag) {
    asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(&to), "l"(uint64_t(data) << 32 | tag) : "memory");
}

DEVICE uint32_t load_relaxed(const uint32_t *from) {
    uint32_t word = 0;
    asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(word) : "l"(from) : "memory");
    return word;
}

DEVICE uint64_t load_relaxed(const uint64_t *from) {
    uint64_t word = 0;
    asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
    return word;
}

DEVICE uint32_t data_of(uint64_t word) {
    return uint32_t(word >> 32);
}

// Polls address(0) to address(count - 1) until all carry the tag in the bits of `tag_mask`. The other words get no
// data. False if it gave up.
template <class Word, int Most, class Address>
DEVICE bool receive(Word (&words)[Most], int count, uint32_t tag, uint32_t tag_mask, Address address) {
#pragma unroll
    for (int i = 0; i < Most; i++) words[i] = tag;
#pragma unroll 1
    for (int polls = 0; polls < MOST_POLLS; polls++) {
#pragma unroll
        for (int i = 0; i < Most; i++)
            if (i < count) words[i] = load_relaxed(address(i));
        uint32_t stale = 0;
#pragma unroll
        for (int i = 0; i < Most; i++) stale |= uint32_t(words[i]) ^ tag;
        if ((stale & tag_mask) == 0) return true;
    }
    return false;
}

// What a block needs to talk to its peers.
struct Peers {
    Outbox *outboxes; // the team's, or a block's own if it has no team
    int peer, peers;
    uint32_t launches_before; // as it was loaded, so that nothing waits for it until a word is sent

    DEVICE uint32_t tag() const {
        return launches_before + 1;
    }

    DEVICE Outbox &outbox(int of_peer) const {
        return outboxes[of_peer];
    }
};

class Team : public Peers {
    const Teams &teams;

    // Hands out the shares by length, and finds whose `share` is. A request with no more than an even part of all the
    // keys gets one share, and the longer ones divide the rest.
    template <class Length> DEVICE void deal(int share, Length length_of) {
        constexpr int UNIT_KEYS = 128;
        const auto units_of = [&](int first) {
            return first + lane_id() < teams.requests ? CEIL_DIV(unsigned(length_of(first + lane_id())), UNIT_KEYS) : 0;
        };
        unsigned total = 0, long_total = 0, spare = teams.shares;
#pragma unroll 1
        for (int first = 0; first < teams.requests; first += 32) total += __reduce_add_sync(ALL_LANES, units_of(first));
        const auto long_units = [&](unsigned units) { return units * teams.shares > total ? units : 0; };
#pragma unroll 1
        for (int first = 0; first < teams.requests; first += 32) {
            const unsigned units = units_of(first);
            spare -= __popc(__ballot_sync(ALL_LANES, units > 0));
            long_total += __reduce_add_sync(ALL_LANES, long_units(units));
        }
#pragma unroll 1
        for (int first = 0, dealt = 0; first < teams.requests; first += 32) {
            const unsigned units = units_of(first);
            const int count =
                units == 0 ? 0 : min(1 + int(spare * long_units(units) / max(long_total, 1U)), MOST_PEERS);
            const int end = dealt + suffix_sum(count);
            if (const int lane = __ffs(int(__ballot_sync(ALL_LANES, end - count <= share && share < end))) - 1;
                lane >= 0) {
                request = first + lane;
                peers = __shfl_sync(ALL_LANES, count, lane);
                peer = share - __shfl_sync(ALL_LANES, end - count, lane);
            }
            dealt = __shfl_sync(ALL_LANES, end, 0);
        }
    }

  public:
    int request = -1; // stays so in a block that has no team
    int member;       // which of the request's teams this is

    // `length_of(request)` is called only where the lengths decide, so a single request need not wait for its own.
    template <class Length> DEVICE Team(const Teams &all, Length length_of) : Peers{nullptr, 0, 1, 0}, teams(all) {
        const int share = int(blockIdx.x * teams.team_reciprocal >> 32);
        member = int(blockIdx.x) - share * teams.teams_of_request;
        if (teams.outboxes) launches_before = load_relaxed(teams.launches + blockIdx.x);
        if (share < teams.shares) {
            if (teams.requests == 1) {
                request = 0;
                peer = share;
                peers = teams.shares;
            } else if (teams.requests == teams.shares) {
                request = share;
            } else {
                deal(share, length_of);
            }
        }
        if (teams.outboxes) outboxes = teams.outboxes + (share - peer) * teams.teams_of_request + member * peers;
    }

    // Which of the launch's helpers this block is; negative if it is none.
    DEVICE int helper() const {
        return int(blockIdx.x) - teams.shares * teams.teams_of_request;
    }

    // Every block of the launch calls this once, before it sends anything. It zeroes the counts, and fetches what will
    // be polled, since a poll that missed L2 would wait for DRAM.
    DEVICE void open_outbox(int means, bool has_ties) const {
        if (!teams.outboxes || !is_keeper()) return;
        Outbox &own = outbox(peer);
        const unsigned bin = threadIdx.x - KEEPERS;
        send(own.counts[0][bin], 0);
        send(own.counts[1][bin], 0);
        // A launch may have fewer blocks than there are outboxes.
#pragma unroll 1
        for (unsigned other = gridDim.x + blockIdx.x; other < unsigned(teams.outbox_count); other += gridDim.x)
            reinterpret_cast<uint2 *>(teams.outboxes[other].counts)[bin] = {};
        constexpr unsigned HEAD_BYTES = offsetof(Outbox, means) - offsetof(Outbox, new_code);
        prefetch_span(own.new_code, HEAD_BYTES + sizeof(uint64_t) * means);
        if (has_ties && peer == 0) prefetch_span(own.ties, sizeof own.ties);
    }

    // Settles the team's size once its list is known to have so many keys. False if this block has no part in it.
    DEVICE bool takes_part(int keys) {
        if (keys <= teams.long_from) peers = min(peers, POLL_BATCH);
        return keys > 0 && peer < peers;
    }

    // Counts the launch. Every block calls this once, and after a barrier if it uses the tag.
    DEVICE void count_launch() const {
        const unsigned number = blockIdx.x + threadIdx.x * gridDim.x;
        if (teams.outboxes && number < unsigned(teams.outbox_count)) teams.launches[number] = tag();
    }
};
