// The queries' side of the fused step of binarypc-tail: their weights, each head's estimated total, and from that its
// offset. These are steps 1, 3 and 4 of engine/kernels/tail.h. Logits are in base 2 here.
//
// Unless a comment says otherwise, lane l holds the numbers of heads 2 (l % 4) and the next, as a float2 or an int2.
#pragma once

#include "cuda/attention/binary_scan.cuh"
#include "cuda/attention/tail_keys.cuh"

// A key's estimated logit is unit * (weights . code) + its head's constant, and then bent by the softcap.
struct Estimator {
    float unit;
    alignas(8) float constants[TILE_HEADS];
    alignas(8) float totals[TILE_HEADS]; // the logs of the heads' estimated totals

    // Turns one head's products into logits.
    template <int Count> DEVICE void apply(const KvCache &cache, int head, float (&values)[Count]) const {
#pragma unroll
        for (float &value : values) value = fmaf(unit, value, constants[head]);
        if (__builtin_expect(cache.softcap > 0, 0))
#pragma unroll
            for (float &value : values) value = softcapped(value, LOG2_E * cache.softcap);
    }
};

// The first half of a block's warps has the basis to multiply, and the second half the error factor. Its last two warps
// then take the exact logits: of the last keys, and of the first key and the learned sink.
class TailQuery {
  public:
    static constexpr int KEEPER_WARPS = KEEPERS / 32, EXACT_WARPS = 2;

    // Needed only until the scan starts.
    struct Shared {
        float2 squares[KEEPER_WARPS][TILE_HEADS / 2]; // each warp's part of |error_factor q|^2
        // The terms of the heads' totals: one for each warp's part of the sample, and then the exact logits.
        float2 terms[TEAM_WARPS + EXACT_WARPS * TILE_ROWS][TILE_HEADS / 2];
    };

  private:
    const KvCache &cache;
    const TailIndex &index;
    const Heads &heads;
    int sequence;
    Shared &shared;
    Estimator &estimator;
    Projector projector;     // which has the center for its last row
    float2 projections = {}; // on the row of bit thread / 4
    bool has_exact[2] = {};

    static DEVICE int own_bit() {
        return int(threadIdx.x / 4);
    }

    DEVICE void request_error_factor() {
        const int row = TILE_ROWS * (warp_id() - KEEPER_WARPS) + lane_id() / 4, dim = cache.dim;
        const uint16_t *low = index.error_factor + (size_t(sequence) * dim + row) * dim;
        projector.request_tile(row < dim ? low : nullptr, row + 8 < dim ? low + 8 * dim : nullptr);
    }

    DEVICE void add_error_squares() const {
        float dots[4] = {};
        projector.multiply_tile(dots, DTYPE_BF16, cache.type);
        const float2 squares = {lanes_sum(fmaf(dots[0], dots[0], dots[2] * dots[2]), 4),
                                lanes_sum(fmaf(dots[1], dots[1], dots[3] * dots[3]), 4)};
        if (lane_id() < 4) shared.squares[warp_id() - KEEPER_WARPS][lane_id()] = squares;
    }

    static DEVICE int first_exact_term() {
        return (TEAM_WARPS - 1 - warp_id()) * TILE_ROWS;
    }

  public:
    // Starts the first loads. `first_query` is the list's. If the codes are `short`, with at most 64 bits, no warp of
    // the second half has any.
    DEVICE TailQuery(const KvCache &kv, const TailIndex &given, const Heads &own_heads, int own_sequence,
                     const uint16_t *first_query, bool is_short, Shared &memory, Estimator &result)
        : cache(kv), index(given), heads(own_heads), sequence(own_sequence), shared(memory), estimator(result),
          projector(given.binary, sequence, first_query, heads.count, given.binary.center + size_t(sequence) * kv.dim) {
        if (is_short && is_keeper())
            request_error_factor();
        else
            projector.request_basis();
    }

    static DEVICE bool is_exact_warp() {
        return warp_id() >= TEAM_WARPS - EXACT_WARPS;
    }

    // By the exact warps. Returns the row of term lane % 16 or NULL, and asks for it to be brought into L2.
    DEVICE const uint16_t *locate_exact_row(const Request &request, const FreeRange &free) const {
        const int key = free.exact_key(request, first_exact_term() + lane_id() % TILE_ROWS);
        if (key < 0) return nullptr;
        const uint16_t *row =
            static_cast<const uint16_t *>(cache.k) + request.row_place(cache, cache.k_strides, heads.kv_head, key);
        prefetch_line(row + lane_id() / TILE_ROWS * (cache.dim - 1));
        return row;
    }

    // Ends with a barrier.
    DEVICE void project(bool is_short, Weights &weights) {
        if (!is_short || !is_keeper()) projections = projector.project_first_row(cache.type);
        if (is_keeper()) {
            if (!is_short) request_error_factor();
            add_error_squares();
        }
        projections = {projections.x * cache.scale, projections.y * cache.scale};
        const float own =
            own_bit() < index.binary.bits - ERROR_BITS ? largest_magnitude({projections.x, projections.y}) : 0;
        weights.largest[warp_id()] = __reduce_max_sync(ALL_LANES, __float_as_uint(own));
        __syncthreads();
    }

