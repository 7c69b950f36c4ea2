#include "engine/base/system.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"

bool system_field(const char *path, const char *name, char *value, size_t size) {
    FILE *file = fopen(path, "re");
    if (!file) return false;
    char line[512];
    const char *colon = NULL;
    while (!colon && fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0) colon = strchr(line, ':');
    fclose(file);
    if (!colon) return false;
    const char *text = colon + 1 + strspn(colon + 1, " \t");
    snprintf(value, size, "%.*s", (int)strcspn(text, "\n"), text);
    return true;
}

static size_t kibibyte_field(const char *root, const char *file, const char *name, size_t otherwise) {
    char path[PATH_MAX], value[32];
    snprintf(path, sizeof path, "%s/proc/%s", root, file);
    return system_field(path, name, value, sizeof value) ? strtoull(value, NULL, 10) * 1024 : otherwise;
}

// No file, or the word "max" in it, means no limit.
static size_t read_limit(const char *path) {
    FILE *file = fopen(path, "re");
    if (!file) return SIZE_MAX;
    char text[32], *end = text;
    const size_t limit = fgets(text, sizeof text, file) ? strtoull(text, &end, 10) : 0;
    fclose(file);
    return end == text ? SIZE_MAX : limit;
}

// The limits of a group's ancestors bind it too. A container may see only the topmost, which is then its own.
static size_t limit_of_group(const char *root, bool is_unified, char *group) {
    size_t limit = SIZE_MAX;
    for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
        char path[PATH_MAX];
        *end = '\0';
        snprintf(path, sizeof path, "%s/sys/fs/cgroup%s%s/memory.%s", root, is_unified ? "" : "/memory", group,
                 is_unified ? "max" : "limit_in_bytes");
        const size_t own = read_limit(path);
        limit = MIN(limit, own);
    }
    return limit;
}

static size_t control_group_limit(const char *root) {
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file) return SIZE_MAX;
    size_t limit = SIZE_MAX;
    while (fgets(line, sizeof line, file)) {
        char *group = strchr(line, '/');
        const bool is_unified = strncmp(line, "0::", 3) == 0;
        if (!group || (!is_unified && !strstr(line, ":memory:"))) continue;
        const size_t own = limit_of_group(root, is_unified, group);
        limit = MIN(limit, own);
    }
    fclose(file);
    return limit;
}

size_t system_memory(const char *root) {
    const size_t machine = kibibyte_field(root, "meminfo", "MemAvailable", SIZE_MAX / 2) +
                           kibibyte_field(root, "self/status", "RssAnon", 0);
    const size_t group = control_group_limit(root);
    return MIN(machine, group);
}

Status system_check_memory(const char *what, double bytes, Error *error) {
    const double memory = (double)system_memory("");
    if (bytes <= memory) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "%s needs %.1f GiB of memory and %.1f GiB are free", what, bytes / (1 << 30),
                memory / (1 << 30));
}
