#include "app/cli/recommend.h"

#include <math.h>
#include <string.h>

#include "app/cli/json.h"
#include "app/cli/print.h"
#include "app/cli/progress_bar.h"
#include "app/cli/warning.h"
#include "engine/replay/plan_file.h"
#include "engine/workloads/formats/pending_file.h"
#include "engine/workloads/model_source.h"
#include "views/command_line.h"
#include "views/table.h"
#include "views/text.h"

static Status read_request(const Arguments *arguments, Arena *arena, RecommendRequest *request, Error *error) {
    int is_time = 0;
    TRY(arguments_word(arguments, "cost", "bytes|time", &is_time, error));
    *request = (RecommendRequest){.lists = arguments->params, .cost = is_time ? "step_us" : "bytes_read"};
    TRY(recommend_require(request, settings_get(&arguments->flags, "require"), arena, error));
    if (arguments_have(arguments, "output")) TRY(pending_file_check(settings_get(&arguments->flags, "output"), error));
    if (model_source_name(arguments->operands[0])) {
        TRY(arguments_model_lists(arguments, &request->lists, error));
        return text_list_add(&request->sources.names, arguments->operands[0], arena, error);
    }
    for (int i = 0; i < arguments->count; i++)
        TRY(workload_expand(arguments->operands[i], &arguments->params, arena, &request->sources, error));
    return STATUS_OK;
}

Status recommend_write_plan(const Arguments *arguments, const Settings *advice, Error *error) {
    const char *path = settings_get(&arguments->flags, "output");
    Settings dense = {0};
    TRY(settings_set(&dense, "method", "dense", error));
    return path ? plan_file_write(advice->used ? advice : &dense, path, error) : STATUS_OK;
}

json_t *json_of_runs(const RunList *runs) {
    json_t *array = json_array();
    for (int i = 0; i < runs->count; i++) json_array_append_new(array, json_of_result(runs->items[i], false));
    return array;
}

static json_t *json_of_recommendation(const Recommendation *found, const TextList *skipped, const Settings *choice) {
    json_t *layers = json_array(), *files = json_array();
    for (int i = 0; i < skipped->count; i++) json_array_append_new(files, json_of_text(skipped->items[i]));
    for (int i = 0; i < found->failing_count; i++)
        json_array_append_new(layers, json_integer(found->failing_layers[i]));
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "choice",
                     choice->used ? json_of_params(choice) : json_null(), "confirmation",
                     json_of_runs(&found->confirmation), "frontier", json_of_runs(&found->frontier), "dense_layers",
                     layers, "cost", json_of_number(choice->used ? found->cost : NAN), "sparse_cost",
                     json_of_number(choice->used ? found->sparse_cost : NAN), "dense_cost",
                     json_of_number(found->dense_cost), "skipped", files);
}

static Status print_frontier(const Recommendation *found, const RecommendRequest *request, Error *error) {
    SCOPED_TABLE(table);
    Names values = {0};
    for (int i = 0; i < request->requirement_count; i++) names_add(&values, request->requirements[i].name);
    names_add(&values, request->cost);
    if (strcmp(request->cost, "step_us") == 0) names_add(&values, "refit_us");
    TRY(table_of_values(RUNS_OF(found->frontier), &values, &table, error));
    puts("The smallest budget at which each candidate met the requirement in the search:\n");
    table_write(&table, TABLE_TEXT, stdout);
    putchar('\n');
    return STATUS_OK;
}

static void print_choice(const Recommendation *found, const RecommendRequest *request, const Settings *choice) {
    char text[PARAM_TEXT_SIZE] = "";
    for (Setting each = {0}; settings_next(choice, &each);)
        text_append(text, sizeof text, "%s--%s %s", *text ? " " : "", each.name, each.value);
    puts("Recommended");
    print_field("setting", "%s", text);
    recommendation_spell_layers(found, text);
    if (*text)
        print_field("keep dense", "layer%s %s, where the requirement is not met", plural(found->failing_count), text);
    const Metric *cost = metric_find(request->cost);
    print_field(cost->label, "%s, against %s for dense attention", format_value(cost->unit, found->cost).text,
                format_value(cost->unit, found->dense_cost).text);
    if (*text)
        print_field("", "(%s with no layer kept dense, which meets it only as a mean)",
                    format_value(cost->unit, found->sparse_cost).text);
    for (int i = 0; i < found->confirmation.count * request->requirement_count; i++) {
        const Result *run = found->confirmation.items[i / request->requirement_count];
        const char *name = request->requirements[i % request->requirement_count].name;
        print_field(i ? "" : "on unseen queries", "%s %.4g in run %lld", name, result_number(run, name),
                    (long long)run->id);
    }
    if (found->rejected)
        print_field("rejected", "%d cheaper setting%s that failed on those queries", found->rejected,
                    plural(found->rejected));
}

static void print_coverage(const Sources *sources) {
    if (!sources->skipped.count) return;
    print_field("covers", "%d workload%s, and not these files", sources->names.count, plural(sources->names.count));
    for (int i = 0; i < sources->skipped.count; i++) print_field(i ? "" : "skipped", "%s", sources->skipped.items[i]);
}

static Status command(const Arguments *arguments, Error *error) {
    SCOPED_ARENA(arena);
    SCOPED_WORKBENCH(workbench);
    SCOPED_RECOMMENDATION(found);
    SCOPED_PROGRESS_BAR(bar, 1);
    RecommendRequest request;
    Settings choice = {0};
    TRY(read_request(arguments, &arena, &request, error));
    if (model_source_name(arguments->operands[0])) return recommend_for_model(arguments, &request, error);
    warn_of_skipped(&request.sources.skipped);
    request.progress = &bar.progress;
    TRY(arguments_open_workbench(arguments, &workbench, error));
    TRY(recommend(&workbench, &request, &found, error));
    progress_bar_clear(&bar);
    for (int i = 0; i < found.confirmation.count; i++) warn_of_reading(found.confirmation.items[i]);
    if (found.confirmation.count) choice = method_choice(&found.confirmation.items[0]->params);
    TRY(recommend_write_plan(arguments, &found.advice, error));
    if (arguments_have(arguments, "json")) {
        json_print(json_of_recommendation(&found, &request.sources.skipped, &choice));
        return STATUS_OK;
    }
    if (found.frontier.count) TRY(print_frontier(&found, &request, error));
    if (choice.used)
        print_choice(&found, &request, &choice);
    else
        puts("Nothing qualifies: no setting that was tried meets the requirement for less than dense attention costs.");
    print_coverage(&request.sources);
    if (arguments_have(arguments, "output")) print_field("plan", "%s", settings_get(&arguments->flags, "output"));
    return STATUS_OK;
}

static const Flag FLAGS[] = {{"require", "CONDITIONS",
                              "what every workload must reach, such as 'mass>=0.9,cosine>0.95'; or a model's mean over "
                              "its prompts, such as 'kl<=0.02'"},
                             {"output", "FILE", "write the advice as a plan, for --plan and SparseAttention", 'o'},
                             {"cost", "WORD", "what to save: bytes|time (bytes)"},
                             FLAG_DB,
                             FLAG_JSON,
                             {0}};

const Command RECOMMEND_COMMAND = {.name = "recommend",
                                   .operands = "WORKLOAD...|model:MODEL",
                                   .summary =
                                       "Finds the cheapest method, hash length and budget that meet a requirement",
                                   .fewest = 1,
                                   .most = ANY_NUMBER,
                                   .flags = FLAGS,
                                   .takes_params = true,
                                   .run = command};
