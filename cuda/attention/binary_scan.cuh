// The scan of a BinaryPC step. Tiles are dealt round-robin to a team's warps, so clustered winners spread evenly. Each
// warp streams its tiles through a ring of its own, and each lane lists its keys that reach a threshold.
#pragma once

#include "cuda/attention/binary_scorers.cuh"
#include "cuda/attention/team_select.cuh"

// A ring slot holds one word of a tile. The tile's protect bits travel beside its first word.
constexpr int RING_SLOTS = 8;
struct Ring {
    uint4 words[RING_SLOTS][32];
    uint32_t protect[RING_SLOTS][CODE_TILE / 32];
};

// An entry of a lane's list is a score above the key's number among that lane's keys.
constexpr int TURN_BITS = 13, MOST_WARP_TILES = (1 << TURN_BITS) / 4;

// One list's keys, as one warp sees them.
struct ScanInput {
    const uint4 *codes;      // of the stream
    const uint32_t *protect; // of the stream; may be NULL
    int words;
    int first, end;
    int free_first, free_end; // keys outside these are sink or recent
    int first_tile, tiles;    // the warp's

    static DEVICE int tile_stride() {
        return TEAM_WARPS * Team::peers();
    }
    DEVICE int first_key(int turn) const {
        return (first_tile + turn * tile_stride()) * CODE_TILE;
    }
};

// The words of the warp's tiles [first, end), in order.
template <int FixedWords> class CodeStream {
    const ScanInput &input;
    Ring &ring;
    const uint4 *next;
    int next_protect;
    int tiles_left, next_word = 0, slot = 0;

    DEVICE void request(int to_slot, int word) {
        const int words = FixedWords ? FixedWords : input.words;
        if (tiles_left > 0) {
            copy_async_16(shared_address(&ring.words[to_slot][lane_id()]), next + 32 * word);
            if (word == 0 && input.protect && lane_id() < CODE_TILE / 32)
                copy_async_4(shared_address(&ring.protect[to_slot][lane_id()]), input.protect + next_protect,
                             32 * next_protect < input.end);
        }
        commit_copies();
        next_word = word + 1 == words ? 0 : word + 1;
        if (next_word > 0) return;
        tiles_left--;
        next += ScanInput::tile_stride() * words * 32;
        next_protect += ScanInput::tile_stride() * (CODE_TILE / 32);
    }

  public:
    uint32_t protect = 0; // of the current tile, with the lane's four keys lowest

    DEVICE CodeStream(const ScanInput &given, Ring &memory, int first, int end)
        : input(given), ring(memory),
          next(given.codes + size_t(given.first_key(first) / CODE_TILE) * given.words * 32 + lane_id()),
          next_protect(given.first_key(first) / 32 + lane_id()), tiles_left(end - first) {
#pragma unroll
        for (int i = 0; i < RING_SLOTS; i++) request(i, next_word);
    }

    DEVICE uint4 take(int word) {
        await_copies<RING_SLOTS - 1>();
        const uint4 codes = ring.words[slot][lane_id()];
        if (word == 0 && input.protect) {
            __syncwarp();
            protect = ring.protect[slot][lane_id() / 8] >> lane_id() % 8 * 4;
            __syncwarp();
        }
        static_assert(FixedWords == 0 || RING_SLOTS % MAX(FixedWords, 1) == 0,
                      "a slot must hold the same word each time");
        request(slot, FixedWords ? word : next_word);
        slot = (slot + 1) % RING_SLOTS;
        return codes;
    }
};

// A Source for TeamSelect. Normally one scan leaves all the candidates in the lanes' lists. A warp whose lists
// overflowed, or any warp once the threshold has failed, scans again for each visit, a listful at a time.
template <class Scorer> class Candidates {
    using Stream = CodeStream<Scorer::FIXED_WORDS>;
    const ScanInput &input;
    const Scorer &scorer;
    Ring &ring;
    int *list; // the lane's entries lie 32 apart
    int room;  // for this many, and four more
    int bound; // on the magnitude of a score
    int threshold;
    int count = 0;
    bool complete = false;

    DEVICE void force_edges(int (&scores)[4], int first_key) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int key = first_key + 4 * lane_id() + i;
            if (key < input.free_first || key >= input.free_end) scores[i] = bound + 1;
            if (key < input.first || key >= input.end) scores[i] = -bound - 1;
        }
    }

    DEVICE void fill(Stream &stream, int first, int end) {
        int *next = list, *const limit = list + 32 * room;
#pragma unroll 1
        for (int turn = first; turn < end; turn++) {
            int scores[4];
            scorer.score(scores, [&](int word) { return stream.take(word); });
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (stream.protect >> i & 1) scores[i] = bound + 1;
            const int first_key = input.first_key(turn);
            if (first_key < input.free_first || first_key + CODE_TILE > input.free_end) force_edges(scores, first_key);
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (scores[i] >= threshold) {
                    *next = scores[i] * (1 << TURN_BITS) + 4 * turn + i;
                    next += 32;
                }
            if (next > limit) next = limit;
        }
        count = int(next - list) / 32;
    }

    template <class Visit> DEVICE void visit_list(Visit visit) const {
#pragma unroll 1
        for (int i = 0; i < count; i++) {
            const int entry = list[32 * i], number = entry & ((1 << TURN_BITS) - 1);
            visit(rank_of((entry >> TURN_BITS) + bound, input.first_key(number / 4) + 4 * lane_id() + number % 4));
        }
    }

  public:
    DEVICE Candidates(const ScanInput &given, const Scorer &by, Ring &own_ring, int *warp_lists, int lane_room,
                      int score_bound, int lowest)
        : input(given), scorer(by), ring(own_ring), list(warp_lists + lane_id()), room(lane_room), bound(score_bound),
          threshold(lowest) {}

    DEVICE void scan(Stream &stream) {
        fill(stream, 0, input.tiles);
        complete = __all_sync(ALL_LANES, count < room);
    }

    template <class Visit> DEVICE void for_each(Visit visit) {
        for (int first = 0; first < input.tiles; first += room / 4) {
            if (!complete) {
                const int end = min(first + room / 4, input.tiles);
                __syncwarp();
                Stream stream(input, ring, first, end);
                fill(stream, first, end);
            }
            visit_list(visit);
            if (complete) break;
        }
    }

    // The keys now listed that score at least `lowest`.
    template <class Visit> DEVICE void for_each_above(int lowest, Visit visit) const {
        visit_list([&](uint64_t rank) {
            if (int(rank >> INDEX_BITS) >= lowest + bound) visit(key_of(rank));
        });
    }

    DEVICE bool scanned_again() const {
        return !complete;
    }
    DEVICE void widen() {
        threshold = -bound;
        complete = false;
    }
    DEVICE uint64_t ceiling() const {
        return uint64_t(2 * bound + 2) << INDEX_BITS;
    }
};
