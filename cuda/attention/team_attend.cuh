// Attention on tensor cores for up to eight heads, sixteen keys at a time for each warp, with an online softmax in
// base 2. Keys are the wide operand of both products: logits = K q^T, and then output^T += V^T p.
#pragma once

#include "cuda/attention/team.cuh"
#include "cuda/elements.cuh"

constexpr int TILE_ROWS = 16, TILE_HEADS = 8;
constexpr float LOG2_E = 1.44269504F, LN_2 = 0.693147181F;
constexpr float NO_WEIGHT = -1e30F; // the log of an empty sum; finite, so that differences of it are not NaN

inline bool fits_tensor_cores(const KvCache &cache, int most_dim) {
    return cache.type != DTYPE_F32 && cache.dim % 8 == 0 && cache.dim <= most_dim;
}

DEVICE float logit_of(const KvCache &cache, float dot) {
    const float scaled = dot * cache.scale;
    return cache.softcap > 0 ? cache.softcap * tanhf(scaled / cache.softcap) : scaled;
}

struct AttendShared {
    float2 log_sums[TEAM_WARPS][TILE_HEADS / 2];
    float block_log_sums[TILE_HEADS];
};

// Shorter rows are padded with zeros up to Dim. Lane l keeps the softmax of heads 2 (l % 4) and the next.
template <int Dim> class TeamAttend {
    static constexpr int STEPS = Dim / 16;
    static constexpr int PITCH = 4 * Dim + 16; // a key, its value and a pad that spreads rows over the banks
    static constexpr int OUTPUT_PITCH = Dim + 4;

    const KvCache &cache;
    char *tiles;
    const char *source; // this lane's part of the stream's first key or value
    int first_head, heads;
    uint2 query[STEPS];
    float output[STEPS][4] = {};
    float top[2] = {NO_WEIGHT, NO_WEIGHT};
    float sum[2] = {}, rounded_sum[2] = {}; // the second is of the weights as the values were multiplied by them

    DEVICE uint32_t own_tile() const {
        return shared_address(tiles + warp_id() * TILE_BYTES);
    }

    template <DType Type> static DEVICE void mma(float (&sums)[4], uint4 a, uint2 b) {
        Type == DTYPE_F16 ? mma_f16(sums, a, b) : mma_bf16(sums, a, b);
    }

    static DEVICE uint32_t transpose(uint32_t matrix) {
        asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
        return matrix;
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
            const float factor = exp2f(top[head] - new_top);
            top[head] = new_top;
            weights[head] = exp2f(weights[head] - new_top);
            weights[head + 2] = exp2f(weights[head + 2] - new_top);
            sum[head] = fmaf(sum[head], factor, weights[head] + weights[head + 2]);
            rounded_sum[head] *= factor;
#pragma unroll
            for (int step = 0; step < STEPS; step++) output[step][head] *= factor, output[step][head + 2] *= factor;
        }
    }

    template <DType Type> DEVICE void add_typed(float bias) {
        float halves[2][4] = {};
        const uint32_t keys = own_tile() + lane_id() % 16 * PITCH + lane_id() / 16 * 16;
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            mma<Type>(halves[step % 2], load_matrices(keys + 32 * step), query[step]);
        float weights[4];
#pragma unroll
        for (int i = 0; i < 4; i++) weights[i] = halves[0][i] + halves[1][i];
        update_softmax(weights, bias);

        const uint2 pairs = {narrow_pair(Type, weights[0], weights[1]), narrow_pair(Type, weights[2], weights[3])};
        rounded_sum[0] += widen_pair(Type, pairs.x).x + widen_pair(Type, pairs.y).x;
        rounded_sum[1] += widen_pair(Type, pairs.x).y + widen_pair(Type, pairs.y).y;
        const uint2 by_head = {transpose(pairs.x), transpose(pairs.y)};
        const uint32_t values =
            own_tile() + (lane_id() % 8 + lane_id() / 16 * 8) * PITCH + 2 * Dim + lane_id() / 8 % 2 * 16;
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            mma<Type>(output[step], load_matrices_transposed(values + 32 * step), by_head);
    }

    DEVICE float *partial_of(int warp) const {
        return reinterpret_cast<float *>(tiles + warp * TILE_BYTES);
    }

    // Leaves each warp's share of the block's mean in its tile.
    DEVICE void weigh_warps(AttendShared &shared, int used_warps) {
        float own[2];
#pragma unroll
        for (int head = 0; head < 2; head++) own[head] = top[head] + log2f(fmaxf(lanes_sum(sum[head], 4), 1));
        if (lane_id() < 4) shared.log_sums[warp_id()][lane_id()] = {own[0], own[1]};
        __syncthreads();
        if (warp_id() >= max(used_warps, 1)) return;
        const float2 low = shared.log_sums[lane_id() / 4][lane_id() % 4],
                     high = shared.log_sums[lane_id() / 4 + 8][lane_id() % 4];
#pragma unroll
        for (int head = 0; head < 2; head++) {
            const float a = head ? low.y : low.x, b = head ? high.y : high.x, largest = lanes_max(fmaxf(a, b), 4);
            const float total = lanes_sum(exp2f(a - largest) + exp2f(b - largest), 4);
            const float factor =
                __fdividef(exp2f(own[head] - largest), total * fmaxf(lanes_sum(rounded_sum[head], 4), 1));
            const int number = lane_id() % 4 * 2 + head;
            if (threadIdx.x < 4) shared.block_log_sums[number] = largest + log2f(total);
            if (number >= heads) continue;
            float *to = partial_of(warp_id()) + number * OUTPUT_PITCH + lane_id() / 4;
#pragma unroll
            for (int step = 0; step < STEPS; step++) {
                to[16 * step] = output[step][head] * factor;
                to[16 * step + 8] = output[step][head + 2] * factor;
            }
        }
    }

    // A word is a log-sum above a mean whose last bits give way to the tag. Every word of the mailbox is written.
    DEVICE void send_means(const Team &team, const AttendShared &shared, int used_warps) const {
        for (int i = int(threadIdx.x); i < team.mail.outputs; i += TEAM_THREADS) {
            const int head = min(i / cache.dim, heads - 1), column = i % cache.dim;
            float mean = 0;
#pragma unroll 4
            for (int warp = 0; warp < used_warps; warp++) mean += partial_of(warp)[head * OUTPUT_PITCH + column];
            const uint32_t rounded = (__float_as_uint(mean) + TAG_MASK / 2) & ~TAG_MASK;
            const uint64_t log_sum = __float_as_uint(shared.block_log_sums[head]);
            send(team.partials(Team::peer()) + i, log_sum << 32 | rounded | (team.epoch.merges & TAG_MASK));
        }
    }

    DEVICE void finish_output(const Team &team, const Decode &decode, int place) const {
        float largest = NO_WEIGHT, total = 0, value = 0;
        for (int first = 0; first < Team::peers(); first += Team::POLL_BATCH) {
            uint64_t words[Team::POLL_BATCH];
            const int count = Team::peers() - first;
            receive(words, team.partials(first) + place, team.mail.outputs, count, team.epoch.merges, TAG_MASK);
            const auto log_sum = [&](int i) {
                return i < count ? __uint_as_float(uint32_t(words[i] >> 32)) : -INFINITY;
            };
            const float before = largest;
#pragma unroll
            for (int i = 0; i < Team::POLL_BATCH; i++) largest = fmaxf(largest, log_sum(i));
            total *= exp2f(before - largest);
            value *= exp2f(before - largest);
#pragma unroll
            for (int i = 0; i < Team::POLL_BATCH; i++) {
                const float weight = exp2f(log_sum(i) - largest);
                total += weight;
                value = fmaf(weight, __uint_as_float(uint32_t(words[i])), value);
            }
        }
        decode.output[size_t(first_head) * cache.dim + place] = value / total;
        if (decode.log_sums && place % cache.dim == 0)
            decode.log_sums[first_head + place / cache.dim] =
                largest > NO_WEIGHT ? (largest + log2f(total)) * LN_2 : -INFINITY;
    }

  public:
    static constexpr int TILE_BYTES = TILE_ROWS * PITCH;

    // `memory` holds TILE_BYTES for each warp that takes rows. `head` counts over all streams.
    DEVICE TeamAttend(const KvCache &kv, const void *q, int head, int count, char *memory)
        : cache(kv), tiles(memory), first_head(head), heads(count) {
        const size_t stream_start = size_t(head / cache.group) * cache.capacity * cache.dim * 2;
        source = static_cast<const char *>(lane_id() < 16 ? cache.k : cache.v) + stream_start + lane_id() % 16 * 16;
        const uint32_t *pairs = static_cast<const uint32_t *>(q) + size_t(head + lane_id() / 4) * (cache.dim / 2);
        const auto pair = [&](int i) { return lane_id() / 4 < heads && 2 * i < cache.dim ? __ldg(pairs + i) : 0; };
#pragma unroll
        for (int step = 0; step < STEPS; step++)
            query[step] = {pair(8 * step + lane_id() % 4), pair(8 * step + 4 + lane_id() % 4)};
    }

    // Starts fetching the keys that the first TILE_ROWS lanes name; -1 names none.
    DEVICE void request(int key) const {
        const uint32_t to = own_tile() + lane_id() / 16 * 2 * Dim + lane_id() % 16 * 16;
        __syncwarp();
#pragma unroll
        for (int row = 0; row < TILE_ROWS; row++) {
            const int wanted = __shfl_sync(ALL_LANES, key, row);
            const char *from = source + size_t(max(wanted, 0)) * (2 * cache.dim);
#pragma unroll
            for (int part = 0; part < Dim / 128; part++)
                copy_async_16(to + row * PITCH + 256 * part, from + 256 * part,
                              wanted >= 0 && 128 * part + lane_id() % 16 * 8 < cache.dim);
        }
        commit_copies();
    }

    // Takes in the requested keys. The lane's bias is added to its key's logit: minus infinity leaves the key out.
    DEVICE void add(float bias) {
        await_copies<0>();
        __syncwarp();
        cache.type == DTYPE_F16 ? add_typed<DTYPE_F16>(bias) : add_typed<DTYPE_BF16>(bias);
    }

    // Merges the warps, of which the first `used_warps` took rows.
    DEVICE void merge_warps(AttendShared &shared, int used_warps) {
        weigh_warps(shared, used_warps);
        __syncthreads();
    }

    // Merges the peers, each of which finishes a slice of the output.
    DEVICE void merge_peers(Team &team, const AttendShared &shared, int used_warps, const Decode &decode) const {
        team.epoch.merges++;
        send_means(team, shared, used_warps);
        const int outputs = heads * cache.dim, slice = ROUND_UP(CEIL_DIV(outputs, Team::peers()), 32);
        const int end = min(outputs, (Team::peer() + 1) * slice);
        for (int place = Team::peer() * slice + int(threadIdx.x); place < end; place += TEAM_THREADS)
            finish_output(team, decode, place);
    }
};
