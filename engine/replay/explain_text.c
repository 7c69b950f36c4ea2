#include "engine/replay/explain_text.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/workloads/formats/recording.h"
#include "engine/workloads/formats/token_text.h"

enum { TOKENS_BEFORE = 8, TOKENS_AFTER = 8, MOST_TOKEN_BYTES = 48 };

static Status add_passage(const TokenText *text, const char *name, int key, int last, Settings *facts, Error *error) {
    if (key >= text->count) return STATUS_OK;
    char passage[(TOKENS_BEFORE + 1 + TOKENS_AFTER) * (MOST_TOKEN_BYTES + 2)] = "";
    for (int token = MAX(key - TOKENS_BEFORE, 0); token <= MIN(last, text->count - 1); token++) {
        const size_t used = strlen(passage);
        const char *mark = token == key ? PASSAGE_MARK : "";
        snprintf(passage + used, sizeof passage - used, "%s%.*s%s", mark, MOST_TOKEN_BYTES, text->tokens[token], mark);
    }
    return settings_set(facts, name, passage, error);
}

Status explain_add_text(const Recording *recording, Result *explanation, Error *error) {
    const Series *missed = result_series(explanation, "missed_keys");
    if (!recording || !missed) return STATUS_OK;
    SCOPED_ARENA(arena);
    TokenText text;
    TRY(token_text_read(&recording->set, &arena, &text, error));
    const int query = (int)values_get(&explanation->metrics, "query");
    TRY(add_passage(&text, "query_text", query, query, &explanation->facts, error));
    for (int i = 0; i < missed->count; i++) {
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "missed_%d", i);
        const int key = (int)missed->x[i];
        TRY(add_passage(&text, name, key, MIN(key + TOKENS_AFTER, query), &explanation->facts, error));
    }
    return STATUS_OK;
}
