// The scan of a BinaryPC step. Tiles are dealt round-robin to a team's warps, so clustered winners spread evenly. Each
// warp streams its tiles through a ring of its own, and lists its keys that reach a threshold.
#pragma once

#include "cuda/attention/binary_scorers.cuh"
#include "cuda/attention/sample_thresholds.cuh"
#include "cuda/attention/team_select.cuh"

constexpr unsigned RING_WORDS = 8, WORD_BYTES = sizeof(uint32_t) * CODE_TILE, RING_BYTES = RING_WORDS * WORD_BYTES;

// One list's keys, as a block sees them. The team's warps have seats, to which the tiles are dealt in turns.
struct ScanRange {
    const uint4 *codes;      // of the sequence
    const uint32_t *protect; // of the sequence; may be NULL
    unsigned first, end;
    int free_first, free_end;       // keys outside these are sink or recent
    unsigned full_turns, last_seat; // the seats up to the last tile's have one more turn

    DEVICE void deal_tiles(unsigned peers) {
        const unsigned last_tile = (end - 1) / CODE_TILE - first / CODE_TILE;
        full_turns = last_tile / (TEAM_WARPS * peers);
        last_seat = last_tile % (TEAM_WARPS * peers);
    }
};

// The same as one warp sees them. Its tiles are numbered by turn.
struct ScanInput : ScanRange {
    unsigned words;
    unsigned first_tile, tile_stride, turns;

    DEVICE ScanInput(const ScanRange &range, unsigned code_words, const Peers &team)
        : ScanRange(range), words(code_words), tile_stride(TEAM_WARPS * team.peers) {
        const unsigned seat = uniform(warp_id()) * team.peers + team.peer;
        first_tile = first / CODE_TILE + seat;
        turns = full_turns + (seat <= last_seat);
    }

    DEVICE unsigned tile_at(unsigned turn) const {
        return first_tile + turn * tile_stride;
    }

    // By its place among the warp's keys.
    DEVICE int key_at(unsigned place) const {
        return int(tile_at(place / CODE_TILE) * CODE_TILE + place % CODE_TILE);
    }
};

// The words of the warp's tiles, in order. A lane reads back only what it copied itself, so nothing synchronises. With
// a fixed number of words a whole tile is copied and awaited at once.
template <int FixedWords> class CodeStream {
    static constexpr unsigned UNIT = FixedWords ? FixedWords : 1;
    const uint4 *next;
    uint32_t ring, offset = 0;
    unsigned words, stride, next_word = 0;
    int turns_left;

    DEVICE void request(uint32_t to) {
#pragma unroll
        for (unsigned i = 0; i < UNIT; i++)
            if (turns_left > 0) copy_async_16(to + i * WORD_BYTES, next + 32 * (next_word + i));
        commit_copies();
        if (!FixedWords && ++next_word < words) return;
        next_word = 0;
        turns_left--;
        next += stride;
    }

  public:
    DEVICE CodeStream(const ScanInput &input, char *warp_ring, unsigned first, unsigned end)
        : next(input.codes + input.tile_at(first) * input.words * 32 + lane_id()),
          ring(shared_address(warp_ring) + 16 * lane_id()), words(input.words),
          stride(input.tile_stride * 32 * input.words), turns_left(int(end - first)) {}

    // Requests the ring's words [First, End). All of them must be requested, in order, before any is taken.
    template <unsigned First = 0, unsigned End = RING_WORDS> DEVICE void fill_ring() {
#pragma unroll
        for (unsigned i = First; i < End; i += UNIT) request(ring + i * WORD_BYTES);
    }

    // Waits for the thread's copies that came before the ring's, of which `Words` have been requested.
    template <unsigned Words> DEVICE void await_all_before() const {
        await_copies<Words / UNIT>();
    }

    DEVICE uint4 take(unsigned word) {
        if (word % UNIT == 0) await_copies<RING_WORDS / UNIT - 1>();
        const uint4 codes = load_shared_16(ring + offset + word % UNIT * WORD_BYTES);
        if (word % UNIT == UNIT - 1) {
            request(ring + offset);
            offset = (offset + UNIT * WORD_BYTES) % RING_BYTES;
        }
        return codes;
    }
};

// The protect bits of the warp's tiles. One load by the warp serves eight turns, and is made eight turns ahead.
class ProtectStream {
    static constexpr unsigned LOAD_TURNS = 32 * 32 / CODE_TILE;
    uint32_t now = 0, ahead;

    static DEVICE uint32_t load(const ScanInput &input, unsigned turn) {
        const unsigned word = input.tile_at(turn + lane_id() / 4) * (CODE_TILE / 32) + lane_id() % 4;
        return input.protect && word < CEIL_DIV(input.end, 32) ? __ldg(input.protect + word) : 0;
    }

  public:
    DEVICE ProtectStream(const ScanInput &input, unsigned first) : ahead(load(input, first)) {}

    // The lane's four keys are the lowest bits. `taken` counts the turns since the first.
    DEVICE uint32_t take(const ScanInput &input, unsigned turn, unsigned taken) {
        if (taken % LOAD_TURNS == 0) {
            now = ahead;
            ahead = load(input, turn + LOAD_TURNS);
        }
        return __shfl_sync(ALL_LANES, now, int(4 * taken) + lane_id() / 8) >> lane_id() % 8 * 4;
    }
};

