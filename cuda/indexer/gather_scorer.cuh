// Full scores of chosen keys on wgmma. A warpgroup holds the heads of one or a few rows in shared memory, and gathers
// keys past them in tiles of 64. Several blocks to an SM hide the gather's latency.
#pragma once

#include "cuda/indexer/wgmma.cuh"

// With more vectors fewer blocks fit an SM, so each keeps more tiles on their way.
template <int Vectors> struct GatherShared {
    static constexpr int BUFFERS = Vectors == 64 ? 3 : 4;
    uint8_t vectors[Vectors * HOPPER_DIM];
    uint8_t keys[BUFFERS][TILE_KEYS * HOPPER_DIM];
    float scales[BUFFERS][TILE_KEYS];
};

// What one lane fetches of a tile. Each warp has 16 places in it. Eight lanes fetch the keys at four of those, which
// makes each request a whole line, and the first 16 lanes each fetch a scale.
struct Fetch {
    const uint8_t *vectors; // the lane's 16 bytes of key 0
    const float *scales;
    uint32_t four_keys[4], scale_key;

    static DEVICE int four_place() {
        return 16 * warp_id() + lane_id() / 8 * 4;
    }
    static DEVICE int scale_place() {
        return 16 * warp_id() + lane_id() % 16;
    }
    // With nothing to fetch yet. `base` is the key that counts as key 0.
    static DEVICE Fetch from(const KeySet &keys, int base) {
        return {static_cast<const uint8_t *>(keys.vectors) + size_t(base) * HOPPER_DIM + lane_id() % 8 * 16,
                keys.scales + base};
    }
};

// Two instructions, where the compiler's own 64-bit arithmetic takes six.
template <int Bytes> DEVICE const void *item_at(const void *items, uint32_t place) {
    const void *item = nullptr;
    asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(item) : "r"(place), "n"(Bytes), "l"(items));
    return item;
}

// Each warp gathers its own 16 keys of a tile and passes them through registers, so tiles need no block barrier.
// Keys that are read once are the first to leave L2, so that the scores stay there for the selection.
template <int Heads, int Vectors, bool ReadsOnce> class GatherScorer {
    static constexpr int ROW_LANES = 4 * Heads / Vectors, BUFFERS = GatherShared<Vectors>::BUFFERS;
    GatherShared<Vectors> &shared;
    float half_weights[Vectors / 4];
    Dots<Vectors> dots;

    DEVICE void request(const Fetch &fetch, int buffer) {
        const uint32_t to = shared_address(shared.keys) + swizzled(Fetch::four_place(), lane_id() % 8);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t slot = (to ^ 16 * i) + (buffer * TILE_KEYS + i) * HOPPER_DIM;
            const void *key = item_at<HOPPER_DIM>(fetch.vectors, fetch.four_keys[i]);
            ReadsOnce ? stream_async_16(slot, key, true) : copy_async_16(slot, key);
        }
        const void *scale = item_at<sizeof(float)>(fetch.scales, fetch.scale_key);
        if (lane_id() < 16) copy_async_4(shared_address(&shared.scales[buffer][Fetch::scale_place()]), scale);
    }

  public:
    // Which of the block's rows this lane scores, and whether it is the one lane that reports for it.
    static DEVICE int own_row() {
        return lane_id() % 4 / ROW_LANES;
    }
    static DEVICE bool reports() {
        return lane_id() % ROW_LANES == 0;
    }

    // The block's rows are first_row, first_row + row_step and so on. A barrier must follow.
    DEVICE GatherScorer(GatherShared<Vectors> &memory, const RowSet &rows, int first_row, int row_step)
        : shared(memory) {
        const auto row_at = [&](int i) { return min(first_row + i * row_step, rows.count - 1); };
        Dots<Vectors>::stage(shared.vectors, [&](int i) { return vector_of(rows, row_at(i / Heads), i % Heads); });
        const size_t row = row_at(own_row());
        const auto *weights =
            reinterpret_cast<const float4 *>(rows.weights + row * Heads + lane_id() % ROW_LANES * (Vectors / 4));
#pragma unroll
        for (int i = 0; i < Vectors / 16; i++) {
            const float4 four = __ldg(weights + i);
            const float values[] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int j = 0; j < 4; j++) half_weights[4 * i + j] = 0.5F * values[j];
        }
    }

    // Scores the keys at `count` places, a tile at a time. fetch_at(first) describes the tile that starts there, and
    // may be asked about a few tiles past the last. name(place) is read before a tile's products are waited for, and
    // take(that name, score) follows for the same two places of each tile. Then comes tile_done().
    template <class FetchAt, class Name, class Take, class Done>
    DEVICE void score(int count, FetchAt fetch_at, Name name, Take take, Done tile_done) {
        const uint32_t fragment =
            shared_address(shared.keys) + swizzled(16 * warp_id() + lane_id() % 16, lane_id() / 16);
        const int own = 16 * warp_id() + lane_id() / 4;
        __syncwarp();
#pragma unroll
        for (int buffer = 0; buffer < BUFFERS - 1; buffer++) {
            if (buffer * TILE_KEYS < count) request(fetch_at(buffer * TILE_KEYS), buffer);
            commit_copies();
        }
        for (int first = 0; first < count;)
#pragma unroll
            for (int buffer = 0; buffer < BUFFERS; buffer++, first += TILE_KEYS) {
                if (first >= count) break;
                const int ahead = first + (BUFFERS - 1) * TILE_KEYS;
                await_copies<BUFFERS - 2>();
                __syncwarp();
                uint4 steps[4];
#pragma unroll
                for (int i = 0; i < 4; i++)
                    steps[i] = load_matrices((fragment ^ 32 * i) + buffer * TILE_KEYS * HOPPER_DIM);
                const Fetch fetch = fetch_at(ahead);
                const int names[] = {name(first + own), name(first + own + 8)};
                const float own_scales[] = {shared.scales[buffer][own], shared.scales[buffer][own + 8]};
                dots.start(steps, describe_rows(shared.vectors));
                if (ahead < count) request(fetch, (buffer + BUFFERS - 1) % BUFFERS);
                commit_copies();
                dots.await();
                float sums[2];
#pragma unroll
                for (int half = 0; half < 2; half++)
                    sums[half] =
                        lanes_sum(dots.template head_sum<Heads, Vectors / 4>(half_weights, 0, half), 1, ROW_LANES);
#pragma unroll
                for (int half = 0; half < 2; half++) take(names[half], fmaf(sums[half], own_scales[half], 0));
                tile_done();
            }
    }
};
