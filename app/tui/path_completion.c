// Offers files and folders to complete a path in the line editor.
#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "app/tui/line_editor.h"
#include "engine/base/param.h"

static const char *typed(const LineEditor *editor) {
    return editor->suggested ? "" : editor->text;
}

void line_editor_offer(LineEditor *editor, const char *text, const char *note) {
    if (editor->offer_count == MOST_OFFERS || !*text || strncmp(text, typed(editor), strlen(typed(editor))) != 0)
        return;
    editor->offers[editor->offer_count].text = arena_copy_text(&editor->arena, text);
    editor->offers[editor->offer_count].note = note ? arena_copy_text(&editor->arena, note) : NULL;
    if (!editor->arena.refused_by) editor->offer_count++;
}

void line_editor_offer_words(LineEditor *editor, const char *words) {
    char word[PARAM_TEXT_SIZE];
    for (int i = 0; param_word_at(words, i, word); i++) line_editor_offer(editor, word, NULL);
}

void path_expand(const char *path, char expanded[PATH_MAX]) {
    const char *home = strncmp(path, "~/", 2) == 0 ? getenv("HOME") : NULL;
    snprintf(expanded, PATH_MAX, "%s%s", home ? home : "", path + (home != NULL));
}

static bool is_folder(DIR *folder, const struct dirent *entry) {
    struct stat status;
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN) return entry->d_type == DT_DIR;
    return fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode);
}

static int compare_offers(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

void line_editor_offer_paths(LineEditor *editor, const char *endings) {
    const char *text = typed(editor), *slash = strrchr(text, '/'), *stem = slash ? slash + 1 : text;
    const int folder_length = (int)(stem - text), first = editor->offer_count;
    char path[PATH_MAX], expanded[PATH_MAX];
    snprintf(path, sizeof path, "%.*s.", folder_length, text);
    path_expand(path, expanded);
    DIR *folder = opendir(expanded);
    if (!folder) return;
    for (const struct dirent *entry = NULL; editor->offer_count < MOST_OFFERS && (entry = readdir(folder));) {
        const char *name = entry->d_name, *dot = strrchr(name, '.');
        if (strncmp(name, stem, strlen(stem)) != 0 || (*name == '.' && *stem != '.') || strcmp(name, ".") == 0)
            continue;
        const bool opens = is_folder(folder, entry);
        snprintf(path, sizeof path, "%.*s%s%s", folder_length, text, name, opens ? "/" : "");
        if (opens || !endings || (dot && param_word_index(endings, dot) >= 0)) line_editor_offer(editor, path, NULL);
    }
    closedir(folder);
    qsort(editor->offers + first, (size_t)(editor->offer_count - first), sizeof *editor->offers, compare_offers);
}
