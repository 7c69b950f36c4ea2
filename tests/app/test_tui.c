// What the TUI's actions do, through its keys.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "tests/app/scripted_ui.h"
#include "tests/check.h"
#include "tests/scratch.h"

static const char MADE_UP[] = "backend=cuda keys=8192";

static const char *screen(Ui *ui) {
    return scripted_ui_screen(ui, 140, 40, (Look){true, true});
}

static const char *setting(const Ui *ui, const char *name) {
    const char *value = settings_get(&ui->explore.settings, name);
    return value ? value : "(unset)";
}

static int stored_runs(Ui *ui, const char *filter) {
    SCOPED_ARENA(arena);
    RunIds found;
    assert_ok(store_find(ui->store, &(RunQuery){&filter, 1}, &arena, &found, &test_error));
    return found.count;
}

static void changes_undo_without_running_anything_again(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    replay(ui, "Enter\ntype 2k\nEnter k k Left");
    assert_string_equal(setting(ui, "budget"), "2048");
    assert_string_equal(setting(ui, "bits"), "48");
    const int runs = stored_runs(ui, "id>0");
    replay(ui, "u u");
    assert_string_equal(setting(ui, "budget"), "2%");
    assert_int_equal(stored_runs(ui, "id>0"), runs);
    assert_contains(screen(ui), "Result #1 ");
    replay(ui, "u");
    assert_contains(screen(ui), "nothing to undo");
}

static void a_file_captured_again_is_run_again_and_told_from_the_baseline(void **state) {
    const char *path = scratch_copy("capture", TEST_DATA "/same/clean.safetensors");
    Ui *ui = *state = scripted_ui_open("backend=cpu timing=off method=topk source=sample:smollm2 layer=8 queries=1");
    replay(ui, label_of(":open %s", path).text);
    replay(ui, "b");
    assert_true(settings_is(&ui->explore.shown.facts, "keys", "96"));
    scratch_copy("capture", TEST_DATA "/version1/workload.safetensors");
    replay(ui, "Right Left");
    assert_true(settings_is(&ui->explore.shown.facts, "keys", "64"));
    assert_contains(screen(ui), "other data");
    replay(ui, ":compare");
    assert_contains(screen(ui), "input_hash");
}

static void a_filter_line_forgives_spaces_and_refuses_unknown_names(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    replay(ui, "Right Right\n:runs\n:filter Budget = 2 %, 3% method=BinaryPC");
    assert_int_equal(ui->browser.found.count, 2);
    replay(ui, "/\ntype bugdet=2%\nEnter");
    assert_contains(screen(ui), "did you mean 'budget'?");
}

static void a_refused_value_changes_nothing_and_stays_to_be_mended(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    replay(ui, "Enter\ntype 500%\nEnter");
    assert_contains(screen(ui), "not '500%'");
    assert_string_equal(setting(ui, "budget"), "2%");
    replay(ui, "Left Backspace Enter o\ntype /no/such/file\nEnter");
    assert_string_equal(setting(ui, "budget"), "50%");
    assert_contains(ui->message.message, "/no/such/file");
    assert_string_equal(setting(ui, "source"), "gen:needle");
}

static void a_method_of_the_other_kind_moves_to_that_kinds_workload(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    replay(ui, ":set bits=32\n:set method=dosa\n:open sample:indexer\nw");
    assert_string_equal(setting(ui, "source"), "gen:needle");
    assert_string_equal(setting(ui, "bits"), "32");
    replay(ui, "w");
    assert_string_equal(setting(ui, "source"), "sample:indexer");
    assert_string_equal(setting(ui, "backend"), "cuda");
}

static void tab_completes_paths(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    scratch_folder("captures");
    scratch_write("captures/layer one.safetensors", "", 0);
    scratch_write("captures/log.txt", "", 0);
    replay(ui, label_of("o\ntype %s\nTab Tab", scratch_path("capt")).text);
    assert_string_equal(ui->editor.text, scratch_path("captures/layer one.safetensors"));
}