// The lane's four neighbouring keys of the sample. The constructor starts to copy their first words to shared memory,
// which the lane must await. Plain loads would share their scoreboard with the basis, and so hold up the projection.
class SampleCodes {
    const uint4 *codes;
    uint32_t copy;

  public:
    // A quad is four keys with equal key / 4. The warp's `memory` has room for two words of a tile.
    DEVICE SampleCodes(const uint4 *all, unsigned words, unsigned quad, void *memory)
        : codes(all + quad / 32 * words * 32 + quad % 32), copy(shared_address(memory) + 16 * lane_id()) {
        copy_async_16(copy, codes);
        if (words > 1) copy_async_16(copy + WORD_BYTES, codes + 32);
        commit_copies();
    }

    DEVICE void prefetch_later_words(unsigned words) const {
        for (unsigned word = 2; word < words; word++) prefetch_line(codes + 32 * word);
    }

    DEVICE uint4 operator()(int word) const {
        return word < 2 ? load_shared_16(copy + word * WORD_BYTES) : __ldg(codes + 32 * word);
    }
};

// An entry is a score above the key's place among the warp's keys.
struct EntryFormat {
    int bound;                    // on the magnitude of a score; a forced key scores one more
    int place_bits, place_values; // both, since a multiplication spares the busy integer pipe a shift
    unsigned capacity;            // entries in a warp's list, besides a spare tile's
};

template <class Scorer> struct Scan {
    ScanInput input;
    unsigned first, end;
    CodeStream<Scorer::FIXED_WORDS> codes;
    ProtectStream protect;

    // Of the turns [first_turn, end_turn). The caller fills the ring.
    DEVICE Scan(const ScanInput &given, char *ring, unsigned first_turn, unsigned end_turn)
        : input(given), first(first_turn), end(end_turn), codes(given, ring, first_turn, end_turn),
          protect(given, first_turn) {}

    DEVICE Scan(const ScanInput &given, char *ring) : Scan(given, ring, 0, given.turns) {}

    DEVICE void force_edges(int (&scores)[4], int first_key, int bound) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int key = first_key + 4 * lane_id() + i;
            if (key < input.free_first || key >= input.free_end) scores[i] = bound + 1;
            if (key - input.first >= input.end - input.first) scores[i] = -bound - 1;
        }
    }

    // Returns the number of entries, which stops at the list's capacity.
    DEVICE unsigned run(const Scorer &scorer, const EntryFormat &format, int threshold, int *list) {
        const uint32_t lower_lanes = (1U << lane_id()) - 1;

        unsigned count = 0;
#pragma unroll 1
        for (unsigned turn = first; turn < end; turn++) {
            const uint32_t forced = protect.take(input, turn, turn - first);
            int scores[4];
            scorer.score(scores, [&](int word) { return codes.take(word); });
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (forced >> i & 1) scores[i] = format.bound + 1;
            const int first_key = int(input.tile_at(turn) * CODE_TILE);
            if (first_key < input.free_first || first_key + CODE_TILE > input.free_end)
                force_edges(scores, first_key, format.bound);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const uint32_t passed = __ballot_sync(ALL_LANES, scores[i] >= threshold);
                const int entry = scores[i] * format.place_values + int(turn * CODE_TILE) + 4 * lane_id() + i;
                store_shared_if(scores[i] >= threshold, list + count + __popc(passed & lower_lanes), entry);
                count += __popc(passed);
            }
            count = min(count, format.capacity);
        }
        __syncwarp();
        return count;
    }
};

// A Source for TeamSelect. Normally one scan leaves all the candidates in the warp's list. A warp
// whose list overflowed, or any warp once the threshold has failed, scans again for each visit, a listful at a time:
// rescan(first_turn, end_turn, threshold) fills the list and returns its length.
template <class Rescan> struct Candidates {
    ScanInput input;
    const EntryFormat &format;
    const int *list;
    unsigned count;
    int threshold;
    Rescan rescan;
    bool complete = count < format.capacity;

    // Scores are raised by the bound here, so that none is negative.
    DEVICE uint32_t score_at(unsigned entry) const {
        return (list[entry] >> format.place_bits) + format.bound;
    }

    DEVICE int key_at(unsigned entry) const {
        return input.key_at(list[entry] & ((1U << format.place_bits) - 1));
    }

    template <class Visit> DEVICE void visit_list(Visit visit) const {
#pragma unroll 1
        for (unsigned entry = lane_id(); entry < count; entry += 32) visit(score_at(entry), key_at(entry));
    }

    template <class Visit> DEVICE void for_each(Visit visit) {
        unsigned turn = 0;
        do {
            const unsigned end = complete ? input.turns : min(turn + format.capacity / CODE_TILE, input.turns);
            if (__builtin_expect(!complete, 0)) count = rescan(turn, end, threshold);
            visit_list(visit);
            turn = end;
        } while (turn < input.turns);
    }

    DEVICE void widen() {
        threshold = -format.bound;
        complete = false;
    }
    DEVICE uint64_t ceiling() const {
        return uint64_t(2 * format.bound + 2) << INDEX_BITS;
    }
};
