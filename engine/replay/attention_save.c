#include "engine/replay/attention_save.h"

#include "engine/base/numbers.h"
#include "engine/base/rank.h"

Status record_start(const Prepared *prepared, const Outcome *outcome, StepRecord *record, Error *error) {
    const AttentionLayer *layer = prepared->replay->layer;
    Arena *arena = &prepared->run->saved->arena;
    const size_t steps = (size_t)prepared->replay->steps;
    const Cohort everyone = {.count = layer->batch};
    const int asked = prepared_asked(prepared, &everyone);
    const int width = outcome->indices ? MAX(outcome->width, asked) : layer->keys;
    *record = (StepRecord){
        .prepared = prepared,
        .outcome = outcome,
        .width = width,
        .indices = ARENA_NEW(arena, int32_t, steps * outcome->lists * width),
        .output = ARENA_NEW(arena, float, steps * layer->batch * layer->heads * layer->value_dim),
    };
    return arena_check(arena, error);
}

void record_step(const StepRecord *record, int step) {
    const Replay *replay = record->prepared->replay;
    const Outcome *outcome = record->outcome;
    const size_t steps = (size_t)replay->steps, dim = (size_t)replay->layer->value_dim;
    for (size_t list = 0; list < (size_t)outcome->lists; list++) {
        const Span visible = replay_visible(replay, step, (int)list / plan_lists(&record->prepared->plan));
        const int count = outcome->indices ? outcome->width : visible.end - visible.start;
        int32_t *to = record->indices + (list * steps + step) * record->width;
        for (int i = 0; i < record->width; i++)
            to[i] = i >= count         ? -1
                    : outcome->indices ? outcome->indices[list * outcome->width + i]
                                       : visible.start + i;
        keys_sort(to, count);
    }
    for (size_t head = 0; head < (size_t)replay->layer->batch * replay->layer->heads; head++)
        memcpy(record->output + (head * steps + step) * dim, outcome->output + head * dim, dim * sizeof(float));
}

// Copies a cohort's part to its place in `whole`, where keys are numbered as the workload does it.
static void place_part(const AttentionLayer *layer, const Cohort *cohort, const IndexPart *part, size_t row_bytes,
                       char *whole) {
    const size_t rows = (size_t)part->rows, skipped = part->is_by_key ? (size_t)cohort->first_key : 0;
    for (size_t sequence = 0; sequence < (size_t)cohort->count * layer->kv_heads; sequence++)
        memcpy(whole + (((size_t)cohort->row * layer->kv_heads + sequence) * rows + skipped) * row_bytes,
               (const char *)part->data + sequence * rows * row_bytes, (rows - skipped) * row_bytes);
}

static Status save_index(const Prepared *prepared, Error *error) {
    const Replay *replay = prepared->replay;
    const AttentionLayer *layer = replay->layer;
    Saved *saved = prepared->run->saved;
    char *wholes[MOST_INDEX_PARTS] = {0};
    for (const Cohort *cohort = replay->cohorts; cohort < replay->cohorts + replay->cohort_count; cohort++) {
        SCOPED_ARENA(scratch);
        IndexPart parts[MOST_INDEX_PARTS] = {0};
        const Prompt prompt = prepared_prompt(prepared, cohort);
        TRY(prepared->plan.method->attention.save(&prompt, &scratch, parts, error));
        for (int i = 0; i < MOST_INDEX_PARTS && parts[i].name; i++) {
            const IndexPart *part = &parts[i];
            const int64_t shape[] = {layer->kv_heads, part->rows, part->columns};
            const size_t row_bytes = part->columns * (part->is_bytes ? 1 : sizeof(float));
            if (!wholes[i]) {
                wholes[i] = ARENA_NEW(&saved->arena, char, row_bytes * replay->cache.sequences * part->rows);
                TRY(arena_check(&saved->arena, error));
                TRY(saved_add(saved, part->name, part->is_bytes ? ELEMENT_U8 : ELEMENT_F32, wholes[i], layer->batch, 3,
                              shape, error));
            }
            place_part(layer, cohort, part, row_bytes, wholes[i]);
        }
    }
    return STATUS_OK;
}

Status record_finish(const StepRecord *record, Error *error) {
    const Prepared *prepared = record->prepared;
    const Replay *replay = prepared->replay;
    Saved *saved = prepared->run->saved;
    const AttentionLayer *layer = replay->layer;
    const int64_t steps = replay->steps, lists[] = {record->outcome->lists / layer->batch, steps, record->width};
    const int64_t outputs[] = {layer->heads, steps, layer->value_dim};
    TRY(saved_add(saved, "indices", ELEMENT_I32, record->indices, layer->batch, 3, lists, error));
    if (layer->v) TRY(saved_add(saved, "output", ELEMENT_F32, record->output, layer->batch, 3, outputs, error));
    return prepared->plan.method->attention.save ? save_index(prepared, error) : STATUS_OK;
}
