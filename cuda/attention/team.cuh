// A team is the blocks ("peers") that share one list of keys; the grid is teams by peers. Peers talk through words in
// L2. Each word carries a tag that counts the exchanges, so data and flag arrive together and nothing needs a fence, a
// grid barrier or clearing. The counts live beside the words, which lets a captured graph be replayed.
#pragma once

#include "cuda/device.cuh"
#include "cuda/warp.cuh"

constexpr int TEAM_WARPS = 16, TEAM_THREADS = 32 * TEAM_WARPS, MOST_PEERS = 64;
constexpr int BINS = 256, MOST_TIES = 1024;
constexpr int TAG_BITS = 9;
constexpr uint32_t TAG_MASK = (1U << TAG_BITS) - 1;

// Exchanges so far.
struct alignas(8) Epoch {
    uint32_t rounds, merges;
};

// One team's mailbox is its peers' epochs, the ties, two sets of histograms and the partial outputs.
struct Mail {
    char *memory;
    int peers, outputs;

    static constexpr size_t TIES_AT = MOST_PEERS * sizeof(Epoch), COUNTS_AT = TIES_AT + MOST_TIES * sizeof(uint64_t);
    __host__ __device__ size_t partials_at() const {
        return COUNTS_AT + sizeof(uint32_t) * 2 * peers * BINS;
    }
    __host__ __device__ size_t team_bytes() const {
        return partials_at() + sizeof(uint64_t) * peers * outputs;
    }
};

// Sizes a launch of `teams` teams that work through about `rows` rows each and merge up to `outputs` numbers.
Status form_teams(Cuda &cuda, int teams, int rows, int outputs, Mail &mail, Grid &grid, Error *error);

template <class Word> DEVICE void send(Word *to, Word word) {
    *static_cast<volatile Word *>(to) = word;
}

// Polls from[0], from[stride] and so on until `count` words carry the tag in their low bits. The rest become zero.
template <class Word, int Most>
DEVICE void receive(Word (&words)[Most], const Word *from, int stride, int count, uint32_t tag, uint32_t tag_mask) {
    const volatile Word *source = from;
    for (uint32_t stale = 1; stale != 0;) {
#pragma unroll
        for (int i = 0; i < Most; i++) words[i] = i < count ? source[i * stride] : Word(tag & tag_mask);
        stale = 0;
#pragma unroll
        for (int i = 0; i < Most; i++) stale |= (uint32_t(words[i]) ^ tag) & tag_mask;
    }
#pragma unroll
    for (int i = 0; i < Most; i++) words[i] &= ~Word(tag_mask);
}

struct Team {
    static constexpr int POLL_BATCH = 16;
    const Mail &mail;
    char *box;
    Epoch epoch;

    DEVICE explicit Team(const Mail &all)
        : mail(all), box(all.memory + number() * all.team_bytes()), epoch(reinterpret_cast<Epoch *>(box)[peer()]) {}

    static DEVICE int number() {
        return int(blockIdx.x);
    }
    static DEVICE int peer() {
        return int(blockIdx.y);
    }
    static DEVICE int peers() {
        return int(gridDim.y);
    }
    DEVICE uint64_t *ties() const {
        return reinterpret_cast<uint64_t *>(box + Mail::TIES_AT);
    }
    // A peer can be one round ahead of another, never two.
    DEVICE uint32_t *counts(uint32_t round, int of_peer) const {
        return reinterpret_cast<uint32_t *>(box + Mail::COUNTS_AT) + (round % 2 * peers() + of_peer) * BINS;
    }
    DEVICE uint64_t *partials(int of_peer) const {
        return reinterpret_cast<uint64_t *>(box + mail.partials_at()) + of_peer * mail.outputs;
    }

    // A poll that misses L2 would wait for DRAM, so each peer fetches its share of the mailbox ahead.
    DEVICE void prefetch() const {
        constexpr int PIECE = 512;
        const int pieces = int(mail.team_bytes() / PIECE);
        if (warp_id() != TEAM_WARPS - 1) return;
        for (int piece = peer() + lane_id() * peers(); piece < pieces; piece += 32 * peers())
            prefetch_bytes(box + size_t(piece) * PIECE, PIECE);
    }

    // Call last, after a barrier that follows the constructor.
    DEVICE void leave() const {
        if (threadIdx.x == 0) reinterpret_cast<Epoch *>(box)[peer()] = epoch;
    }
};
