#include "engine/base/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/param.h"

static bool append(Settings *settings, const char *text) {
    const size_t size = strlen(text) + 1;
    if (size > sizeof settings->text - (size_t)settings->used) return false;
    memcpy(settings->text + settings->used, text, size);
    settings->used += (int)size;
    return true;
}

// Copies the settings with one value replaced or, if it is NULL, left out.
static bool rewrite(Settings *settings, const char *name, const char *value) {
    Settings changed = {0};
    bool fits = true;
    for (Setting each = {0}; settings_next(settings, &each);) {
        const char *kept = strcmp(each.name, name) == 0 ? value : each.value;
        if (kept) fits = fits && append(&changed, each.name) && append(&changed, kept);
    }
    if (fits) *settings = changed;
    return fits;
}

Status settings_set(Settings *settings, const char *name, const char *value, Error *error) {
    const int used = settings->used;
    if (!value || settings_get(settings, name) ? rewrite(settings, name, value)
                                               : append(settings, name) && append(settings, value))
        return STATUS_OK;
    settings->used = used;
    return FAIL(error, STATUS_BAD_INPUT, "with --%s the settings are over %zu bytes long", name, sizeof settings->text);
}

Status settings_set_integer(Settings *settings, const char *name, int64_t value, Error *error) {
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, value);
    return settings_set(settings, name, text, error);
}

void settings_remove(Settings *settings, const char *name) {
    rewrite(settings, name, NULL);
}

Status settings_merge(Settings *settings, const Settings *from, Error *error) {
    for (Setting each = {0}; settings_next(from, &each);) TRY(settings_set(settings, each.name, each.value, error));
    return STATUS_OK;
}

const char *settings_get(const Settings *settings, const char *name) {
    for (Setting each = {0}; settings_next(settings, &each);)
        if (strcmp(each.name, name) == 0) return each.value;
    return NULL;
}

bool settings_is(const Settings *settings, const char *name, const char *value) {
    const char *found = settings_get(settings, name);
    return found && strcmp(found, value) == 0;
}

double settings_number(const Settings *settings, const char *name, double otherwise) {
    const char *text = settings_get(settings, name);
    double number = 0;
    return text && param_number(text, &number) ? number : otherwise;
}

int settings_int(const Settings *settings, const char *name, int otherwise) {
    const double number = settings_number(settings, name, otherwise);
    return number >= INT32_MIN && number <= INT32_MAX ? (int)number : otherwise;
}

bool settings_next(const Settings *settings, Setting *setting) {
    const char *name = setting->name ? setting->value + strlen(setting->value) + 1 : settings->text;
    if (name >= settings->text + settings->used) return false;
    *setting = (Setting){.name = name, .value = name + strlen(name) + 1};
    return true;
}

bool settings_equal(const Settings *a, const Settings *b) {
    for (Setting each = {0}; settings_next(a, &each);)
        if (!settings_is(b, each.name, each.value)) return false;
    return a->used == b->used;
}
