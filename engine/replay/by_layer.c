#include "engine/replay/by_layer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/spelling.h"
#include "engine/base/value_list.h"
#include "engine/replay/catalog.h"

static const Param LAYERS = {"by-layer", PARAM_COUNT, .low = 0, .high = MOST_LAYERS - 1, .is_set = true};

// One entry of the text: some layers, and what they have of their own.
typedef struct {
    char layers[PARAM_TEXT_SIZE]; // canonical, as in "0,1"
    char params[PARAM_TEXT_SIZE]; // as in "budget=8%,bits=128"
} LayerEntry;

// Reads the entry that `*rest` starts with, and moves past it.
static Status read_entry(const char **rest, LayerEntry *entry, Error *error) {
    const int length = (int)strcspn(*rest, ";");
    const int colon = (int)strcspn(*rest, ":;");
    if (colon == length)
        return FAIL(error, STATUS_BAD_INPUT, "--by-layer takes LAYERS:NAME=VALUE, as in '7:budget=8%%', not '%.*s'",
                    length, *rest);
    char typed[PARAM_TEXT_SIZE];
    snprintf(typed, sizeof typed, "%.*s", colon, *rest);
    snprintf(entry->params, sizeof entry->params, "%.*s", length - colon - 1, *rest + colon + 1);
    *rest += length + ((*rest)[length] == ';');
    return value_parse(&LAYERS, typed, entry->layers, error);
}

static Status read_params(char *text, Settings *own, Error *error) {
    for (char *pair = NULL; (pair = strtok_r(text, ",", &text));) {
        char *equals = strchr(pair, '=');
        if (!equals) return FAIL(error, STATUS_BAD_INPUT, "--by-layer takes NAME=VALUE, not '%s'", pair);
        *equals = '\0';
        const char *name = spelling_trim(pair);
        if (settings_get(own, name)) return FAIL(error, STATUS_BAD_INPUT, "--by-layer gives a layer %s twice", name);
        TRY(settings_set(own, name, spelling_trim(equals + 1), error));
    }
    return STATUS_OK;
}

Status by_layer_own(const Settings *resolved, int layer, Settings *own, Error *error) {
    *own = (Settings){0};
    for (const char *rest = settings_get(resolved, "by-layer"); rest && *rest;) {
        LayerEntry entry;
        TRY(read_entry(&rest, &entry, error));
        if (value_set_has(entry.layers, layer)) TRY(read_params(entry.params, own, error));
    }
    return STATUS_OK;
}

int by_layer_next(const Settings *resolved, int layer) {
    int next = -1;
    LayerEntry entry;
    const char *rest = settings_get(resolved, "by-layer");
    while (rest && *rest && read_entry(&rest, &entry, &(Error){0}) == STATUS_OK)
        for (char *number = entry.layers; *number; number += *number == ',') {
            const int each = (int)strtol(number, &number, 10);
            if (each > layer && (next < 0 || each < next)) next = each;
        }
    return next;
}

static Status spell_params(const Settings *own, Arena *arena, const char **text, Error *error) {
    *text = "";
    for (Setting each = {0}; *text && settings_next(own, &each);) {
        if (strpbrk(each.value, ",;"))
            return FAIL(error, STATUS_BAD_INPUT, "a layer's own %s may hold no comma or semicolon: '%s'", each.name,
                        each.value);
        *text = arena_print(arena, "%s%s%s=%s", *text, **text ? "," : "", each.name, each.value);
    }
    return arena_check(arena, error);
}

Status by_layer_add(Settings *settings, int layer, const Settings *own, Error *error) {
    if (!own->used) return STATUS_OK;
    SCOPED_ARENA(arena);
    const char *params = NULL;
    TRY(spell_params(own, &arena, &params, error));
    const char *text = settings_get(settings, "by-layer") ? settings_get(settings, "by-layer") : "";
    const char *ended = arena_print(&arena, "%s;", text);
    const char *sought = arena_print(&arena, ":%s;", params);
    TRY(arena_check(&arena, error));
    const char *same = strstr(ended, sought);
    const char *joined = same
                             ? arena_print(&arena, "%.*s,%d%s", (int)(same - ended), text, layer, text + (same - ended))
                             : arena_print(&arena, "%s%d:%s", *text ? ended : "", layer, params);
    TRY(arena_check(&arena, error));
    if (strlen(joined) >= PARAM_TEXT_SIZE)
        return FAIL(error, STATUS_BAD_INPUT, "the layers' own settings are over %d bytes long", PARAM_TEXT_SIZE - 1);
    return settings_set(settings, "by-layer", joined, error);
}

static bool names_other_method(const Settings *resolved, const Settings *own) {
    const char *method = settings_get(own, "method");
    return method && !spelling_matches(method, settings_get(resolved, "method"));
}

static Status apply_own(const Settings *resolved, const Settings *own, Settings *settings, Error *error) {
    Settings given = names_other_method(resolved, own) ? catalog_without_method(resolved) : *resolved;
    settings_remove(&given, "by-layer");
    TRY(settings_merge(&given, own, error));
    const ParamList all = catalog_all();
    for (Setting each = {0}; settings_next(own, &each);) {
        const Param *row = catalog_find(&all, each.name);
        if (row && (!catalog_is_of_method(row) || param_word_index("plan|by-layer|script", each.name) >= 0))
            return FAIL(error, STATUS_BAD_INPUT, "--%s is for the whole run, and not for one layer", each.name);
    }
    TRY(catalog_resolve(&given, KIND_ATTENTION, settings, error));
    for (Setting each = {0}; settings_next(own, &each);)
        if (!settings_get(settings, each.name))
            return FAIL(error, STATUS_BAD_INPUT, "--%s does not apply to %s", each.name,
                        settings_get(settings, "method"));
    return STATUS_OK;
}

Status by_layer_settings(const Settings *resolved, int layer, Settings *settings, Error *error) {
    Settings own;
    TRY(by_layer_own(resolved, layer, &own, error));
    const Status status = apply_own(resolved, &own, settings, error);
    if (status != STATUS_OK) error_add_context(error, "layer %d", layer);
    return status;
}

// Finds the layer's own parameters that differ from what it would inherit, in their canonical spelling and in the
// catalog's order.
static Status find_changes(const Settings *resolved, int layer, Settings *changes, Error *error) {
    Settings own;
    Settings settings;
    TRY(by_layer_own(resolved, layer, &own, error));
    TRY(by_layer_settings(resolved, layer, &settings, error));
    const bool inherits = !names_other_method(resolved, &own);
    for (Setting each = {0}; settings_next(&settings, &each);)
        if (settings_get(&own, each.name) && !(inherits && settings_is(resolved, each.name, each.value)))
            TRY(settings_set(changes, each.name, each.value, error));
    return STATUS_OK;
}

Status by_layer_resolve(Settings *resolved, Error *error) {
    if (!settings_get(resolved, "by-layer")) return STATUS_OK;
    const Settings typed = *resolved;
    TRY(by_layer_own(&typed, -1, &(Settings){0}, error)); // This reads every entry, and so finds a malformed one.
    settings_remove(resolved, "by-layer");
    for (int layer = -1; (layer = by_layer_next(&typed, layer)) >= 0;) {
        Settings changes = {0};
        TRY(find_changes(&typed, layer, &changes, error));
        TRY(by_layer_add(resolved, layer, &changes, error));
    }
    return STATUS_OK;
}
