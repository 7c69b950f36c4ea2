#include "tests/app/scripted_ui.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "db/sql.h"
#include "engine/replay/explain_text.h"
#include "engine/workloads/model_source.h"
#include "tests/check.h"
#include "tests/scratch.h"
#include "tests/views/examples.h"

static void make_up_explanation(Result *result) {
    static const char *const SERIES[] = {"strip_kept", "strip_lost", "strip_chosen", "top_mass"};
    result->metrics = example_run("", "needle=1 chosen=0 protected=0 protected_keys=16 budget=164 true_rank=3 "
                                      "method_rank=400 least_budget=440 error_ratio=1.1 error_rank=900 key_mass=0.2 "
                                      "head_mass=0.7 layer=0 head=1 heads=4 key=512 query=1023 visible=1024")
                          ->metrics;
    for (int i = 0; i < 4; i++) {
        Series *series = NULL;
        assert_ok(result_add_series(result, SERIES[i], 16, false, &series, &test_error));
        for (int j = 0; j < 16; j++) {
            series->x[j] = 64 * j + 1;
            series->y[j] = i == 3 ? (j + 1) / 16.0 : i == 1 ? 0.2 * (j == 8) : 0.4 / (1 + j * (15 - j));
        }
    }
}

static void make_up_run(const Settings *settings, bool timed, Result *result) {
    const double budget = settings_number(settings, "budget", 1), bits = settings_number(settings, "bits", 256);
    const double lost = 1 / (1 + bits * sqrt(budget)), depth = settings_number(settings, "depth", 0);
    const double missed = fmin(1, lost * settings_number(settings, "keys", 0) * depth * (1 - depth) / 512);
    const Label values = label_of("mass=%f mass_exact=%f needle_recall=%f", 1 - lost, 1 - lost / 2, 1 - missed);
    assert_ok(result_copy(result, example_full_run("", values.text), &test_error));
    result->id = 0;
    if (timed) {
        values_set(&result->timings, "step_us", 20 + bits / 4 + 1000 * budget);
        values_set(&result->timings, "dense_us", 200);
    }
}

static void add_series(Result *result, const char *name, const double *values, int count) {
    Series *series = NULL;
    assert_ok(result_add_series(result, name, count, false, &series, &test_error));
    for (int i = 0; i < count; i++) {
        series->x[i] = i + 1;
        series->y[i] = values[i];
    }
}

static void add_fact(Result *result, const char *name, const char *value) {
    assert_ok(settings_set(&result->facts, name, value, &test_error));
}

static void make_up_missed_keys(Result *result) {
    add_series(result, "missed_keys", (double[]){0.2, 0.05}, 2);
    values_set(&result->metrics, "needle", 0);
    values_set(&result->metrics, "layers", 4);
    add_fact(result, "query_text", "The secret number is" PASSAGE_MARK " 17" PASSAGE_MARK);
    add_fact(result, "missed_0", "the number for lantern is 17" PASSAGE_MARK "12" PASSAGE_MARK ". An old surveyor");
    add_fact(result, "missed_1", "it.\n" PASSAGE_MARK "\033[2J" PASSAGE_MARK " and so on");
}

// Under 5% the method changes the reply's fifth token.
static void make_up_model_run(const Settings *settings, Result *result) {
    const double budget = settings_number(settings, "budget", 1);
    const double kl =
        (settings_is(settings, "method", "topk") ? 0.1 : 0.64) / settings_number(settings, "bits", 64) / budget;
    add_fact(result, "keys", "2048");
    if (settings_is(settings, "task", "throughput")) {
        values_set(&result->timings, "token_us", 1e4);
        values_set(&result->timings, "dense_token_us", 2e4);
        values_set(&result->timings, "floor_token_us", 8e3);
        values_set(&result->timings, "tokens_per_second", 100);
        values_set(&result->timings, "speedup", 2);
        add_fact(result, "batch", "1");
        return;
    }
    const bool differs = budget < 0.05;
    values_set(&result->metrics, "accuracy", !differs || settings_number(settings, "depth", 0) > 0.5);
    values_set(&result->metrics, "kl", kl);
    add_series(result, "kl_by_token", (double[]){0, 0, kl, 0, 5 * kl, 0}, 6);
    add_series(result, "reply_dense_ends", (double[]){3, 10, 13, 16, 18, 19}, 6);
    add_series(result, "reply_ends", (double[]){3, 10, 13, 16, 18, 19}, 6);
    add_fact(result, "reply_dense", "The number is 1712.");
    add_fact(result, "reply", differs ? "The number is 1799." : "The number is 1712.");
    if (differs) add_fact(result, "first_difference", "5");
}

