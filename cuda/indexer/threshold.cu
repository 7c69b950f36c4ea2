// Chooses the keys that are scored in full first, and takes each row's threshold from their scores.
#include "cuda/indexer/block_select.cuh"
#include "cuda/indexer/stages.cuh"

namespace {

constexpr int THREADS = 256, SAMPLE_WARPS = 4;

// Chance takes eight bits, so that the votes add up exactly in any order.
__global__ void start_claims(const int32_t *end, int recent, int keys, float *claims) {
    const int key = int(blockIdx.x * THREADS + threadIdx.x);
    if (key < keys) claims[key] = float(key < *end && key >= *end - recent) + float(scramble(key) >> 24) / 256;
}

__global__ void add_votes(const int32_t *ids, int count, float *claims) {
    const int i = int(blockIdx.x * THREADS + threadIdx.x);
    if (i < count && ids[i] >= 0) atomicAdd(&claims[ids[i]], 2.0F);
}

__global__ void set_known(ScanJob job, BitOrder order, const int32_t *known, int known_count, RowChoice choice,
                          Cutoff *cutoffs) {
    const size_t row = blockIdx.x;
    const int2 visible = job.rows.visible(int(row), job.keys.count);
    for (int i = int(threadIdx.x); i < known_count; i += THREADS) {
        const int key = known[size_t(choice.at(int(row))) * known_count + i];
        if (key >= visible.x && key < visible.y)
            atomicOr(&job.bitmap[row * job.keys.pitch() / 32 + order.word_of(key)], order.mask_of(key));
    }
    if (threadIdx.x == 0) cutoffs[row] = {-INFINITY};
}

DEVICE void start_row(const ThresholdJob &job, size_t row, float threshold) {
    job.cutoffs[row] = {threshold};
    job.candidate_counts[row] = 0;
    if (row == 0) *job.counters = {};
}

// A warp's view of one row's sample. It deals the scores into groups and keeps each group's maximum. The n-th best of
// those is at most the sample's n-th best, and takes only one pass and no barrier.
class SampleMaxima {
    static constexpr int LOADS = 8, OWN = 4 * LOADS, GROUPS = 32 * OWN;
    float maxima[OWN];
    float best = -INFINITY;
    int best_place = -1, count;

  public:
    // The sample's places from `first` up to `end`.
    DEVICE SampleMaxima(const float *scores, int first, int end) : count(end - first) {
#pragma unroll
        for (float &maximum : maxima) maximum = -INFINITY;
        for (int start = first / 4 * 4 + 4 * lane_id(); start < end; start += GROUPS) {
            float4 fours[LOADS];
#pragma unroll
            for (int i = 0; i < LOADS; i++)
                fours[i] = __ldcs(reinterpret_cast<const float4 *>(scores + min(start + 128 * i, (end - 1) / 4 * 4)));
#pragma unroll
            for (int i = 0; i < OWN; i++) {
                const float values[] = {fours[i / 4].x, fours[i / 4].y, fours[i / 4].z, fours[i / 4].w};
                const int place = start + i / 4 * 128 + i % 4;
                const float score = place >= first && place < end ? values[i % 4] : -INFINITY;
                maxima[i] = fmaxf(maxima[i], score);
                if (score > best) best_place = place;
                best = fmaxf(best, score);
            }
        }
    }

    // A score that about `rank` of the sample reach, found by bisection over its bits.
    DEVICE float reached_by(int rank) const {
        const float sharing = 1 - float(GROUPS) / float(max(count, GROUPS));
        rank -= int(sharing * float(rank * rank) / (2 * GROUPS)); // so many of the best share a group with a better one
        uint32_t bits = 0;
#pragma unroll 1
        for (uint32_t bit = 1U << 31; bit != 0; bit >>= 1) {
            const float trial = from_ordered_bits(max(bits | bit, ordered_bits(-INFINITY)));
            int reaching = 0;
#pragma unroll
            for (const float maximum : maxima) reaching += maximum >= trial;
            reaching = __reduce_add_sync(ALL_LANES, reaching);
            if (reaching >= rank) bits |= bit;
            if (reaching == rank) break;
        }
        return from_ordered_bits(max(bits, ordered_bits(-INFINITY)));
    }

