#include "engine/replay/attention_save.h"

#include "engine/base/numbers.h"
#include "engine/base/rank.h"

Status record_start(const Prepared *prepared, const Outcome *outcome, StepRecord *record, Error *error) {
    const AttentionLayer *layer = prepared->replay->layer;
    Arena *arena = &prepared->run->saved->arena;
    const size_t steps = (size_t)prepared->replay->steps;
    const int width = outcome->indices ? MAX(outcome->width, prepared->plan->budget) : layer->keys;
    *record = (StepRecord){
        .prepared = prepared,
        .outcome = outcome,
        .width = width,
        .indices = ARENA_NEW(arena, int32_t, steps * outcome->lists * width),
        .output = ARENA_NEW(arena, float, steps * layer->batch * layer->heads * layer->dim),
    };
    return arena_check(arena, error);
}

void record_step(const StepRecord *record, int step) {
    const Replay *replay = record->prepared->replay;
    const Outcome *outcome = record->outcome;
    const Query query = replay_query(replay, step);
    const size_t steps = (size_t)replay->steps, dim = (size_t)replay->layer->dim;
    const int count = outcome->indices ? outcome->width : query.end - query.first;
    for (size_t list = 0; list < (size_t)outcome->lists; list++) {
        int32_t *to = record->indices + (list * steps + step) * record->width;
        for (int i = 0; i < record->width; i++)
            to[i] = i >= count ? -1 : outcome->indices ? outcome->indices[list * outcome->width + i] : query.first + i;
        keys_sort(to, count);
    }
    for (size_t head = 0; head < (size_t)replay->layer->batch * replay->layer->heads; head++)
        memcpy(record->output + (head * steps + step) * dim, outcome->output + head * dim, dim * sizeof(float));
}

static Status save_part(const AttentionLayer *layer, const IndexPart *part, Saved *saved, Error *error) {
    const int64_t shape[] = {layer->kv_heads, part->rows, part->columns};
    const size_t size = layer->batch * shape[0] * shape[1] * shape[2] * (part->is_bytes ? 1 : sizeof(float));
    char *copy = ARENA_NEW(&saved->arena, char, size);
    TRY(arena_check(&saved->arena, error));
    memcpy(copy, part->data, size);
    return saved_add(saved, part->name, part->is_bytes ? ELEMENT_U8 : ELEMENT_F32, copy, layer->batch, 3, shape, error);
}

Status record_finish(const StepRecord *record, Error *error) {
    const Prepared *prepared = record->prepared;
    const Replay *replay = prepared->replay;
    Saved *saved = prepared->run->saved;
    const AttentionLayer *layer = replay->layer;
    const int64_t steps = replay->steps, lists[] = {record->outcome->lists / layer->batch, steps, record->width};
    const int64_t outputs[] = {layer->heads, steps, layer->dim};
    TRY(saved_add(saved, "indices", ELEMENT_I32, record->indices, layer->batch, 3, lists, error));
    if (layer->v) TRY(saved_add(saved, "output", ELEMENT_F32, record->output, layer->batch, 3, outputs, error));
    if (!prepared->method->attention.save) return STATUS_OK;
    SCOPED_ARENA(scratch);
    IndexPart parts[MOST_INDEX_PARTS] = {0};
    TRY(prepared->method->attention.save(&prepared->prompt, prepared->built->index, &scratch, parts, error));
    for (int i = 0; i < MOST_INDEX_PARTS && parts[i].name; i++) TRY(save_part(layer, &parts[i], saved, error));
    return STATUS_OK;
}
