// recommend model:NAME
#include "app/cli/json.h"
#include "app/cli/print.h"
#include "app/cli/progress_bar.h"
#include "app/cli/recommend.h"
#include "app/cli/verdict.h"
#include "app/cli/warning.h"
#include "engine/base/input_files.h"
#include "engine/base/value_list.h"
#include "engine/workloads/formats/pending_file.h"
#include "experiments/model/recommend.h"
#include "views/command_line.h"
#include "views/model/scoreboard.h"
#include "views/text.h"

static void tell(void *bar, const char *doing) {
    progress_bar_clear(bar);
    text_write(stderr, doing);
    fputc('\n', stderr);
}

static json_t *json_of_verdict(const ModelRecommendation *found, const Verdict *verdict) {
    const Settings choice = verdict->meets ? method_choice(&verdict->chosen.items[0]->params) : (Settings){0};
    return json_pack("{s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:o}", "choice",
                     choice.used ? json_of_params(&choice) : json_null(), "advice",
                     verdict->prefers_dense ? "dense" : "sparse", "verdict", json_of_text(verdict->headline),
                     "confirmation", json_of_runs(&found->confirmation), "frontier", json_of_runs(&found->searched),
                     "throughput", found->speed.id ? json_of_result(&found->speed, false) : json_null(), "cost",
                     json_of_number(runs_mean(RUNS_OF(found->confirmation), "bytes_read").mean), "dense_cost",
                     json_of_number(runs_mean(RUNS_OF(found->dense), "bytes_read").mean));
}

static Status print_search(const ModelRecommendation *found, Error *error) {
    SCOPED_SCOREBOARD(board);
    SCOPED_TABLE(table);
    for (int i = 0; i < found->searched.count; i++) TRY(scoreboard_add(&board, found->searched.items[i], error));
    TRY(scoreboard_finish(&board, error));
    TRY(table_of_settings(&board, false, &table, error));
    printf("Replays narrowed %d settings to these, which the model ran on the search's tokens:\n\n", found->replayed);
    table_write(&table, TABLE_TEXT, stdout);
    putchar('\n');
    return STATUS_OK;
}

static Status print_findings(const Arguments *arguments, const ModelRecommendation *found, const Verdict *verdict,
                             Error *error) {
    if (found->searched.count) TRY(print_search(found, error));
    print_verdict(verdict);
    if (found->confirmation.count) print_paragraph("Confirmed", "On tokens that the search did not see.");
    if (found->rejected)
        print_field("Rejected", "%d setting%s that failed on the unseen tokens.", found->rejected,
                    plural(found->rejected));
    if (arguments_have(arguments, "output"))
        print_field("Plan", "%s%s", settings_get(&arguments->flags, "output"),
                    verdict->meets ? "" : ", which is dense attention");
    print_field("Report", "keysieve report sweep=%s -o DIR", found->id.text);
    return STATUS_OK;
}

// Python reads the texts and the prompts, so the program has to be told that they are inputs.
static Status protect_inputs(const Arguments *arguments, const Settings *lists, Error *error) {
    SCOPED_ARENA(arena);
    const ParamList rows = catalog_all();
    for (Setting each = {0}; settings_next(lists, &each);) {
        const Param *row = catalog_find(&rows, each.name);
        ValueList paths = {0};
        if (row->type == PARAM_PATH) TRY(value_list_parse(row, each.value, &arena, &paths, error));
        for (int i = 0; i < paths.count; i++) input_files_add(paths.values[i]);
    }
    return arguments_have(arguments, "output") ? pending_file_check(settings_get(&arguments->flags, "output"), error)
                                               : STATUS_OK;
}

Status recommend_for_model(const Arguments *arguments, const RecommendRequest *request, Error *error) {
    SCOPED_WORKBENCH(workbench);
    SCOPED_MODEL_RECOMMENDATION(found);
    SCOPED_RUN_LIST(runs);
    SCOPED_VERDICT(verdict);
    SCOPED_PROGRESS_BAR(bar, 1);
    RecommendRequest watched = *request;
    watched.progress = &bar.progress;
    watched.tell = tell;
    TRY(protect_inputs(arguments, &request->lists, error));
    TRY(arguments_open_workbench(arguments, &workbench, error));
    TRY(recommend_model(&workbench, &watched, &found, error));
    progress_bar_clear(&bar);
    for (int i = 0; i < found.confirmation.count; i++) warn_of_reading(found.confirmation.items[i]);
    if (found.confirmation.count && !found.speed.id)
        print_warning("the choice was not timed: %s", found.why_untimed.message);
    TRY(model_recommendation_runs(&found, &runs, error));
    TRY(verdict_of_runs(RUNS_OF(runs), request->required, &verdict, error));
    TRY(recommend_write_plan(arguments, verdict.meets ? &verdict.chosen.items[0]->params : &(Settings){0}, error));
    if (!arguments_have(arguments, "json")) return print_findings(arguments, &found, &verdict, error);
    json_print(json_of_verdict(&found, &verdict));
    return STATUS_OK;
}
