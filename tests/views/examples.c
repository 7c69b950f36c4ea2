#include "tests/views/examples.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/check.h"

enum { MOST_EXAMPLES = 128 };

static Result *made[MOST_EXAMPLES];
static int made_count;

static bool next_pair(const char **text, char name[64], char value[64]) {
    int length = 0;
    if (sscanf(*text, " %63[^=]=%63s%n", name, value, &length) != 2) return false;
    *text += length;
    return true;
}

Result *example_run(const char *settings, const char *values) {
    assert_in_range(made_count, 0, MOST_EXAMPLES - 1);
    Result *run = made[made_count++] = calloc(1, sizeof *run);
    if (!run) abort();
    run->id = made_count;
    assert_ok(settings_set(&run->params, "source", "gen:needle", &test_error));
    assert_ok(settings_set(&run->params, "method", "binarypc", &test_error));
    assert_ok(settings_set(&run->facts, "data", "generated", &test_error));
    assert_ok(settings_set(&run->facts, "device", "Test device", &test_error));
    char name[64], value[64];
    while (next_pair(&settings, name, value)) assert_ok(settings_set(&run->params, name, value, &test_error));
    while (next_pair(&values, name, value))
        values_set(strstr(name, "_us") ? &run->timings : &run->metrics, name, strtod(value, NULL));
    return run;
}

Result *example_full_run(const char *settings, const char *values) {
    Result *run = example_run(settings, values);
    values_set(&run->stages, "scan", 10);
    values_set(&run->stages, "select", 5);
    values_set(&run->stages, "attend", 15);
    for (int appended = 0; appended < 2; appended++) {
        Series *series = NULL;
        assert_ok(result_add_series(run, appended ? "residual_appended" : "residual", 65, false, &series, &test_error));
        for (int bit = 0; bit <= 64; bit++) {
            series->x[bit] = bit;
            series->y[bit] = 1 / sqrt(1 + bit * (appended ? 0.1 : 0.25));
        }
    }
    return run;
}

Runs example_runs(void) {
    return (Runs){made_count, (const Result *const *)made};
}

int examples_free(void **state) {
    (void)state;
    while (made_count) {
        result_free(made[--made_count]);
        free(made[made_count]);
    }
    return 0;
}

const char *canvas_text(const Canvas *canvas) {
    static char text[1 << 18];
    Canvas plain = *canvas;
    plain.look.colour = false;
    *text = '\0';
    FILE *file = fmemopen(text, sizeof text, "w");
    assert_non_null(file);
    canvas_write(&plain, file);
    fclose(file);
    return text;
}
