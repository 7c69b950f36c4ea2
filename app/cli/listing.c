#include "app/cli/listing.h"

#include "app/cli/json.h"
#include "db/annotate.h"
#include "db/run_list.h"
#include "engine/base/numbers.h"

enum { PAGE_SIZE = 64 };

// Reads the page that starts at `first`.
static Status load_page(Store *store, RunIds ids, int first, RunList *page, Error *error) {
    return run_list_reload_values(page, store, (RunIds){MIN(PAGE_SIZE, ids.count - first), ids.ids + first}, error);
}

// The runs are read three times: for the columns, for their widths, which CSV does without, and to be written.
Status listing_write_table(Store *store, RunIds ids, bool compact, TableFormat format, FILE *file, Error *error) {
    SCOPED_RUN_LIST(page);
    SCOPED_RUN_SUMMARY(summary);
    summary.copies_names = true;
    for (int first = 0; first < ids.count; first += PAGE_SIZE) {
        TRY(load_page(store, ids, first, &page, error));
        for (int i = 0; i < page.count; i++) run_summary_add(&summary, page.items[i]);
    }
    TRY(arena_check(&summary.arena, error));
    const RunColumns columns = table_choose_columns(&summary, compact);
    TableLayout layout = {0};
    for (int is_writing = format == TABLE_CSV; is_writing <= 1; is_writing++)
        for (int first = 0; first < ids.count && !ferror(file); first += PAGE_SIZE) {
            SCOPED_TABLE(part);
            TRY(load_page(store, ids, first, &page, error));
            TRY(table_with_columns(RUNS_OF(page), &columns, &part, error));
            if (is_writing)
                table_write_part(&part, &layout, format, first == 0, first + PAGE_SIZE >= ids.count, file);
            else
                table_measure(&part, &layout);
        }
    return STATUS_OK;
}

Status listing_print_run(Store *store, const Result *run, bool with_series, Error *error) {
    SCOPED_ARENA(arena);
    Annotation annotation;
    Names names = {0};
    TRY(store_annotation(store, run->id, &arena, &annotation, error));
    TRY(names_add_list(&names, annotation.tags, &arena, error));
    json_t *object = json_of_result(run, with_series), *tags = names.count ? json_array() : NULL;
    for (int i = 0; i < names.count; i++) json_array_append_new(tags, json_of_text(names.items[i]));
    if (tags) json_object_set_new(object, "tags", tags);
    if (*annotation.note) json_object_set_new(object, "note", json_of_text(annotation.note));
    json_print(object);
    return STATUS_OK;
}

Status listing_print_json(Store *store, RunIds ids, bool with_series, Error *error) {
    SCOPED_RESULT(result);
    putchar('[');
    for (int i = 0; i < ids.count; i++) {
        TRY((with_series ? store_load : store_load_values)(store, ids.ids[i], &result, error));
        if (i) putchar(',');
        TRY(listing_print_run(store, &result, with_series, error));
    }
    puts("]");
    return STATUS_OK;
}
