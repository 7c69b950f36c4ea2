// CompressKV: only a layer's best retrieval heads vote, and one set of keys serves all its KV heads.
#include <stdio.h>

#include "engine/base/numbers.h"
#include "engine/base/rank.h"
#include "engine/methods/eviction/eviction.h"
#include "engine/methods/registry.h"

enum { POOL_REACH = 2, SINK = 4 };

static const Param PARAMS[] = {
    VOTE_WINDOW_PARAM("8"),
    {"voting-heads", PARAM_COUNT, STAGE_INDEX, "4", 1, MOST_HEADS, NULL, "1|2|4|8|16", "heads",
     "the layer's best retrieval heads, which vote"},
    {"calibration", PARAM_PATH, STAGE_INDEX, "none", .words = "none",
     .help = "a workload with needles, by whose mass on them the heads are ranked"},
    {"layer-budgets", PARAM_TEXT, STAGE_PLAN, "uniform", .words = "uniform",
     .help = "keys for each of the model's layers, such as 512,256,128, in place of the budget"},
    {0},
};

// Without needles, a head counts as retrieving if it attends to keys that are neither first nor last.
static Status rate_heads(const Prompt *prompt, const Ballot *ballot, int heads, float *ratings, Error *error) {
    if (!settings_is(prompt->settings, "calibration", "none"))
        return prompt->files->needle_mass(settings_get(prompt->settings, "calibration"), prompt->layer, heads, ratings,
                                          error);
    for (int head = 0; head < prompt->cache.sequences * prompt->cache.group; head++)
        for (int key = SINK; key < ballot->open; key++)
            ratings[head % heads] += ballot->votes[(size_t)head * ballot->open + key];
    return STATUS_OK;
}

static void add_pooled(const float *votes, int open, float *merit) {
    for (int key = 0; key < open; key++)
        for (int near = MAX(key - POOL_REACH, 0); near < MIN(key + POOL_REACH + 1, open); near++)
            merit[key] += votes[near];
}

static Status build_index(const Prompt *prompt, Arena *arena, void **index, Error *error) {
    Ballot *ballot = NULL;
    TRY(ballot_count(prompt, arena, &ballot, error));
    const int heads = prompt->cache.kv_heads * prompt->cache.group;
    const int voting = settings_int(prompt->settings, "voting-heads", 1);
    const size_t open = (size_t)ballot->open;
    float ratings[MOST_HEADS] = {0};
    Rank ranks[MOST_HEADS];
    TRY(rate_heads(prompt, ballot, heads, ratings, error));
    for (int head = 0; head < heads; head++) ranks[head] = rank_of(ratings[head], head);
    ranks_sort(ranks, heads);
    for (int sequence = 0; sequence < prompt->cache.sequences; sequence++)
        for (int i = 0; i < MIN(voting, heads); i++)
            add_pooled(ballot->votes + (sequence / prompt->cache.kv_heads * heads + rank_key(ranks[i])) * open,
                       ballot->open, ballot->merit + sequence * open);
    *index = ballot;
    return STATUS_OK;
}

static Status read_layer_budget(const char *list, int layer, int *budget, Error *error) {
    static const Param ONE = {"layer-budgets", PARAM_COUNT, .low = 1, .high = MOST_KEYS};
    int count = 0;
    for (const char *text = list;; text++) {
        char item[PARAM_TEXT_SIZE], keys[PARAM_TEXT_SIZE];
        text += snprintf(item, sizeof item, "%.*s", (int)strcspn(text, ","), text);
        if (param_parse(&ONE, item, keys, error) != STATUS_OK)
            return FAIL(error, STATUS_BAD_INPUT, "--layer-budgets takes counts between commas, or uniform, not '%s'",
                        list);
        if (count++ == layer) *budget = (int)param_amount_up(keys, 0);
        if (!*text) break;
    }
    if (layer < count) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "--layer-budgets has %d counts, and none for layer %d", count, layer);
}

static Status make_plan(const Prompt *prompt, const void *index, const Needs *needs, Arena *arena, Allotment *allotment,
                        Error *error) {
    (void)needs;
    if (!settings_is(prompt->settings, "layer-budgets", "uniform"))
        TRY(read_layer_budget(settings_get(prompt->settings, "layer-budgets"), prompt->layer, &allotment->asked,
                              error));
    return eviction_plan(prompt, index, allotment->asked, arena, allotment, error);
}

const Method COMPRESSKV_METHOD = {
    .name = "compresskv",
    .kind = KIND_ATTENTION,
    .revision = 2,
    .params = {BUDGET_PARAMS, PARAMS},
    .untuned = true,
    .departure =
        "layer budgets are given, not derived; without --calibration heads are ranked by their mass on far keys",
    .attention = {.describe = eviction_describe, .index = build_index, .plan = make_plan, .step = eviction_step},
};
