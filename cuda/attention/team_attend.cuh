// Attention on tensor cores for up to eight heads, sixteen keys at a time for each warp, with an online softmax in
// base 2. Keys are the wide operand of both products: logits = K q^T, and then output^T += V^T p.
#pragma once

#include "cuda/attention/softmax.cuh"
#include "cuda/attention/team.cuh"
#include "cuda/elements.cuh"

constexpr int TILE_ROWS = 16, TILE_HEADS = 8;

inline bool fits_tensor_cores(const KvCache &cache, int most_dim) {
    return cache.type != DTYPE_F32 && cache.dim % 8 == 0 && cache.dim <= most_dim;
}

// Shorter rows are padded with zeros up to Dim. Lane l keeps the softmax of heads 2 (l % 4) and the next.
template <int Dim> class TeamAttend {
    static constexpr int STEPS = Dim / 16;
    static constexpr int PITCH = 4 * Dim + 16; // a key, its value and a pad that spreads rows over the banks
    static constexpr int OUTPUT_PITCH = Dim + 4;

  public:
    static constexpr int TILE_BYTES = TILE_ROWS * PITCH;

    struct Shared {
        uint4 queries[TILE_HEADS][Dim / 8 + 1];
        float2 log_sums[TEAM_WARPS][TILE_HEADS / 2];
        float block_log_sums[TILE_HEADS];

        // `first_head` counts over all sequences. The copies must be awaited, and a barrier passed, before any add().
        DEVICE void request_queries(const KvCache &cache, const void *q, int first_head, int heads) {
            const int own = TEAM_THREADS - 1 - int(threadIdx.x), head = own / (Dim / 8), chunk = own % (Dim / 8);
            if (head >= TILE_HEADS) return;
            const bool real = head < heads && 8 * chunk < cache.dim;
            const uint16_t *from =
                static_cast<const uint16_t *>(q) + (real ? (first_head + head) * cache.dim + 8 * chunk : 0);
            copy_async_16(shared_address(&queries[head][chunk]), from, real);
            commit_copies();
        }
    };

    // What a team's mailbox needs room for.
    static int outputs(int heads) {
        return std::min(heads, TILE_HEADS) * Dim;
    }

  private:
    const KvCache &cache;
    Shared &shared;
    char *tiles;
    const char *source; // this lane's part of the sequence's first key or value
    float output[STEPS][4] = {};
    float top[2] = {NO_WEIGHT, NO_WEIGHT};
    float sum[2] = {}, rounded_sum[2] = {}; // the second is of the weights as the values were multiplied by them

    DEVICE uint32_t own_tile() const {
        return shared_address(tiles + warp_id() * TILE_BYTES);
    }
    DEVICE float *partial_of(int warp) const {
        return reinterpret_cast<float *>(tiles + warp * TILE_BYTES);
    }

    template <DType Type> static DEVICE void mma(float (&sums)[4], uint4 a, uint2 b) {
        Type == DTYPE_F16 ? mma_f16(sums, a, b) : mma_bf16(sums, a, b);
    }

    template <DType Type> DEVICE void find_dots(float (&dots)[4]) const {
        float odd_steps[4] = {};
        const uint32_t keys = own_tile() + lane_id() % 16 * PITCH + lane_id() / 16 * 16;
        const uint32_t queries = shared_address(&shared.queries[lane_id() % 8][lane_id() / 8]);
#pragma unroll
        for (int step = 0; step < STEPS; step += 2) {
            const uint4 query = load_matrices(queries + 32 * step);
            mma<Type>(dots, load_matrices(keys + 32 * step), {query.x, query.y});
            mma<Type>(odd_steps, load_matrices(keys + 32 * step + 32), {query.z, query.w});
        }
#pragma unroll
        for (int i = 0; i < 4; i++) dots[i] += odd_steps[i];
    }

    // Turns the dot products into weights, and rescales what came before.
    DEVICE void update_softmax(float (&weights)[4], float bias) {
        const float biases[] = {__shfl_sync(ALL_LANES, bias, lane_id() / 4),
                                __shfl_sync(ALL_LANES, bias, lane_id() / 4 + 8)};
#pragma unroll
        for (int i = 0; i < 4; i++) weights[i] = (logit_of(cache, weights[i]) + biases[i / 2]) * LOG2_E;
#pragma unroll
        for (int head = 0; head < 2; head++) {
            const float new_top = fmaxf(top[head], lanes_max(fmaxf(weights[head], weights[head + 2]), 4));
            const float factor = power_of_two(top[head] - new_top);
            top[head] = new_top;
            weights[head] = power_of_two(weights[head] - new_top);
            weights[head + 2] = power_of_two(weights[head + 2] - new_top);
            sum[head] = fmaf(sum[head], factor, weights[head] + weights[head + 2]);
            rounded_sum[head] *= factor;
#pragma unroll
            for (int step = 0; step < STEPS; step++) output[step][head] *= factor, output[step][head + 2] *= factor;
        }
    }

    template <DType Type> DEVICE void add_values(const float (&weights)[4]) {
        const uint2 pairs = {narrow_pair(Type, weights[0], weights[1]), narrow_pair(Type, weights[2], weights[3])};
        rounded_sum[0] += widen_pair(Type, pairs.x).x + widen_pair(Type, pairs.y).x;
        rounded_sum[1] += widen_pair(Type, pairs.x).y + widen_pair(Type, pairs.y).y;
        const uint2 by_head = {transpose_matrix(pairs.x), transpose_matrix(pairs.y)};
        const uint32_t values =
            own_tile() + (lane_id() % 8 + lane_id() / 16 * 8) * PITCH + 2 * Dim + lane_id() / 8 % 2 * 16;
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            mma<Type>(output[step], load_matrices_transposed(values + 32 * step), by_head);
    }

    // Leaves the warp's share of the block's mean in its tile.
    DEVICE void store_share(const float (&own_log_sums)[2], int heads) const {
        const float2 low = shared.log_sums[lane_id() / 4][lane_id() % 4],
                     high = shared.log_sums[lane_id() / 4 + 8][lane_id() % 4];
        float factors[2];
#pragma unroll
        for (int head = 0; head < 2; head++) {
            const float a = head ? low.y : low.x, b = head ? high.y : high.x, largest = lanes_max(fmaxf(a, b), 4);
            const float total = lanes_sum(power_of_two(a - largest) + power_of_two(b - largest), 4);
            factors[head] = __fdividef(power_of_two(own_log_sums[head] - largest), total * rounded_sum[head]);
            if (threadIdx.x < 4) shared.block_log_sums[2 * threadIdx.x + head] = largest + __log2f(total);
        }
        if (lane_id() % 4 * 2 >= heads) return;
        float *to = partial_of(warp_id()) + lane_id() % 4 * 2 * OUTPUT_PITCH + lane_id() / 4;
#pragma unroll
        for (int i = 0; i < 4 * STEPS; i++)
            to[i % 2 * OUTPUT_PITCH + i / 2 * 8] = output[i / 4][i % 4] * factors[i % 2];
    }

  public:
    // `memory` holds TILE_BYTES for each warp that takes rows.
    DEVICE TeamAttend(const KvCache &kv, Shared &own_shared, unsigned sequence, char *memory)
        : cache(kv), shared(own_shared), tiles(memory) {
        const size_t sequence_start = size_t(sequence) * unsigned(cache.capacity) * (2U * cache.dim);
        source = static_cast<const char *>(lane_id() < 16 ? cache.k : cache.v) + sequence_start + lane_id() % 16 * 16;
    }

    // Starts fetching the keys that the first TILE_ROWS lanes name. For -1 it fetches key 0, which add() must leave
    // out. Keys are `Streamed` if they are part of one long run.
    template <bool Streamed = false> DEVICE void request(int key) const {
        const uint32_t to = own_tile() + lane_id() / 16 * 2 * Dim + lane_id() % 16 * 16;
        __syncwarp();
#pragma unroll
        for (int row = 0; row < TILE_ROWS; row++) {
            const char *from = source + size_t(__shfl_sync(ALL_LANES, unsigned(max(key, 0)), row)) * (2U * cache.dim);
#pragma unroll
            for (int part = 0; part < Dim / 128; part++)
                (Streamed ? stream_async_16 : copy_async_16)(to + row * PITCH + 256 * part, from + 256 * part,
                                                             128 * part + lane_id() % 16 * 8 < cache.dim);
        }
        commit_copies();
    }

    // Takes in the requested keys. The lane's bias is added to its key's logit: minus infinity leaves the key out.
    DEVICE void add(float bias) {
        float weights[4] = {};
        await_copies<0>();
        __syncwarp();
        cache.type == DTYPE_F16 ? find_dots<DTYPE_F16>(weights) : find_dots<DTYPE_BF16>(weights);
        update_softmax(weights, bias);
        cache.type == DTYPE_F16 ? add_values<DTYPE_F16>(weights) : add_values<DTYPE_BF16>(weights);
    }

    // Merges the warps, of which the first `used_warps` took rows.
    DEVICE void merge_warps(int heads, int used_warps) {
        const bool takes_part = warp_id() < max(used_warps, 1);
        float own[] = {NO_WEIGHT, NO_WEIGHT};
        if (takes_part)
#pragma unroll
            for (int head = 0; head < 2; head++) {
                own[head] = top[head] + __log2f(fmaxf(lanes_sum(sum[head], 4), 1));
                rounded_sum[head] = fmaxf(lanes_sum(rounded_sum[head], 4), 1);
            }
        if (lane_id() < 4) shared.log_sums[warp_id()][lane_id()] = {own[0], own[1]};
        __syncthreads();
        if (takes_part) store_share(own, heads);
        __syncthreads();
    }

    // Merges the peers, which take turns to finish 32 outputs each. Every word of the mailbox is written.
    DEVICE void merge_peers(Team &team, int first_head, int heads, int used_warps, const Decode &decode) const {
        team.epoch.merges++;
#pragma unroll 1
        for (unsigned place = threadIdx.x; place < unsigned(team.mail.outputs); place += TEAM_THREADS) {
            const unsigned head = min(place / Dim, heads - 1U);
            const float *shares = partial_of(0) + head * OUTPUT_PITCH + place % Dim;
            float mean = 0;
#pragma unroll
            for (int warp = 0; warp < TEAM_WARPS; warp++)
                if (warp < used_warps) mean += shares[warp * (TILE_BYTES / sizeof(float))];
            send_mean(team, place, {mean, shared.block_log_sums[head]});
        }
#pragma unroll 1
        for (unsigned place = 32 * (warp_id() * Team::peers() + Team::peer()) + lane_id(); place < heads * Dim;
             place += TEAM_THREADS * Team::peers()) {
            const WeighedMean merged = receive_means(team, place);
            const unsigned head = first_head + place / Dim, column = place % Dim;
            if (column < unsigned(cache.dim)) decode.output[head * cache.dim + column] = merged.mean;
            if (decode.log_sums && column == 0)
                decode.log_sums[head] = merged.log_sum > NO_WEIGHT ? merged.log_sum * LN_2 : -INFINITY;
        }
    }
};