    // A barrier must follow.
    DEVICE void quantise_into(Weights &weights) const {
        const int bits = index.binary.bits, head = lane_id() % 4 * 2;
        if (8 * warp_id() >= ROUND_UP(unsigned(bits), 32)) return;
        const float2 squares = shared.squares[lane_id() / 4][lane_id() % 4];
        const float factor = cache.scale * cache.scale / 2;
        const float2 a = {factor * lanes_sum(squares.x, 4), factor * lanes_sum(squares.y, 4)};
        const uint32_t of_errors = __float_as_uint(TAIL_HIGH_BIT_SHARE * fmaxf(a.x, a.y));
        const float largest =
            __uint_as_float(__reduce_max_sync(ALL_LANES, max(weights.largest[lane_id() % TEAM_WARPS], of_errors)));
        float2 own = projections;
        if (own_bit() == bits - 2) own = {TAIL_LOW_BIT_SHARE * a.x, TAIL_LOW_BIT_SHARE * a.y};
        if (own_bit() == bits - 1) {
            own = {TAIL_HIGH_BIT_SHARE * a.x, TAIL_HIGH_BIT_SHARE * a.y};
            estimator.constants[head] = LOG2_E * fmaf(TAIL_CONSTANT_SHARE, a.x, projections.x);
            estimator.constants[head + 1] = LOG2_E * fmaf(TAIL_CONSTANT_SHARE, a.y, projections.y);
            if (head == 0) estimator.unit = largest * (LOG2_E / 127);
        }
        const float scale = quantising_scale(largest);
        weights.set(head, own_bit(), quantise(own.x, scale));
        weights.set(head + 1, own_bit(), quantise(own.y, scale));
    }

    // By the exact warps, with what locate_exact_row() returned.
    DEVICE void request_exact_rows(const uint16_t *own_row) {
        const uint16_t *rows[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const uint64_t address = __shfl_sync(ALL_LANES, reinterpret_cast<uint64_t>(own_row), lane_id() / 4 + 8 * i);
            // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer can only be shuffled as a number
            rows[i] = reinterpret_cast<const uint16_t *>(address);
            has_exact[i] = address != 0;
        }
        projector.request_tile(rows[0], rows[1]);
    }

    // By the exact warps. The learned sinks' logits come after the first key's. A barrier must follow.
    DEVICE void store_exact_logits(const float *sink_logits) const {
        float dots[4] = {};
        projector.multiply_tile(dots, cache.type, cache.type);
#pragma unroll
        for (float &dot : dots) dot *= LOG2_E * cache.scale;
        if (__builtin_expect(cache.softcap > 0, 0))
#pragma unroll
            for (float &logit : dots) logit = softcapped(logit, LOG2_E * cache.softcap);
        const int term = first_exact_term() + lane_id() / 4, pair = lane_id() % 4;
#pragma unroll
        for (int i = 0; i < 2; i++)
            shared.terms[TEAM_WARPS + term + 8 * i][pair] =
                has_exact[i] ? float2{dots[2 * i], dots[2 * i + 1]} : float2{NO_WEIGHT, NO_WEIGHT};
        if (sink_logits && term == TAIL_EXACT_KEYS + 1)
            shared.terms[TEAM_WARPS + term][pair] = {LOG2_E * sink_logits[2 * pair],
                                                     LOG2_E * sink_logits[2 * pair + 1]};
    }

    // Adds up the warp's part of the sample. The low four bits of `own_free` say which of the lane's keys are free.
    // A barrier must follow.
    template <class Scorer>
    DEVICE void sum_sample(const Scorer &scorer, const typename Scorer::Products &products, unsigned own_free,
                           float log_weight) const {
        const unsigned others = __shfl_xor_sync(ALL_LANES, own_free, 1);
        const unsigned is_free = lane_id() % 2 ? others | own_free << 4 : own_free | others << 4;
#pragma unroll
        for (int pass = 0; pass < Scorer::PASSES; pass++) {
            if (pass > 0 && !scorer.has_two_passes()) break;
            float log_sums[2];
#pragma unroll
            for (int second = 0; second < 2; second++) {
                float logits[8];
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    const int product = products[pass][i % 4][i / 4 * 2 + second];
                    logits[i] = float(product);
                }
                estimator.apply(cache, Scorer::head_of(pass, second), logits);
#pragma unroll
                for (int i = 0; i < 8; i++)
                    if (!(is_free >> i & 1)) logits[i] = NO_WEIGHT;
                log_sums[second] = lanes_log_sum(logits, 2) + log_weight;
            }
            if (lane_id() < 2) shared.terms[warp_id()][2 * pass + lane_id()] = {log_sums[0], log_sums[1]};
        }
    }

    // Also stores the totals. Heads that the list lacks get an offset with which they never have the best score.
    DEVICE int2 offsets() const {
        constexpr int ROUNDS = CEIL_DIV(TEAM_WARPS + TAIL_EXACT_KEYS + 2, 8);
        const int pair = lane_id() % 4, bits = index.binary.bits;
        float terms[2][ROUNDS];
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const float2 both = shared.terms[8 * round + lane_id() / 4][pair];
            terms[0][round] = both.x;
            terms[1][round] = both.y;
        }
        const float totals[] = {lanes_log_sum(terms[0], 4), lanes_log_sum(terms[1], 4)};
        if (threadIdx.x < 4) reinterpret_cast<float2 *>(estimator.totals)[pair] = {totals[0], totals[1]};
        const auto difference = [&](int i) {
            return 2 * pair + i < heads.count ? estimator.constants[2 * pair + i] - totals[i] : -INFINITY;
        };
        const float largest = lanes_max(fmaxf(difference(0), difference(1)), 1, 4);
        const auto offset = [&](int i) {
            return 2 * pair + i < heads.count ? offset_of_head(difference(i), largest, estimator.unit, bits)
                                              : -254 * bits;
        };
        return {offset(0), offset(1)};
    }
};
