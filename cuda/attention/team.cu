// The host's side of teams: how many blocks a launch has, and where their outboxes lie. team.cuh describes both.
#include "cuda/attention/team.cuh"

constexpr size_t LONG_LIST_BYTES = 2 << 20;

size_t outbox_bytes(const Cuda &cuda) {
    return ROUND_UP(cuda.outbox_count * (sizeof(Outbox) + sizeof(uint32_t)), SCRATCH_ALIGNMENT);
}

// The outboxes open the caller's workspace. Without one the back end has its own.
static Status find_outboxes(Cuda &cuda, Teams &teams, Error *error) {
    if (!cuda.workspace && !cuda.own_outboxes.memory) {
        TRY(cuda.own_outboxes.reserve(outbox_bytes(cuda), error));
        CUDA_TRY(cudaMemsetAsync(cuda.own_outboxes.memory, 0, outbox_bytes(cuda), cuda.stream));
    }
    char *memory = cuda.workspace ? cuda.workspace->memory : cuda.own_outboxes.memory;
    if (!memory) return STATUS_OK; // the workspace is only being measured
    teams.outboxes = reinterpret_cast<Outbox *>(memory);
    teams.launches = reinterpret_cast<uint32_t *>(teams.outboxes + cuda.outbox_count);
    teams.outbox_count = cuda.outbox_count;
    return STATUS_OK;
}

Status form_teams(Cuda &cuda, const TeamDemand &demand, Teams &teams, LaunchGrid &grid, Error *error) {
    const int width = demand.teams_of_request, blocks = cuda.team_blocks;
    teams = {};
    teams.requests = demand.requests;
    teams.teams_of_request = width;
    teams.team_reciprocal = CEIL_DIV(uint64_t(1) << 32, uint64_t(width));
    teams.long_from = int(LONG_LIST_BYTES / demand.bytes_of_key);

    const int least = demand.helpers_at_least;
    const bool has_helpers = least > 0 && (blocks - least) / width >= demand.requests;
    const int most_peers = demand.most_keys > teams.long_from ? MOST_PEERS : POLL_BATCH;
    teams.shares =
        std::clamp((blocks - (has_helpers ? least : 0)) / width, demand.requests, demand.requests * most_peers);
    if (has_helpers) teams.helpers = std::min(blocks - teams.shares * width, demand.requests * width);

    grid = {};
    grid.blocks = dim3(teams.shares * width + teams.helpers);
    grid.threads = TEAM_THREADS;
    grid.cooperative = teams.shares > teams.requests || has_helpers;
    return grid.cooperative ? find_outboxes(cuda, teams, error) : STATUS_OK;
}

int most_keys_of_peer(const Teams &teams, int most_keys) {
    const int spare = teams.shares - teams.requests;
    if (spare == 0) return most_keys;
    // Every request has one share and its part of the spare ones, and a team that is not long has one batch of peers.
    const int64_t dealt = teams.requests == 1 ? CEIL_DIV(most_keys, teams.shares)
                                              : CEIL_DIV(int64_t(most_keys + 128) * teams.requests, spare);
    const int64_t capped =
        std::max(CEIL_DIV(most_keys, MOST_PEERS), CEIL_DIV(std::min(most_keys, teams.long_from), POLL_BATCH));
    return int(std::min<int64_t>(most_keys, std::max(dealt, capped)));
}
