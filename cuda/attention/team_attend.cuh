// Attention on tensor cores for up to eight heads, sixteen keys at a time for each warp, with an online softmax in
// base 2. Keys are the wide operand of both products: logits = K q^T, and then output^T += V^T p.
#pragma once

#include "cuda/attention/request.cuh"
#include "cuda/attention/softmax.cuh"
#include "cuda/attention/team.cuh"
#include "cuda/elements.cuh"

constexpr int TILE_ROWS = 16;

// The heads that a team attends with.
struct Heads {
    int request, kv_head;
    int first; // within the request
    int count;
};

inline bool fits_tensor_cores(const KvCache &cache, int most_dim) {
    return cache.type != DTYPE_F32 && cache.dim % 8 == 0 && cache.value_dim % 8 == 0 &&
           std::max(cache.dim, cache.value_dim) <= most_dim;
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
        float sink_logits[TILE_HEADS];
        float taint;

        // The copies must be awaited, and a barrier passed, before any add().
        DEVICE void request_inputs(const KvCache &cache, const Decode &decode, const Heads &heads, int slot) {
            const int own = TEAM_THREADS - 1 - int(threadIdx.x), head = own / (Dim / 8), chunk = own % (Dim / 8);
            if (head >= TILE_HEADS) return;
            const bool real = head < heads.count && 8 * chunk < cache.dim;
            const size_t place = real ? query_place(cache, decode, heads.request, heads.first + head) + 8 * chunk : 0;
            copy_async_16(shared_address(&queries[head][chunk]), static_cast<const uint16_t *>(decode.q) + place, real);
            if (own < heads.count && decode.sink_logits)
                copy_async_4(shared_address(&sink_logits[own]), decode.sink_logits + heads.first + own);
            if (own == 0 && decode.taints)
                copy_async_4(shared_address(&taint), decode.taints + slot * cache.kv_heads + heads.kv_head);
            commit_copies();
        }
    };

    // A term of each head's softmax that is no row of the cache.
    struct ExtraTerm {
        float values[TILE_HEADS][OUTPUT_PITCH];
        float log_weights[TILE_HEADS]; // in base 2
    };

    // The means that a peer sends.
    static DEVICE int outputs(int heads) {
        return heads * Dim;
    }

  private:
    const KvCache &cache;
    const Request &owner;
    const Heads &heads;
    Shared &shared;
    char *tiles;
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
            for (int step = 0; step < STEPS; step++) {
                output[step][head] *= factor;
                output[step][head + 2] *= factor;
            }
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
    DEVICE void store_share(const float (&own_log_sums)[2]) const {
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
        if (lane_id() % 4 * 2 >= heads.count) return;
        float *to = partial_of(warp_id()) + lane_id() % 4 * 2 * OUTPUT_PITCH + lane_id() / 4;
#pragma unroll
        for (int i = 0; i < 4 * STEPS; i++)
            to[i % 2 * OUTPUT_PITCH + i / 2 * 8] = output[i / 4][i % 4] * factors[i % 2];
    }

    DEVICE void finish(const Decode &decode, unsigned place, WeighedMean whole) const {
        if (RARELY(decode.sink_logits)) whole = merge_means(whole, {0, shared.sink_logits[place / Dim] * LOG2_E});
        const unsigned head = heads.request * cache.kv_heads * cache.group + heads.first + place / Dim;
        write_output(cache, decode, head, place % Dim, whole);
    }

  public:
    // `memory` holds TILE_BYTES for each warp that takes rows.
    DEVICE TeamAttend(const KvCache &kv, const Request &request, const Heads &own_heads, Shared &own_shared,
                      char *memory)
        : cache(kv), owner(request), heads(own_heads), shared(own_shared), tiles(memory) {}

    // Both halves of a warp name the same TILE_ROWS keys. The first half gets their rows of K and the second those of
    // V, or NULL for -1.
    DEVICE const char *locate(int key) const {
        if (key < 0) return nullptr;
        const bool values = lane_id() >= TILE_ROWS;
        const Strides strides = {values ? cache.v_strides.page : cache.k_strides.page,
                                 values ? cache.v_strides.head : cache.k_strides.head,
                                 values ? cache.v_strides.token : cache.k_strides.token};
        return static_cast<const char *>(values ? cache.v : cache.k) +
               2 * owner.row_place(cache, strides, heads.kv_head, key);
    }

    // Asks for the located rows to be brought into L2.
    DEVICE void prefetch(const char *own_row) const {
        const int bytes = 2 * (lane_id() >= TILE_ROWS ? cache.value_dim : cache.dim);
#pragma unroll
        for (int at = 0; at < 2 * Dim; at += 128)
            if (own_row && at < bytes) prefetch_line(own_row + at);
    }

    // Starts fetching the located rows. In place of NULL it reads nothing and leaves zeros, which add() must leave out.
    // Rows are `Streamed` if they are part of one long run.
    template <bool Streamed = false> DEVICE void request(const char *own_row) const {
        const uint32_t to = own_tile() + lane_id() / 16 * 2 * Dim + lane_id() % 16 * 16;
        const uint32_t located = __ballot_sync(ALL_LANES, own_row != nullptr);
        const int columns = (lane_id() >= TILE_ROWS ? cache.value_dim : cache.dim) - lane_id() % 16 * 8;
        const uint64_t address = reinterpret_cast<uint64_t>(own_row ? own_row : cache.k);
        __syncwarp();
#pragma unroll
        for (int row = 0; row < TILE_ROWS; row++) {
            const uint64_t row_address = __shfl_sync(ALL_LANES, address, row, TILE_ROWS);
            // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer can only be shuffled as a number
            const char *from = reinterpret_cast<const char *>(row_address) + lane_id() % 16 * 16;
#pragma unroll
            for (int part = 0; part < Dim / 128; part++)
                (Streamed ? stream_async_16 : copy_async_16)(to + row * PITCH + 256 * part, from + 256 * part,
                                                             (128 * part < columns ? located : 0) >> row & 1);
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
    DEVICE void merge_warps(int used_warps) {
        const bool takes_part = warp_id() < max(used_warps, 1);
        float own[] = {NO_WEIGHT, NO_WEIGHT};
        if (takes_part)
#pragma unroll
            for (int head = 0; head < 2; head++) {
                // Only an empty sum is below 1. A NaN must stay one.
                const float total = lanes_sum(sum[head], 4);
                own[head] = top[head] + __log2f(total < 1 ? 1 : total);
                rounded_sum[head] = fmaxf(lanes_sum(rounded_sum[head], 4), 1);
            }
        if (lane_id() < 4) shared.log_sums[warp_id()][lane_id()] = {own[0], own[1]};
        __syncthreads();
        if (takes_part) store_share(own);
        __syncthreads();
    }

    // Merges the peers, which take turns to finish a few outputs each. A `taint` of NaN makes all of them NaN. With a
    // `term` the block's softmax has one more.
    DEVICE void merge_peers(Peers team, int used_warps, const Decode &decode, float taint = 0,
                            const ExtraTerm *term = nullptr) const {
        const unsigned count = outputs(heads.count);
        if (decode.taints) taint += shared.taint;
        const auto of_block = [&](unsigned head, unsigned column, float mean) {
            const WeighedMean rows = {mean, shared.block_log_sums[head] + taint};
            return term ? merge_means(rows, {term->values[head][column], term->log_weights[head]}) : rows;
        };
        const auto for_each_mean = [&](auto visit) {
#pragma unroll 1
            for (unsigned place = threadIdx.x; place < count; place += TEAM_THREADS) {
                const float *shares = partial_of(0) + place / Dim * OUTPUT_PITCH + place % Dim;
                float mean = taint;
#pragma unroll
                for (int warp = 0; warp < TEAM_WARPS; warp++)
                    if (warp < used_warps) mean += shares[warp * (TILE_BYTES / sizeof(float))];
                visit(place, of_block(place / Dim, place % Dim, mean));
            }
        };
        if (RARELY(team.peers == 1))
            return for_each_mean([&](unsigned place, WeighedMean whole) { finish(decode, place, whole); });

        Outbox &outbox = team.outbox(team.peer);
        if (int(threadIdx.x) < heads.count)
            send(outbox.log_sums[threadIdx.x], __float_as_uint(of_block(threadIdx.x, 0, 0).log_sum), team.tag());
        for_each_mean(
            [&](unsigned place, WeighedMean own) { send(outbox.means[place], __float_as_uint(own.mean), team.tag()); });
        // A warp finishes as many outputs as leaves a lane for each two peers.
        const int peers = uniform(team.peers), period = 32 >> bit_width((peers - 1) / 2);
#pragma unroll 1
        for (unsigned first = uniform(period * (warp_id() * peers + team.peer)); first < uniform(int(count));
             first += period * TEAM_WARPS * peers) {
            const unsigned place = first + (lane_id() & (period - 1));
            const WeighedMean whole = receive_means(team, place, first / Dim, period);
            if (lane_id() < period) finish(decode, place, whole);
        }
    }
};