static void enter_takes_a_point_or_a_cell_as_the_setting(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    replay(ui, "Tab Tab Right Enter");
    assert_string_equal(setting(ui, "budget"), "3%");
    replay(ui, "m Right Down Down Enter");
    assert_contains(screen(ui), "Mass kept by bits and budget");
    assert_string_equal(setting(ui, "bits"), "16");
    assert_string_equal(setting(ui, "budget"), "0.5%");
}

static void a_needle_map_is_one_stored_grid_and_has_a_difference(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    const int cells = stored_runs(ui, "grid~g");
    replay(ui, ":set depth=10%");
    assert_int_equal(stored_runs(ui, "grid~g"), cells);
    replay(ui, ":difference topk");
    assert_int_equal(stored_runs(ui, "method=topk"), cells);
    assert_contains(screen(ui), "Needle retention minus topk's");
    assert_true(chart_tile(&ui->explore.pane_set.panes[PANE_MAP].chart, 2, 5)->value < 0);
}

static void runs_are_filtered_sorted_annotated_and_restored(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    replay(ui, ":set bits=128\n:set bits=16\n2");
    assert_int_equal(ui->browser.found.count, 3);
    replay(ui, "Right Right Right s\n:tag it's \033[31m\n:note for the report");
    assert_contains(screen(ui), "bits ▲");
    assert_contains(screen(ui), "it's \uFFFD[31m");
    assert_contains(screen(ui), "for the report  gen:needle");
    replay(ui, ":filter \"tag~it's \" bits<64");
    assert_int_equal(ui->browser.found.count, 1);
    replay(ui, "d");
    assert_contains(screen(ui), "No run matches");
    replay(ui, "u / Ctrl-U\ntype bits>x\nEnter");
    assert_contains(screen(ui), "not a number");
    replay(ui, "Esc x");
    assert_string_equal(setting(ui, "bits"), "16");
    replay(ui, "2 / Ctrl-U Enter f");
    assert_int_equal(ui->browser.found.count, 0);
    replay(ui, "f");
    assert_int_equal(ui->browser.found.count, stored_runs(ui, "id>0"));
}

static void another_process_shows_up_and_its_run_needs_no_workload(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    replay(ui, "2");
    SCOPED_RESULT(run);
    Store *other = NULL;
    assert_ok(store_open(store_path(ui->store), &other, &test_error));
    assert_ok(store_load(other, 1, &run, &test_error));
    assert_ok(settings_set(&run.params, "source", "/gone/capture.safetensors", &test_error));
    assert_ok(store_save(other, &run, &test_error));
    store_close(other);
    ui->browser.next_look = 0;
    assert_true(ui_update(ui));
    assert_contains(screen(ui), "capture.safetensors");
    replay(ui, "Enter");
    assert_contains(screen(ui), "Key residual by bit");
    assert_contains(screen(ui), "Latency per step");
    assert_contains(screen(ui), "Needle retention by keys and depth");
}

static void charts_and_tables_export_under_a_free_name(void **state) {
    Ui *ui = *state = scripted_ui_open(MADE_UP);
    assert_int_equal(chdir(scratch_folder("exports")), 0);
    replay(ui, "s\n:export mass-kept-by-budget.csv\ne");
    assert_string_equal(ui->editor.text, "mass-kept-by-budget-2.pdf");
    assert_contains(scratch_read("mass-kept-by-budget.csv", NULL), "exact top-k,0.02,");
    replay(ui, "Esc b Right 3 e Enter");
    assert_contains(scratch_read("compare.md", NULL), "| budget | 2% | 3% |");
    replay(ui, ":export both.svg");
    assert_contains(scratch_read("both.csv", NULL), "budget");
}

static void the_engine_fills_every_view(void **state) {
    Ui *ui = *state = scripted_ui_open("source=sample:smollm2 queries=2 bits=16");
    static const char *const VIEWS[] = {"Mass kept by layer and head", "Mass kept by budget", "Key residual", "dense"};
    for (int i = 0; i < COUNT_OF(VIEWS); i++) assert_contains(screen(ui), VIEWS[i]);
    replay(ui, "Tab Right Enter Right");
    assert_contains(screen(ui), "rank by code");
    assert_near(result_number(outcome_cache_result(&ui->outcomes, task_key(&ui->task_view.task)), "head"), 2, 0);
    scripted_ui_close(state);
    ui = *state = scripted_ui_open("source=gen:indexer keys=1024 queries=8 top-k=32 retained=14 timing=off");
    assert_contains(screen(ui), "same IDs as full scoring");
    assert_contains(screen(ui), "Survival by retained heads");
    replay(ui, "Tab Enter");
    assert_contains(screen(ui), "Heads retained");
}

