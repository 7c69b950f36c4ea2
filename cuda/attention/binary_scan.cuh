// The scan of a BinaryPC step. Tiles are dealt round-robin to a team's warps, so clustered winners spread evenly. Each
// warp streams its tiles through a ring of its own, and lists its keys that reach a threshold.
#pragma once

#include "cuda/attention/binary_scorers.cuh"
#include "cuda/attention/sample_thresholds.cuh"
#include "cuda/attention/team_select.cuh"

constexpr unsigned RING_WORDS = 8, WORD_BYTES = sizeof(uint32_t) * CODE_TILE, RING_BYTES = RING_WORDS * WORD_BYTES;

// One list's keys, as one warp sees them. Its tiles are numbered by turn.
struct ScanInput {
    const uint4 *codes;      // of the sequence
    const uint32_t *protect; // of the sequence; may be NULL
    unsigned words;
    unsigned first, end;
    int free_first, free_end; // keys outside these are sink or recent
    unsigned first_tile, tile_stride, turns;
    bool awaits_newest; // the key at `end` belongs to the last tile of this warp; see newest_key.cuh

    DEVICE unsigned tile_at(unsigned turn) const {
        return first_tile + turn * tile_stride;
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
        if (taken % LOAD_TURNS == 0) now = ahead, ahead = load(input, turn + LOAD_TURNS);
        return __shfl_sync(ALL_LANES, now, int(4 * taken) + lane_id() / 8) >> lane_id() % 8 * 4;
    }
};

// The lane's four neighbouring keys of the sample. The constructor starts the loads of their first words.
class SampleCodes {
    const uint4 *codes;
    uint4 first_words[2];

  public:
    // Of a sequence's keys [first_key, end), but for the last four unless there are no others.
    DEVICE SampleCodes(const uint4 *all, unsigned words, unsigned first_key, unsigned end) {
        const unsigned first = first_key / 4, quad = first + sample_site(max((end - 1) / 4 - first, 1U));
        codes = all + quad / 32 * words * 32 + quad % 32;
        first_words[0] = __ldg(codes);
        first_words[1] = words > 1 ? __ldg(codes + 32) : uint4{};
    }

    DEVICE void prefetch_later_words(unsigned words) const {
        for (unsigned word = 2; word < words; word++) prefetch_line(codes + 32 * word);
    }

    DEVICE uint4 operator()(int word) const {
        return word == 0 ? first_words[0] : word == 1 ? first_words[1] : __ldg(codes + 32 * word);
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
    const ScanInput &input;
    const EntryFormat &format;
    const int *list;
    unsigned count;
    int threshold;
    Rescan rescan;
    bool complete = count < format.capacity;

    template <class Visit> DEVICE void visit_list(Visit visit) const {
#pragma unroll 1
        for (unsigned i = lane_id(); i < count; i += 32) {
            const unsigned place = list[i] & ((1U << format.place_bits) - 1);
            visit((list[i] >> format.place_bits) + format.bound,
                  int(input.tile_at(place / CODE_TILE) * CODE_TILE + place % CODE_TILE));
        }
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
