// Scores all the keys of a decode step's requests. Each key is read once, so memory sets the pace.
#include "cuda/indexer/gather_scorer.cuh"
#include "cuda/indexer/request_job.cuh"

namespace {

// A block holds one row, repeated if it has only 32 heads.
constexpr int VECTORS = 64, BLOCKS_PER_SM = 4;

// A block looks up many pages at a time, since a look-up for each tile would keep its warp waiting for memory.
template <int Heads>
__global__ __launch_bounds__(GROUP_THREADS, BLOCKS_PER_SM) void score_requests(const __grid_constant__ RequestJob job) {
    constexpr int PIECE_KEYS = GROUP_THREADS * LEAST_PAGE_KEYS;
    __shared__ __align__(1024) GatherShared<VECTORS> shared;
    __shared__ int pages[GROUP_THREADS]; // of each LEAST_PAGE_KEYS keys of the piece
    job.for_each_stretch<TILE_KEYS>([&](int row, int first, int count) {
        const auto look_up = [&](int from) {
            return job.page_of(row, min(from + int(threadIdx.x) * LEAST_PAGE_KEYS, first + count - 1));
        };
        int page = look_up(first);
        GatherScorer<Heads, VECTORS, true> scorer(shared, job.rows, row, 0);
        for (int from = first; from < first + count; from += PIECE_KEYS) {
            const int keys = min(first + count - from, PIECE_KEYS);
            float *scores = job.scores + row * job.score_pitch + from;
            pages[threadIdx.x] = page;
            page = look_up(from + PIECE_KEYS);
            const auto fetch_at = [&](int tile) {
                const auto key_at = [&](int place) { return uint32_t(min(tile + place, keys - 1)); };
                const uint32_t warp_key = key_at(16 * warp_id());
                Fetch fetch = Fetch::from(job.keys_in(pages[warp_key / LEAST_PAGE_KEYS], from + int(warp_key)), from);
#pragma unroll
                for (int i = 0; i < 4; i++) fetch.four_keys[i] = key_at(Fetch::four_place() + i);
                fetch.scale_key = key_at(Fetch::scale_place());
                return fetch;
            };
            const auto take = [&](int place, float score) {
                if (lane_id() % 4 == 0 && place < keys) scores[place] = score;
            };
            __syncthreads();
            scorer.score(
                keys, fetch_at, [](int place) { return place; }, take, [] {});
            __syncthreads();
        }
    });
    job.clear_outboxes();
}

} // namespace

Status hopper_score_requests(Cuda &cuda, const RequestJob &job, Error *error) {
    const LaunchGrid grid = {dim3(BLOCKS_PER_SM * cuda.multiprocessors), GROUP_THREADS};
    return launch(cuda, error, grid, job.rows.width == 32 ? score_requests<32> : score_requests<64>, job);
}