static void a_recommendation_and_an_experiment_start_from_explore(void **state) {
    Ui *ui = *state = scripted_ui_open("source=sample:smollm2 queries=2 layer=8 backend=cpu");
    replay(ui, "R\ntype mass\nEnter");
    assert_contains(ui->message.message, "mass");
    replay(ui, "type >=0.5\nEnter");
    assert_contains(screen(ui), "It meets mass>=0.5");
    const Result *choice = outcome_cache_result(&ui->outcomes, task_key(&ui->task_view.task));
    const Label budget = label_of("%s", run_text(choice, "budget"));
    replay(ui, "x");
    assert_string_equal(setting(ui, "budget"), budget.text);
    assert_string_equal(setting(ui, "queries"), "2");
    replay(ui, ":experiment residual");
    assert_contains(screen(ui), "Key residual by bit");
    assert_int_equal(stored_runs(ui, "origin=experiment"), 1);
}

// Under the sanitizers this finds what no script thought of.
static void no_run_of_keys_breaks_it(void **state) {
    static const char *const KEYS[] = {"Up",  "Down",  "Left", "Right", "Tab", "Tab", "Enter", "Enter",    "Esc",
                                       "Esc", "Space", "1",    "2",     "3",   "a",   "b",     "d",        "f",
                                       "m",   "s",     "u",    "v",     "x",   "z",   "L",     "X",        "G",
                                       "t",   "y",     "/",    "=",     "?",   "c",   "PgDn",  "Backspace"};
    Ui *ui = *state = scripted_ui_open("backend=cuda source=sample:smollm2");
    assert_int_equal(chdir(scratch_folder("keys")), 0);
    uint32_t random = 1;
    for (int i = 0; i < 1500; i++) {
        random = random * 1664525 + 1013904223;
        const char *key = KEYS[(random >> 16) % COUNT_OF(KEYS)];
        const bool on_backend = ui->view == &EXPLORE_VIEW && strcmp(ui->explore.selected, "backend") == 0;
        replay(ui, on_backend                                                         ? ":set budget=2%"
                   : ui->editor.action && strcmp(ui->editor.action->name, "set") == 0 ? "Esc"
                                                                                      : key);
        assert_contains(scripted_ui_screen(ui, 100, 30, (Look){true, true}), "2 Runs");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(changes_undo_without_running_anything_again, scripted_ui_close),
        cmocka_unit_test_teardown(a_file_captured_again_is_run_again_and_told_from_the_baseline, scripted_ui_close),
        cmocka_unit_test_teardown(a_filter_line_forgives_spaces_and_refuses_unknown_names, scripted_ui_close),
        cmocka_unit_test_teardown(a_refused_value_changes_nothing_and_stays_to_be_mended, scripted_ui_close),
        cmocka_unit_test_teardown(a_method_of_the_other_kind_moves_to_that_kinds_workload, scripted_ui_close),
        cmocka_unit_test_teardown(tab_completes_paths, scripted_ui_close),
        cmocka_unit_test_teardown(enter_takes_a_point_or_a_cell_as_the_setting, scripted_ui_close),
        cmocka_unit_test_teardown(a_needle_map_is_one_stored_grid_and_has_a_difference, scripted_ui_close),
        cmocka_unit_test_teardown(runs_are_filtered_sorted_annotated_and_restored, scripted_ui_close),
        cmocka_unit_test_teardown(another_process_shows_up_and_its_run_needs_no_workload, scripted_ui_close),
        cmocka_unit_test_teardown(charts_and_tables_export_under_a_free_name, scripted_ui_close),
        cmocka_unit_test_teardown(the_engine_fills_every_view, scripted_ui_close),
        cmocka_unit_test_teardown(a_recommendation_and_an_experiment_start_from_explore, scripted_ui_close),
        cmocka_unit_test_teardown(no_run_of_keys_breaks_it, scripted_ui_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
