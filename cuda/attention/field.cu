#include "cuda/attention/field.cuh"

#include "cuda/attention/float_scores.cuh"
#include "cuda/attention/kernels.cuh"
#include "cuda/timing.cuh"

namespace {

struct StoredScores : FloatSource {
    const Field &field;
    const float *scores;
    const uint32_t *protect;

    DEVICE bool is_forced(int key) const {
        const Decode &decode = field.decode;
        return key < decode.first + decode.sink || key >= decode.end - decode.recent ||
               (protect && protect[key / 32] >> key % 32 & 1);
    }

    template <class Visit> DEVICE void visit_place(int first_key, uint32_t score, Visit visit) const {
        const int first = max(first_key, field.decode.first), end = min(first_key + field.place_keys, field.decode.end);
        if (score < lowest && !protect && !is_forced(first) && !is_forced(end - 1)) return;
#pragma unroll 1
        for (int key = first; key < end; key++) visit(rank_of(is_forced(key) ? UINT32_MAX : score, key));
    }

    template <class Visit> DEVICE void for_each(Visit visit) const {
        constexpr int BATCH = 4;
        const int stride = Team::peers() * TEAM_THREADS;
        for (int first = field.first + Team::peer() * TEAM_THREADS + int(threadIdx.x); first < field.end;
             first += BATCH * stride) {
            int keys[BATCH];
            float values[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                keys[i] = field.key_at(Team::number(), first + i * stride);
                values[i] = scores[min(first + i * stride, field.end - 1)];
            }
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                if (keys[i] >= 0) visit_place(keys[i], ordered_bits(values[i]), visit);
        }
    }
};

__global__ __launch_bounds__(TEAM_THREADS, 1) void select_best(const __grid_constant__ Field field, const float *scores,
                                                               const __grid_constant__ Mail mail) {
    __shared__ SelectShared shared;
    Team team(mail);
    team.prefetch();
    shared.clear();
    const Decode &decode = field.decode;
    const int need = min(decode.budget, decode.end - decode.first);
    const size_t list = Team::number(), stream = stream_of_list(field.cache, decode, Team::number());
    const uint32_t *protect = decode.protect ? decode.protect + stream * CEIL_DIV(field.cache.capacity, 32) : nullptr;
    scores += list * field.pitch;
    const ScoreRange range =
        range_of_sample(scores + field.first, field.end - field.first, CEIL_DIV(need, field.place_keys));
    StoredScores source = {{range.lowest}, field, scores, protect};
    TeamSelect selection(team, shared, decode.indices + list * decode.budget, need);
    selection.find_cut(source, range.window());
    selection.list(source);
    selection.settle_all_ties();
    selection.pad(decode.budget);
    team.leave();
}

} // namespace

Status select_field(Cuda &cuda, const Field &field, const float *scores, Error *error) {
    Mail mail = {};
    Grid grid = {};
    TRY(form_teams(cuda, decode_lists(&field.cache, field.decode.rule), field.end - field.first, 0, mail, grid, error));
    if ((field.decode.end - field.decode.first) / mail.peers >= MOST_PEER_KEYS)
        return FAIL(error, STATUS_BAD_INPUT, "the CUDA back end selects from at most %d keys at this number of heads",
                    MOST_PEER_KEYS * mail.peers);
    TRY(launch(cuda, error, grid, select_best, field, scores, mail));
    return mark_stage(cuda, "select", error);
}