static void make_up(Ui *ui, const Task *task) {
    if (outcome_cache_find(&ui->outcomes, task_key(task))) return;
    TaskOutcome *outcome = calloc(1, sizeof *outcome);
    if (!outcome) abort();
    Result *result = &outcome->result;
    outcome->key = task_key(task);
    if (task->kind == TASK_DIVE)
        make_up_explanation(result);
    else if (model_source_name(settings_get(&task->settings, "source")))
        make_up_model_run(&task->settings, result);
    else
        make_up_run(&task->settings, task->kind == TASK_RUN, result);
    if (task->token) make_up_missed_keys(result);
    result->params = task->settings;
    examples_free(NULL);
    if (task->origin) assert_ok(settings_set(&result->facts, "origin", task->origin, &test_error));
    if (*task->grid)
        assert_ok(
            settings_set(&result->facts, task->kind == TASK_RUN ? "shown_grid" : "grid", task->grid, &test_error));
    if (task->origin) assert_ok(store_save(ui->store, result, &test_error));
    outcome_cache_add(&ui->outcomes, outcome);
}

static void finish_work(Ui *ui) {
    const bool made_up = settings_is(&ui->explore.settings, "backend", "cuda");
    if (made_up) assert_ok(worker_submit(ui->worker, NULL, 0, &test_error));
    while (worker_state(ui->worker).busy) {
        assert_int_equal(poll(&(struct pollfd){worker_descriptor(ui->worker), POLLIN}, 1, 60000), 1);
        if (made_up)
            task_outcome_free(worker_take(ui->worker));
        else
            ui_update(ui);
    }
    if (drawing_descriptor(&ui->drawing) >= 0) ui_finish_figure(ui);
    if (!made_up) return;
    // A model's first run tells its prompt's length, and only then is the rest planned.
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < ui->explore.plan.count; i++) make_up(ui, &ui->explore.plan.tasks[i].task);
        assert_ok(explore_update(ui));
    }
    assert_ok(sql_execute(ui->store, "UPDATE runs SET created = 0 WHERE created", &test_error));
    if (ui->view != &DIVE_VIEW) return;
    make_up(ui, &ui->task_view.task);
    ui->view->update(ui);
}

Ui *scripted_ui_open(const char *settings) {
    static int databases;
    Ui *ui = NULL;
    setenv("KEYSIEVE_PYTHON", "false", true); // A model's runs are made up too.
    Settings given = example_run(settings, "")->params;
    if (!strstr(settings, "method=")) settings_remove(&given, "method");
    assert_ok(ui_create(&given, scratch_path(label_of("replay-%d.db", databases++).text), NULL, &ui, &test_error));
    assert_ok(sql_execute(ui->store, "PRAGMA synchronous = OFF", &test_error));
    finish_work(ui);
    return ui;
}

const char *scripted_ui_screen(Ui *ui, int width, int height, Look look) {
    SCOPED_CANVAS(canvas);
    assert_ok(canvas_reset(&canvas, width, height, look, &test_error));
    ui_draw(ui, &canvas);
    return canvas_text(&canvas);
}

// A screen is drawn between keys, as it is in use.
static void press(Ui *ui, const char *key) {
    ui_key(ui, key);
    finish_work(ui);
    scripted_ui_screen(ui, 80, 24, (Look){0});
}

void replay(Ui *ui, const char *script) {
    SCOPED_ARENA(arena);
    char *rest = arena_copy_text(&arena, script);
    for (char *line = NULL; (line = strtok_r(rest, "\n", &rest));) {
        if (line[0] == ':' && line[1] > ' ') {
            const Status status = ui_command(ui, line + 1);
            test_error = ui->error;
            assert_ok(status);
            finish_work(ui);
            scripted_ui_screen(ui, 80, 24, (Look){0});
        } else if (strncmp(line, "type ", 5) == 0) {
            for (line += 5; *line; line++) ui_key(ui, *line == ' ' ? "Space" : label_of("%c", *line).text);
        } else {
            for (const char *key = NULL; (key = strtok_r(line, " ", &line));) press(ui, key);
        }
    }
}

int scripted_ui_close(void **state) {
    ui_destroy(*state);
    *state = NULL;
    return examples_free(state);
}
