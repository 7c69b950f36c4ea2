#include "engine/replay/script_replay.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "engine/replay/layer.h"

typedef struct {
    ScriptLink link; // comes first, so that its address is that of the whole
    const Replay *replay;
    const ScriptHost *host;
} ReplayLink;

static Status ask(const ReplayLink *own, const Prompt *prompt, json_t *request, json_t **reply, Error *error) {
    json_auto_t *owned = request;
    if (!own->host || !own->host->ask) return FAIL(error, STATUS_BAD_INPUT, "this command cannot run a script");
    return own->host->ask(own->host->context, settings_get(prompt->settings, "script"), json_incref(owned),
                          prompt->backend->progress, reply, error);
}

static Status describe(const ScriptLink *link, const Prompt *prompt, ScriptTraits *traits, Error *error) {
    json_auto_t *reply = NULL;
    TRY(ask((const ReplayLink *)link, prompt, json_object(), &reply, error));
    *traits = (ScriptTraits){.bytes_per_key = json_number_value(json_object_get(reply, "bytes_per_key")),
                             .attends = json_is_true(json_object_get(reply, "attends"))};
    return STATUS_OK;
}

// The request's keys or values, without its padding.
static void write_rows(const Replay *replay, int request, const void *rows, int dim, FILE *file) {
    const AttentionLayer *layer = replay->layer;
    float row[MOST_DIM];
    for (size_t head = 0; head < (size_t)layer->kv_heads; head++)
        for (int key = replay->first_keys[request]; key < layer->keys; key++) {
            const size_t place = ((size_t)request * layer->kv_heads + head) * layer->keys + key;
            dtype_to_float(layer->type, rows, place * dim, (size_t)dim, row);
            fwrite(row, sizeof *row, (size_t)dim, file);
        }
}

static Status write_inputs(const Replay *replay, const Prompt *prompt, FILE *file, Error *error) {
    const AttentionLayer *layer = replay->layer;
    const int request = prompt->slot;
    write_rows(replay, request, layer->k, layer->dim, file);
    write_rows(replay, request, layer->v ? layer->v : layer->k, layer->value_dim, file);
    if (prompt->earlier)
        fwrite(prompt->earlier_q, sizeof(float), (size_t)layer->heads * prompt->earlier * layer->dim, file);
    for (int step = 0; step < replay->steps; step++)
        for (int head = 0; head < layer->heads; head++) {
            float q[MOST_DIM];
            replay_read_query(replay, step, request * layer->heads + head, q);
            fwrite(q, sizeof *q, (size_t)layer->dim, file);
        }
    for (int step = 0; step < replay->steps; step++)
        fwrite(&(int32_t){replay_end(replay, step) - replay->first_keys[request]}, sizeof(int32_t), 1, file);
    if (fflush(file) == 0 && !ferror(file)) return STATUS_OK;
    return FAIL(error, STATUS_FAILED, "cannot write the script's tensors to a temporary file: %s", strerror(errno));
}

static json_t *describe_inputs(const Replay *replay, const Prompt *prompt, Budget budget, FILE *file) {
    const AttentionLayer *layer = replay->layer;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fileno(file));
    json_t *sizes =
        json_pack("{s:i, s:i, s:i, s:i, s:i, s:i, s:i, s:i}", "kv_heads", layer->kv_heads, "group", prompt->cache.group,
                  "keys", layer->keys - replay->first_keys[prompt->slot], "dim", layer->dim, "value_dim",
                  layer->value_dim, "earlier", prompt->earlier, "steps", replay->steps, "prompt_keys", prompt->count);
    json_t *rules = json_pack("{s:i, s:i, s:i, s:s, s:i, s:b}", "budget", budget.keys, "sink", budget.sink, "recent",
                              budget.recent, "group", settings_get(prompt->settings, "group"), "window", layer->window,
                              "has_plain_softmax", layer->softcap == 0 && !layer->sink_logits);
    return json_pack("{s:s, s:f, s:o, s:o}", "file", path, "scale", (double)layer->scale, "sizes", sizes, "rules",
                     rules);
}

static Status read_choices(const Prompt *prompt, const Needs *needs, FILE *file, Arena *arena, ScriptChoices *choices,
                           Error *error) {
    const KvCache *cache = &prompt->cache;
    const size_t keys = (size_t)prompt->steps * decode_lists(cache, needs->rule) * choices->width;
    const size_t values = (size_t)prompt->steps * cache->sequences * cache->group * cache->value_dim;
    choices->lists = ARENA_NEW(arena, int32_t, keys);
    float *output = ARENA_NEW(arena, float, values);
    TRY(arena_check(arena, error));
    if (choices->width < 1 || choices->width > needs->list_length || fseek(file, 0, SEEK_SET) != 0 ||
        fread(choices->lists, sizeof(int32_t), keys, file) != keys)
        return FAIL(error, STATUS_FAILED, "cannot read back what the script chose");
    if (fread(output, sizeof *output, values, file) == values) choices->output = output;
    return STATUS_OK;
}

static void close_file(FILE **file) {
    if (*file) fclose(*file);
}

// The file has no name, so nothing is left behind however the program ends.
static Status choose(const ScriptLink *link, const Prompt *prompt, const Needs *needs, Budget budget, Arena *arena,
                     ScriptChoices *choices, Error *error) {
    const ReplayLink *own = (const ReplayLink *)link;
    SCOPED(close_file) FILE *file = tmpfile();
    if (!file) return FAIL(error, STATUS_FAILED, "cannot make a temporary file: %s", strerror(errno));
    TRY(write_inputs(own->replay, prompt, file, error));
    json_auto_t *reply = NULL;
    TRY(ask(own, prompt, describe_inputs(own->replay, prompt, budget, file), &reply, error));
    *choices = (ScriptChoices){.width = (int)json_integer_value(json_object_get(reply, "width"))};
    return read_choices(prompt, needs, file, arena, choices, error);
}

const ScriptLink *script_link_make(const Replay *replay, const ScriptHost *host, Arena *arena) {
    ReplayLink *made = ARENA_NEW(arena, ReplayLink, 1);
    if (!made) return NULL;
    *made = (ReplayLink){.link = {.describe = describe, .choose = choose}, .replay = replay, .host = host};
    return &made->link;
}
