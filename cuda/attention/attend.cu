// Dense and listed attention on tensor cores: output = softmax(scale * q K^T + bias) V.
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/team_attend.cuh"
#include "cuda/timing.cuh"

namespace {

struct AttendJob {
    KvCache cache;
    Decode decode;
    Mail mail;
    bool listed;
    const float *bias;
    int rows;
    int warps;         // that have a tile
    int teams_of_list; // a team takes up to TILE_HEADS of a list's heads
};

template <int Dim> __global__ __launch_bounds__(TEAM_THREADS, 1) void attend(const __grid_constant__ AttendJob job) {
    extern __shared__ __align__(16) char tiles[];
    __shared__ typename TeamAttend<Dim>::Shared shared;
    Team team(job.mail);
    team.prefetch();
    const int list = Team::number() / job.teams_of_list, skipped = Team::number() % job.teams_of_list * TILE_HEADS;
    const int list_heads = heads_of_list(job.cache, job.decode);
    const int first_head = list * list_heads + skipped, heads = min(list_heads - skipped, TILE_HEADS);
    shared.request_queries(job.cache, job.decode.q, first_head, heads);
    TeamAttend<Dim> attention(job.cache, shared, sequence_of_list(job.cache, job.decode, list), tiles);

    const int tile_count = CEIL_DIV(job.rows, TILE_ROWS), warp = uniform(warp_id());
    const int own_tiles = CEIL_DIV(tile_count - Team::peer(), Team::peers());
    const int used_warps = min(own_tiles, job.warps);
    // Requests a tile's rows, and returns the lane's bias.
    const auto request = [&](int tile) {
        const int row = (tile * Team::peers() + Team::peer()) * TILE_ROWS + lane_id() % TILE_ROWS;
        const size_t place = size_t(list) * job.rows + row;
        const int key = row >= job.rows ? -1 : job.listed ? job.decode.indices[place] : job.decode.first + row;
        job.listed ? attention.request(key) : attention.template request<true>(key);
        return key < 0 ? -INFINITY : job.bias ? job.bias[place] : 0;
    };
    float bias = warp < used_warps ? request(warp) : 0;
    await_copies<0>();
    __syncthreads();
    for (int tile = warp; tile < own_tiles && warp < used_warps;) {
        attention.add(bias);
        tile += used_warps;
        if (tile < own_tiles) bias = request(tile);
    }
    attention.merge_warps(heads, used_warps);
    attention.merge_peers(team, first_head, heads, used_warps, job.decode);
    team.leave();
}

template <int Dim> Status launch_attend(Cuda &cuda, AttendJob job, Error *error) {
    constexpr int TILE_BYTES = TeamAttend<Dim>::TILE_BYTES;
    const int heads = heads_of_list(job.cache, job.decode);
    job.rows = job.listed ? job.decode.budget : job.decode.end - job.decode.first;
    job.warps = std::min(
        TEAM_WARPS, (cuda.shared_limit - ROUND_UP(int(sizeof(typename TeamAttend<Dim>::Shared)), 128)) / TILE_BYTES);

    job.teams_of_list = CEIL_DIV(heads, TILE_HEADS);
    Grid grid = {};
    TRY(form_teams(cuda, decode_lists(&job.cache, job.decode.rule) * job.teams_of_list,
                   size_t(job.rows) * 4 * job.cache.dim, TeamAttend<Dim>::outputs(heads), job.mail, grid, error));
    grid.shared_bytes = size_t(job.warps) * TILE_BYTES;
    return launch(cuda, error, grid, attend<Dim>, job);
}

Status attend_rows(Cuda &cuda, const AttendJob &job, Error *error) {
    if (fits_tensor_cores(job.cache, 128))
        TRY(launch_attend<128>(cuda, job, error));
    else if (fits_tensor_cores(job.cache, 256))
        TRY(launch_attend<256>(cuda, job, error));
    else
        TRY(attend_plainly(cuda, job.cache, job.decode, job.listed, job.bias, error));
    return mark_stage(cuda, "attend", error);
}

} // namespace

Status cuda_attend_dense(Backend *backend, const KvCache *cache, const Decode *decode, Error *error) {
    AttendJob job = {*cache, *decode};
    job.decode.rule = GROUP_MAX; // the heads of a sequence read its keys together
    return attend_rows(cuda_of(backend), job, error);
}

Status cuda_attend_listed(Backend *backend, const KvCache *cache, const Decode *decode, const float *bias,
                          Error *error) {
    return attend_rows(cuda_of(backend), {*cache, *decode, {}, true, bias}, error);
}
