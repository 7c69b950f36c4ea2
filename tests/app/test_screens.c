// Each file under screens/ is a size and a look, a script for replay(), a line of "----" and the screen that must
// result. With KEYSIEVE_SAVE_SCREENS=1 the screens are saved instead; read the difference before you commit it.
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "tests/app/scripted_ui.h"
#include "tests/check.h"
#include "tests/scratch.h"

static const char MADE_UP[] = "backend=cuda keys=8192", DIVIDER[] = "\n----\n";

static void check_screen(const char *path, void **state) {
    char *script = scratch_read(path, NULL), *divider = strstr(script, DIVIDER), *end = NULL;
    assert_non_null(divider);
    *divider = '\0';
    const int width = (int)strtol(script, &end, 10), height = (int)strtol(end + strlen(" x "), &end, 10);
    const bool ascii = strncmp(end, " ascii", 6) == 0;
    *state = scripted_ui_open(MADE_UP);
    replay(*state, end + strcspn(end, "\n"));
    const char *screen = scripted_ui_screen(*state, width, height, (Look){!ascii, !ascii});
    scripted_ui_close(state);
    FILE *file = getenv("KEYSIEVE_SAVE_SCREENS") ? fopen(path, "w") : NULL;
    if (file) {
        fprintf(file, "%s%s%s", script, DIVIDER, screen);
        fclose(file);
    } else if (strcmp(screen, divider + strlen(DIVIDER)) != 0) {
        fputs(screen, stderr);
        fail_msg("the screen above is not the one in %s; KEYSIEVE_SAVE_SCREENS=1 saves it", path);
    }
}

static void actions_lead_to_the_saved_screens(void **state) {
    setenv("TZ", "UTC", 1);
    glob_t files;
    assert_int_equal(glob(SOURCE_DIR "/tests/app/screens/*.txt", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) check_screen(files.gl_pathv[i], state);
    globfree(&files);
}

static bool is_inside(Rect part, int width, int height) {
    return part.x >= 0 && part.y >= 0 && part.width >= 0 && part.height >= 0 && part.x + part.width <= width &&
           part.y + part.height <= height;
}

static void the_panes_fill_every_size_exactly(void **state) {
    (void)state;
    for (int size = 0; size < 300 * 100; size++) {
        const int width = 1 + size % 300, height = 1 + size / 300;
        const Frame frame = layout_frame(width, height);
        assert_true(frame.body.height >= 1 && frame.status.y + frame.status.height + frame.hints.height == height);
        for (int variant = 0; variant < 20; variant++) {
            const Panes panes = layout_panes(width, height,
                                             &(Arrangement){.side_width = 34,
                                                            .charts = variant % 5,
                                                            .front = 0,
                                                            .side_focused = variant / 5 % 2,
                                                            .zoomed = variant / 10});
            int cells = panes.side.width * panes.side.height;
            assert_true(is_inside(panes.side, width, height));
            for (int i = 0; i < MOST_PANES; i++) {
                assert_true(is_inside(panes.charts[i], width, height));
                cells += panes.charts[i].width * panes.charts[i].height;
            }
            assert_int_equal(cells, width * height);
        }
    }
}

// Both sides of each size at which the layout changes. KEYSIEVE_EVERY_SIZE=1 tries all 30,000.
static void draw_at_many_sizes(Ui *ui) {
    static const int WIDTHS[] = {1, 2, 3, 5, 9, 20, 59, 60, 80, 99, 100, 300},
                     HEIGHTS[] = {1, 2, 3, 6, 8, 16, 24, 30, 100};
    const bool every = getenv("KEYSIEVE_EVERY_SIZE") != NULL;
    for (int i = 0; i < (every ? 300 * 100 : COUNT_OF(WIDTHS) * COUNT_OF(HEIGHTS)); i++) {
        const int width = every ? 1 + i % 300 : WIDTHS[i / COUNT_OF(HEIGHTS)];
        const int height = every ? 1 + i / 300 : HEIGHTS[i % COUNT_OF(HEIGHTS)];
        const Look look = {.unicode = i % 4 != 0, .colour = i % 4 > 1};
        const char *screen = scripted_ui_screen(ui, width, height, look);
        if (width >= 59 && height >= 8) assert_contains(screen, "2 Runs");
        for (; !look.unicode && *screen; screen++) assert_true(*screen == '\n' || (*screen >= ' ' && *screen <= '~'));
    }
}

static void every_screen_draws_at_every_size(void **state) {
    static const char *const STEPS[] = {"b Right", "?",         "Esc c",           "Esc o Down", "Esc Tab",
                                        "Tab",     "Tab Tab z", "z Tab Tab Enter", "2 Enter",    "2 Space Space",
                                        "3"};
    *state = scripted_ui_open(MADE_UP);
    for (int i = 0; i < COUNT_OF(STEPS); i++) {
        replay(*state, STEPS[i]);
        draw_at_many_sizes(*state);
    }
}

static void a_models_screens_draw_at_every_size(void **state) {
    static const char *const STEPS[] = {":open model:some/model", "Tab Tab Tab", "Enter", "2 Down", "Enter"};
    *state = scripted_ui_open(MADE_UP);
    for (int i = 0; i < COUNT_OF(STEPS); i++) {
        replay(*state, STEPS[i]);
        draw_at_many_sizes(*state);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(actions_lead_to_the_saved_screens, scripted_ui_close),
        cmocka_unit_test(the_panes_fill_every_size_exactly),
        cmocka_unit_test_teardown(every_screen_draws_at_every_size, scripted_ui_close),
        cmocka_unit_test_teardown(a_models_screens_draw_at_every_size, scripted_ui_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
