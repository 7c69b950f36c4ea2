// Scores sixteen 16-bit rows at a time on tensor cores, for kernels that read each row once. The products are exact and
// their sums are fp32. A dot product does not depend on the order of its dimensions, so the lanes load rows straight
// into the operands, and nothing passes through shared memory.
#pragma once

#include "cuda/attention/request.cuh"
#include "cuda/elements.cuh"

constexpr int SCORED_ROWS = 16, SCORED_HEADS = 8, MOST_SCORED_DIM = 128;

inline bool scores_on_tensor_cores(const KvCache &cache) {
    return cache.type != DTYPE_F32 && cache.dim % 8 == 0 && cache.dim <= MOST_SCORED_DIM;
}

// Four neighbouring lanes share a row. Each holds every fourth piece of eight elements, and zeros past the row's end.
struct QuarterRow {
    static constexpr int PIECES = MOST_SCORED_DIM / 32;
    uint4 pieces[PIECES];

    template <bool Streamed> static DEVICE QuarterRow load(const void *items, size_t start, int dim) {
        const uint4 *own =
            reinterpret_cast<const uint4 *>(static_cast<const uint16_t *>(items) + start) + lane_id() % 4;
        QuarterRow row = {};
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            if (32 * i + lane_id() % 4 * 8 < dim)
                row.pieces[i] = Streamed ? stream_16(own + 4 * i) : __ldg(own + 4 * i);
        return row;
    }

    // With zeros in place of the elements of the other sign.
    DEVICE QuarterRow of_sign(bool negative) const {
        const auto keep = [&](uint32_t pair) {
            const uint32_t negatives = (pair >> 15 & 0x10001) * 0xFFFF;
            return pair & (negative ? negatives : ~negatives);
        };
        QuarterRow part;
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            part.pieces[i] = {keep(pieces[i].x), keep(pieces[i].y), keep(pieces[i].z), keep(pieces[i].w)};
        return part;
    }
};

// Lane l has a part of rows l / 4 and l / 4 + 8.
template <DType Type> class KeyTile {
    QuarterRow low, high;

  public:
    // start_of(row) says where a row of the tile starts in `items`, in elements.
    template <class Start>
    DEVICE KeyTile(const void *items, int dim, Start start_of)
        : low(QuarterRow::load<true>(items, start_of(lane_id() / 4), dim)),
          high(QuarterRow::load<true>(items, start_of(lane_id() / 4 + 8), dim)) {}

    // Lane l gives a part of the query of head l / 4. Its sums are those of its two rows with head 2 (l % 4) and the
    // next.
    DEVICE void add_dots(float (&sums)[4], const QuarterRow &query) const {
        constexpr auto MMA = Type == DTYPE_F16 ? mma_f16 : mma_bf16;
#pragma unroll
        for (int i = 0; i < QuarterRow::PIECES; i++) {
            const uint4 a = low.pieces[i], b = high.pieces[i], q = query.pieces[i];
            MMA(sums, {a.x, b.x, a.y, b.y}, {q.x, q.y});
            MMA(sums, {a.z, b.z, a.w, b.w}, {q.z, q.w});
        }
    }
};

// The query heads of block `blockIdx.x`, and the scores [lists, pitch] that it writes.
struct ScoringHeads {
    const KvCache &cache;
    const Decode &decode;
    int request;
    int first, count; // within the request
    float *scores;
    int pitch;

    // Writes what the rule makes of a tile's scores, to the places from `place` on and before `end`.
    // add_dots(sums, query) is as KeyTile's.
    template <class AddDots> DEVICE void score_tile(int place, int end, AddDots add_dots) const {
        const GroupRule rule = decode.rule;
        const float neutral = rule == GROUP_SUM ? 0 : NAN; // fmaxf passes over a NaN
        const auto combine = [&](float a, float b) { return rule == GROUP_SUM ? a + b : fmaxf(a, b); };
        const auto write = [&](size_t list, int half, float score) {
            if (const int own = place + lane_id() / 4 + 8 * half; own < end) scores[list * pitch + own] = score;
        };
        float combined[2] = {neutral, neutral};
#pragma unroll 1
        for (int done = 0; done < count; done += SCORED_HEADS) {
            const size_t query = query_place(cache, decode, request, first + min(done + lane_id() / 4, count - 1));
            float sums[4] = {};
            add_dots(sums, QuarterRow::load<false>(decode.q, query, cache.dim));
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int head = done + lane_id() % 4 * 2 + i % 2;
                if (head >= count) continue;
                if (rule == GROUP_HEAD) write(size_t(blockIdx.x) * count + head, i / 2, sums[i]);
                combined[i / 2] = combine(combined[i / 2], sums[i]);
            }
        }
        if (rule == GROUP_HEAD) return;
        // Even lanes finish the first row, and odd ones the second.
        const int half = lane_id() % 2;
        float own =
            combine(half ? combined[1] : combined[0], __shfl_xor_sync(ALL_LANES, half ? combined[0] : combined[1], 1));
        own = combine(own, __shfl_xor_sync(ALL_LANES, own, 2));
        if (lane_id() % 4 < 2) write(blockIdx.x, half, own);
    }
};
