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
    static constexpr unsigned TIES_AT = MOST_PEERS * sizeof(Epoch), COUNTS_AT = TIES_AT + MOST_TIES * sizeof(uint64_t);
    char *memory;
    int peers, outputs;
    unsigned partials_at, team_bytes;
    unsigned share_bytes; // that each peer fetches ahead
};

// Sizes a launch of `teams` teams that read about `bytes` each and merge up to `outputs` numbers.
Status form_teams(Cuda &cuda, int teams, size_t bytes, int outputs, Mail &mail, Grid &grid, Error *error);

DEVICE void send(uint32_t &to, uint32_t word) {
    asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(&to), "r"(word) : "memory");
}

DEVICE void send(uint64_t &to, uint64_t word) {
    asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(&to), "l"(word) : "memory");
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

// Polls from[0], from[stride] and so on until `count` words carry the tag in their low bits, and clears those bits.
template <class Word, int Most>
DEVICE void receive(Word (&words)[Most], const Word *from, int stride, int count, uint32_t tag, uint32_t tag_mask,
                    Word absent = 0) {
#pragma unroll
    for (int i = 0; i < Most; i++) words[i] = absent | (tag & tag_mask);
    for (uint32_t stale = tag_mask; stale & tag_mask;) {
#pragma unroll
        for (int i = 0; i < Most; i++)
            if (i < count) words[i] = load_relaxed(from + i * stride);
        stale = 0;
#pragma unroll
        for (int i = 0; i < Most; i++) stale |= uint32_t(words[i]) ^ tag;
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
        : mail(all), box(all.memory + size_t(blockIdx.x) * all.team_bytes),
          epoch(reinterpret_cast<Epoch *>(box)[peer()]) {}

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
    // The peers' words for 32 outputs lie together.
    DEVICE uint64_t *partial(unsigned output, int of_peer) const {
        return reinterpret_cast<uint64_t *>(box + mail.partials_at) + (output / 32 * peers() + of_peer) * 32 +
               output % 32;
    }

    // A poll that misses L2 would wait for DRAM, so each peer fetches its share of the mailbox ahead.
    DEVICE void prefetch() const {
        const unsigned first = min(blockIdx.y * mail.share_bytes, mail.team_bytes - mail.share_bytes);
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x == TEAM_THREADS / 2)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(box + first), "r"(mail.share_bytes));
#else
        for (unsigned at = 64 * threadIdx.x; at < mail.share_bytes; at += 64 * TEAM_THREADS)
            prefetch_line(box + first + at);
#endif
    }

    // Call last, after a barrier that follows the constructor.
    DEVICE void leave() const {
        if (threadIdx.x == 0) reinterpret_cast<Epoch *>(box)[peer()] = epoch;
    }
};
