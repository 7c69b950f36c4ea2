// Explore shows one run, so of several files it takes one at a time.
#include <string.h>

#include "app/tui/explore.h"
#include "engine/workloads/model_source.h"
#include "experiments/grid.h"

static Status list_model_files(const Settings *given, FileList *files, Error *error) {
    files->name = settings_get(given, "prompts") ? "prompts" : "text";
    const char *typed = settings_get(given, files->name);
    ValueList list = {0};
    if (typed)
        TRY(value_list_parse(&(Param){.name = files->name, .type = PARAM_PATH}, typed, &files->arena, &list, error));
    files->paths = (TextList){.count = list.count, .items = list.values};
    return STATUS_OK;
}

static Status list_captures(Explore *explore, const Settings *given, FileList *files, Error *error) {
    Sources sources = {0};
    TRY(workload_expand(settings_get(given, "source"), given, &files->arena, &sources, error));
    files->name = "source";
    files->paths = sources.names;
    char skipped[sizeof explore->notice.message / 2];
    text_list_join(&sources.skipped, "; ", skipped, sizeof skipped);
    if (sources.skipped.count) error_describe(&explore->notice, "skipped: %s", skipped);
    return STATUS_OK;
}

static void file_list_free(FileList *files) {
    arena_free(&files->arena);
}

Status explore_spread_files(Explore *explore, Settings *given, Error *error) {
    SCOPED(file_list_free) FileList files = {0};
    const bool is_model = model_source_name(settings_get(given, "source")) != NULL;
    TRY(is_model ? list_model_files(given, &files, error) : list_captures(explore, given, &files, error));
    for (int i = files.paths.count - 1; i >= 0; i--) {
        TRY(settings_set(given, files.name, files.paths.items[i], error));
        TRY(workbench_make_paths_absolute(given, error));
        files.paths.items[i] = arena_copy_text(&files.arena, settings_get(given, files.name));
    }
    TRY(arena_check(&files.arena, error));
    if (files.paths.count < 2) return STATUS_OK;
    files.are_needles = !is_model && grid_place_recording(given, &(Settings){0}, &(Error){0}) == STATUS_OK;
    files.are_needles &= files.paths.count <= MOST_PLANNED_TASKS - 2 * MOST_TRACES - 4; // The curves need tasks too.
    if (!*explore->notice.message)
        error_describe(&explore->notice, "this is the first of %d files; left and right on '%s' step through them",
                       files.paths.count, files.name);
    const FileList replaced = explore->files;
    explore->files = files;
    files = replaced;
    return STATUS_OK;
}

int explore_file_place(const Explore *explore, const char *name) {
    const FileList *files = &explore->files;
    for (int place = 0; files->name && strcmp(files->name, name) == 0 && place < files->paths.count; place++)
        if (settings_is(&explore->settings, name, files->paths.items[place])) return place;
    return -1;
}
