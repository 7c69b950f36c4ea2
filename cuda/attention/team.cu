#include "cuda/attention/team.cuh"

#include "cuda/timing.cuh"

// Tags tell a fresh word from a stale one only if every launch on a mailbox writes the same words, so each shape of
// team has a room of its own. The least recently used room is cleared for a new shape.
static Status find_room(Cuda &cuda, int teams, const Mail &mail, size_t bytes, MailRoom *&found, Error *error) {
    found = &cuda.mail_rooms[0];
    for (MailRoom &room : cuda.mail_rooms) {
        if (room.teams == teams && room.peers == mail.peers && room.outputs == mail.outputs) {
            found = &room;
            return STATUS_OK;
        }
        if (room.last_use < found->last_use) found = &room;
    }
    found->teams = 0;
    TRY(found->buffer.reserve(bytes, error));
    CUDA_TRY(cudaMemsetAsync(found->buffer.memory, 0, bytes, cuda.stream));
    found->teams = teams;
    found->peers = mail.peers;
    found->outputs = mail.outputs;
    return STATUS_OK;
}

Status form_teams(Cuda &cuda, int teams, size_t bytes, int outputs, Mail &mail, Grid &grid, Error *error) {
    // More peers than one batch of polls slow each exchange, which only long lists repay.
    const int most_peers = bytes > (2 << 20) ? MOST_PEERS : Team::POLL_BATCH;
    const int peers = std::clamp(cuda.multiprocessors / teams, 1, most_peers);
    mail = {nullptr, peers, outputs, unsigned(Mail::COUNTS_AT + sizeof(uint32_t) * 2 * peers * BINS)};
    mail.team_bytes = mail.partials_at + unsigned(sizeof(uint64_t)) * peers * outputs;
    mail.share_bytes = ROUND_UP(mail.team_bytes / peers, 128);
    grid = {dim3(teams, mail.peers), TEAM_THREADS, 0, mail.peers > 1};

    // Launches take turns over several mailboxes. In a model the other layers would push a mailbox out of L2 between
    // steps, and a timing must not find it there either.
    const size_t box_bytes = size_t(teams) * mail.team_bytes;
    const int boxes = int(std::clamp<size_t>(cuda.l2_bytes / box_bytes, 1, GRAPH_RUNS));
    MailRoom *room = nullptr;
    TRY(find_room(cuda, teams, mail, boxes * box_bytes, room, error));
    room->last_use = ++cuda.mail_uses;
    room->turn = (room->turn + 1) % boxes;
    mail.memory = room->buffer.memory + room->turn * box_bytes;
    return STATUS_OK;
}
