// Dense and listed attention on tensor cores: output = softmax(scale * q K^T + bias) V.
//
// A team takes up to eight heads of one list. Its rows are cut into tiles of sixteen, which are dealt round-robin to
// the peers and then to their warps. Each warp keeps a running softmax over its tiles, and then warps and peers are
// merged.
#include "cuda/attention/attend_plain.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/team_attend.cuh"
#include "cuda/timing.cuh"

namespace {

struct TeamJob : AttendJob {
    Teams teams;
    int warps; // that have a tile
    int teams_of_list;
};

template <int Dim> DEVICE void attend_in_team(const TeamJob &job, Team &team) {
    extern __shared__ __align__(16) char tiles[];
    __shared__ typename TeamAttend<Dim>::Shared shared;
    const int own_list = job.teams_of_list == 1 ? team.member : team.member / job.teams_of_list;
    const int skipped = (team.member - own_list * job.teams_of_list) * TILE_HEADS;
    const List list(job.cache, job.decode, team.request, own_list);
    const Heads heads = {team.request, list.kv_head, list.first_head + skipped,
                         min(heads_of_list(job.cache, job.decode) - skipped, TILE_HEADS)};
    const StoredRequest stored(job.cache, job.decode, team.request);
    const int slot = slot_of(job.decode, team.request);
    shared.request_inputs(job.cache, job.decode, heads, slot);
    team.open_outbox(heads.count * Dim, false);
    const Request request(job.cache, job.decode, stored);
    const AttendedRows rows(job, request, slot, list.number);
    if (!team.takes_part(rows.count)) return await_copies<0>();

    TeamAttend<Dim> attention(job.cache, request, heads, shared, tiles);
    const unsigned tile_count = CEIL_DIV(unsigned(rows.count), TILE_ROWS), warp = uniform(warp_id());
    const unsigned stride = job.warps * team.peers;
    const int used_warps = __popc(
        __ballot_sync(ALL_LANES, lane_id() < job.warps && unsigned(lane_id() * team.peers + team.peer) < tile_count));
    // A tile is located one turn before it is fetched, so that reading a list or a page table delays nothing.
    float next_bias = 0;
    const auto locate = [&](unsigned tile) {
        const int row = int(tile * TILE_ROWS) + lane_id() % TILE_ROWS, key = rows.key_at(row);
        next_bias = rows.bias_at(row, key);
        return attention.locate(key);
    };
    const auto fetch = [&](const char *row) {
        job.source == ALL_VISIBLE ? attention.template request<true>(row) : attention.request(row);
    };
    unsigned tile = int(warp) < used_warps ? warp * team.peers + team.peer : tile_count;
    // The barrier waits for the queries alone. If it waited for the rows, DRAM would idle until the next were asked
    // for.
    if (tile < tile_count) {
        fetch(locate(tile));
        await_copies<1>();
    } else {
        await_copies<0>();
    }
    __syncthreads();
    while (tile < tile_count) {
        const float bias = next_bias;
        tile += stride;
        const char *next = locate(tile);
        attention.add(bias);
        if (tile < tile_count) fetch(next);
    }
    attention.merge_warps(used_warps);
    attention.merge_peers(team, used_warps, job.decode);
}

template <int Dim> __global__ __launch_bounds__(TEAM_THREADS, 1) void attend(const __grid_constant__ TeamJob job) {
    Team team(job.teams, [&](int number) { return Request(job.cache, job.decode, number).visible(); });
    if (team.request >= 0)
        attend_in_team<Dim>(job, team);
    else
        team.open_outbox(0, false);
    team.count_launch();
}

template <int Dim> Status launch_attend(Cuda &cuda, const AttendJob &given, Error *error) {
    constexpr int TILE_BYTES = TeamAttend<Dim>::TILE_BYTES;
    const KvCache &cache = given.cache;
    TeamJob job = {given};
    job.warps = std::min(
        TEAM_WARPS, (cuda.shared_limit - ROUND_UP(int(sizeof(typename TeamAttend<Dim>::Shared)), 128)) / TILE_BYTES);
    job.teams_of_list = CEIL_DIV(heads_of_list(cache, job.decode), TILE_HEADS);
    TeamDemand demand = {};
    demand.requests = cache_requests(&cache);
    demand.teams_of_request = lists_of_request(cache, job.decode) * job.teams_of_list;
    demand.most_keys = job.most_rows();
    demand.bytes_of_key = cache_key_bytes(&cache) + cache_value_bytes(&cache);
    return with_available_sms(cuda, [&] {
        LaunchGrid grid = {};
        TRY(form_teams(cuda, demand, job.teams, grid, error));
        grid.shared_bytes = size_t(job.warps) * TILE_BYTES;
        return launch(cuda, error, grid, attend<Dim>, job);
    });
}

} // namespace

Status attend_rows(Cuda &cuda, const AttendJob &job, Error *error) {
    if (fits_tensor_cores(job.cache, 128))
        TRY(launch_attend<128>(cuda, job, error));
    else if (fits_tensor_cores(job.cache, MOST_TILE_DIM))
        TRY(launch_attend<MOST_TILE_DIM>(cuda, job, error));
    else
        TRY(attend_plainly(cuda, job, error));
    return mark_stage(cuda, "attend", error);
}

Status cuda_attend_dense(Backend *backend, const KvCache *cache, const Decode *decode, Error *error) {
    AttendJob job = {*cache, *decode, ALL_VISIBLE, nullptr};
    job.decode.rule = GROUP_MAX; // the heads of a sequence read its keys together
    return attend_rows(cuda_of(backend), job, error);
}

Status cuda_attend_listed(Backend *backend, const KvCache *cache, const Decode *decode, const float *bias,
                          Error *error) {
    return attend_rows(cuda_of(backend), {*cache, *decode, LISTED, bias}, error);
}