    // The place of the best score that this lane and the one 16 away saw, or -1.
    DEVICE int best_of_pair() const {
        const float other = __shfl_xor_sync(ALL_LANES, best, 16);
        const int other_place = __shfl_xor_sync(ALL_LANES, best_place, 16);
        return other > best ? other_place : best_place;
    }
};

__global__ __launch_bounds__(32 * SAMPLE_WARPS) void guess_threshold(const __grid_constant__ ThresholdJob job,
                                                                     int rank) {
    const size_t row = blockIdx.x * SAMPLE_WARPS + warp_id();
    if (row >= size_t(job.rows.count)) return;
    const int2 visible = job.rows.visible(int(row), job.keys);
    const int stride = job.pool.stride;
    const SampleMaxima sample(job.pool.scores + row * job.pool.pitch, CEIL_DIV(visible.x, stride), visible.y / stride);
    const float threshold = sample.reached_by(rank);
    if (lane_id() == 0) start_row(job, row, threshold);
    const int place = sample.best_of_pair();
    if (job.probes && lane_id() < BEST_PROBES)
        job.probes[row * BEST_PROBES + lane_id()] = place < 0 ? -1 : sampled_key(place, stride);
}

// The top_k-th best of the seeds that a row sees.
__global__ __launch_bounds__(THREADS) void rank_seed_scores(const __grid_constant__ ThresholdJob job) {
    const Pool &pool = job.pool;
    const size_t row = blockIdx.x;
    const int2 visible = job.rows.visible(int(row), job.keys);
    const int count = pool.known.counts ? pool.known.counts[row] : pool.count;
    const auto load = [&](int i) {
        if (pool.known.counts) return pool.known.ranks[row * pool.known.capacity + i];
        const int key = pool.keys[i];
        return key >= visible.x && key < visible.y ? pair_rank(pool.scores[row * pool.pitch + i], key) : 0;
    };
    auto best = best_ranks<THREADS>(count, job.top_k, load);
    const float threshold = best.found == job.top_k ? best.lowest_score() : -INFINITY;
    if (threadIdx.x == 0) start_row(job, row, threshold);
    if (job.probes) best_ranks<THREADS>(count, BEST_PROBES, load).list(job.probes + row * BEST_PROBES, BEST_PROBES);
}

LaunchGrid thread_for_each(int count) {
    return {dim3(CEIL_DIV(count, THREADS)), THREADS};
}

} // namespace

Status rank_seeds(Cuda &cuda, const int32_t *ids, int id_count, const int32_t *end, int recent, int keys, float *claims,
                  Error *error) {
    TRY(launch(cuda, error, thread_for_each(keys), start_claims, end, recent, keys, claims));
    return launch(cuda, error, thread_for_each(id_count), add_votes, ids, id_count, claims);
}

Status mark_known(Cuda &cuda, const ScanJob &job, BitOrder order, const int32_t *known, int known_count,
                  RowChoice choice, Cutoff *cutoffs, Error *error) {
    CUDA_TRY(cudaMemsetAsync(job.bitmap, 0, job.rows.count * job.keys.pitch() / 8, cuda.stream));
    return launch(cuda, error, {dim3(job.rows.count), THREADS}, set_known, job, order, known, known_count, choice,
                  cutoffs);
}

Status find_thresholds(Cuda &cuda, const ThresholdJob &job, Error *error) {
    if (job.pool.stride == 0) return launch(cuda, error, {dim3(job.rows.count), THREADS}, rank_seed_scores, job);
    // A sample holds more of the winners than this rank in about one row of 10,000, which is then redone. A safer
    // threshold would cost every row more survivors than those few rows cost.
    const float winners = float(job.top_k) / float(job.pool.stride);
    const int rank = int(winners + 3.7F * sqrtf(winners) + 3);
    const LaunchGrid grid = {dim3(CEIL_DIV(job.rows.count, SAMPLE_WARPS)), 32 * SAMPLE_WARPS};
    return launch(cuda, error, grid, guess_threshold, job, rank);
}
