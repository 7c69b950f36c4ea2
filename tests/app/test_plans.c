// Plans and settings by layer, the scripts that they may name, and folders in the TUI.
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "engine/base/numbers.h"
#include "tests/app/program.h"
#include "tests/app/scripted_ui.h"
#include "tests/check.h"
#include "tests/scratch.h"

#define SAMPLE "sample:smollm2", "--backend", "cpu", "--queries", "2", "--timing", "off"
#define HEAD "{\"format\": \"keysieve-plan\", \"version\": 1, "

static const char *write_file(const char *name, const char *text) {
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
    return path;
}

static void a_plan_gives_each_layer_what_its_flags_would(void **state) {
    (void)state;
    const char *plan = write_file(
        "plan.json",
        "\xEF\xBB\xBF" HEAD "\"params\": {\"method\": \"quest\", \"budget\": 0.01, \"page_keys\": 8},\r\n"
        "\"layers\": {\"27\": {\"budget\": \"8 %\"}, \"8\": {\"method\": \"topk\"}, \"3\": {\"budget\": \"8%\"}}}");
    json_t *run = KEYSIEVE_JSON("run", SAMPLE, "--plan", plan);
    assert_string_equal(json_text_at(run, "params.by-layer"), "3,27:budget=8%;8:method=topk");
    assert_string_equal(json_text_at(run, "facts.unused"), "the setting of layer 3");
    json_t *const alone[] = {
        KEYSIEVE_JSON("run", SAMPLE, "--layer", "8", "--method", "topk"),
        KEYSIEVE_JSON("run", SAMPLE, "--layer", "18", "--method", "quest", "--page-keys", "8", "--budget", "1%"),
        KEYSIEVE_JSON("run", SAMPLE, "--layer", "27", "--method", "quest", "--page-keys", "8", "--budget", "8%"),
    };
    for (int i = 0; i < COUNT_OF(alone); i++)
        assert_near(json_number_at(run, label_of("series.mass_by_layer.y.%d", i).text),
                    json_number_at(alone[i], "metrics.mass"), 0);

    assert_string_equal(json_text_at(KEYSIEVE_JSON("run", SAMPLE, "--plan", plan, "--budget", "3%"), "params.budget"),
                        "3%");
    assert_string_equal(json_text_at(KEYSIEVE_JSON("rerun", "2", "--plan", plan), "params.budget"), "1%");
    assert_int_equal(remove(plan), 0);
    assert_near(json_number_at(KEYSIEVE_JSON("rerun", "1"), "metrics.mass"), json_number_at(run, "metrics.mass"), 0);
}

static void a_faulty_plan_is_refused_with_its_cause(void **state) {
    (void)state;
    static const char *const CASES[][2] = {
        {"{\"params\": {}}", "lacks \"format\""},
        {"{\"format\": \"keysieve-plan\", \"version\": 2}", "\"version\": 1"},
        {HEAD "\"layer\": {}}", "unknown field \"layer\""},
        {HEAD "\n\"params\": {,}}", "line 2"},
        {HEAD "\"params\": {\"bugdet\": 3}}", "did you mean 'budget'"},
        {HEAD "\"params\": {\"source\": \"gen:needle\"}}", "no method has a parameter"},
        {HEAD "\"params\": {\"method\": \"topk\", \"bits\": 32}}", "does not apply to topk"},
        {HEAD "\"layers\": {\"first\": {}}}", "unlike \"first\""},
        {HEAD "\"layers\": {\"8\": {\"method\": \"dense\", \"budget\": 3}}}", "layer 8: --budget does not apply"},
        {HEAD "\"layers\": {\"8\": {\"budget\": 3}, \"08\": {\"budget\": 4}}}", "twice"},
    };
    for (int i = 0; i < COUNT_OF(CASES); i++)
        assert_usage_error(CASES[i][1], "run", SAMPLE, "--plan", write_file("bad.json", CASES[i][0]));
    assert_usage_error("LAYERS:NAME=VALUE", "run", SAMPLE, "--by-layer", "budget=3");
    const char *plan = write_file("plan.json", HEAD "\"params\": {}}");
    assert_usage_error("--plan does not apply", "run", "gen:indexer", "--plan", plan);
}

static void a_script_that_only_a_plan_names_is_not_run(void **state) {
    (void)state;
    char text[PATH_MAX];
    snprintf(text, sizeof text, HEAD "\"params\": {\"method\": \"python\", \"script\": \"%s\"}}",
             write_file("theirs.py", ""));
    assert_usage_error("runs only when you name it", "run", SAMPLE, "--plan", write_file("plan.json", text));
}

static void the_advice_of_recommend_can_be_applied(void **state) {
    (void)state;
    const char *plan = scratch_path("advice.json");
    json_t *found = KEYSIEVE_JSON("recommend", "sample:smollm2", "--backend", "cpu", "--queries", "4", "--method",
                                  "topk", "--require", "mass>=0.9", "-o", plan);
    json_t *run = KEYSIEVE_JSON("run", SAMPLE, "--plan", plan);
    assert_string_equal(json_text_at(run, "params.by-layer"), "8:method=dense");
    assert_near(json_number_at(run, "metrics.bytes_read"), json_number_at(found, "cost"), 1);
}

static void the_tui_opens_a_folder_of_captures(void **state) {
    assert_int_equal(mkdir(scratch_path("captures"), 0777), 0);
    static const char *const DEPTHS[] = {"20%", "80%"};
    for (int i = 0; i < COUNT_OF(DEPTHS); i++) {
        const char *path = scratch_path(label_of("captures/%c.safetensors", 'a' + i).text);
        assert_int_equal(KEYSIEVE("generate", "gen:needle", "--keys", "256", "--depth", DEPTHS[i], "-o", path).status,
                         0);
    }
    Ui *ui = *state = scripted_ui_open("backend=cpu timing=off keys=256");
    assert_ok(explore_change(ui, "source", scratch_path("captures")));
    assert_contains(scripted_ui_screen(ui, 140, 40, (Look){0}), "the first of 2 files");
    replay(ui, "k k k k k k k k Right");
    const char *screen = scripted_ui_screen(ui, 140, 40, (Look){0});
    assert_contains(screen, "b.safetensors");
    assert_contains(screen, "Needle retention by keys and depth");
    assert_int_equal(ui->explore.pane_set.panes[PANE_MAP].chart.y.count, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_plan_gives_each_layer_what_its_flags_would, program_use_new_database),
        cmocka_unit_test_setup(a_faulty_plan_is_refused_with_its_cause, program_use_new_database),
        cmocka_unit_test_setup(a_script_that_only_a_plan_names_is_not_run, program_use_new_database),
        cmocka_unit_test_setup(the_advice_of_recommend_can_be_applied, program_use_new_database),
        cmocka_unit_test_teardown(the_tui_opens_a_folder_of_captures, scripted_ui_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
