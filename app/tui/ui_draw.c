// What surrounds every screen: the header, the status line and the hints.
#include <inttypes.h>
#include <string.h>

#include "app/tui/ui.h"
#include "engine/base/numbers.h"
#include "views/text.h"

enum { MOST_HINTS = 16 };

static void draw_header(const Ui *ui, Area line) {
    int x = line.width >= 70 ? area_text(line, 1, 0, ACCENT, "keysieve ") : 0;
    for (int i = 0; SCREENS[i] && !SCREENS[i]->update; i++) {
        const bool shown = ui->view == SCREENS[i];
        x = area_print(line, x + 1, 0, shown ? CHOSEN : PLAIN, shown ? "[%d %s]" : " %d %s ", i + 1, SCREENS[i]->title);
    }
    if (ui->view->update) x = area_print(line, x + 1, 0, CHOSEN, "[%s]", ui->view->title);
    const Explore *explore = &ui->explore;
    const char *backend = settings_get(&explore->shown.facts, "backend");
    const char *device = settings_get(&explore->shown.facts, "device");
    const Area rest = area_part(line, (Rect){x + 2, 0, line.width - x - 3, 1});
    int end = rest.width;
    if (explore->baseline.id) {
        const Label baseline = label_of("baseline #%" PRId64, explore->baseline.id);
        area_text_right(rest, end, 0, CAUTION, baseline.text);
        end -= text_width(baseline.text) + 3;
    }
    if (!backend || !device) return;
    const Label both = strcmp(backend, device) == 0 ? label_of("%s", device) : label_of("%s: %s", backend, device);
    area_text_right(rest, end, 0, MUTED, text_width(both.text) <= end ? both.text : backend);
}

static void draw_progress(Ui *ui, Area line) {
    static const char *const DOING[] = {"loading", "indexing", "planning", "scoring", "timing"};
    enum { BAR = 20 };
    const WorkerState state = worker_state(ui->worker);
    if (ui->view->update && !outcome_cache_find(&ui->outcomes, task_key(&ui->task_view.task))) {
        area_print(line, 1, 0, MUTED, "%s %.0f%%  Esc cancels", DOING[state.stage], 100 * state.done);
        return;
    }
    const TaskPlan *plan = &ui->explore.plan;
    int done = 0;
    for (int i = 0; i < plan->count; i++) done += outcome_cache_find(&ui->outcomes, plan->tasks[i].key) != NULL;
    if (ui->paused && done < plan->count) area_text(line, 1, 0, CAUTION, "cancelled; r in Explore carries on");
    if (!state.busy || ui->paused || !plan->count) return;
    for (int i = 0; i < BAR; i++) {
        const bool filled = i * plan->count < done * BAR;
        area_put(line, 1 + i, 0, filled ? ACCENT : MUTED, filled ? L'━' : L'─');
    }
    area_print(line, BAR + 2, 0, MUTED, "%d/%d  %s %.0f%%%s", done, plan->count, DOING[state.stage], 100 * state.done,
               ui->view == &EXPLORE_VIEW && ui->explore.pane_set.focus == SIDE ? "  Esc cancels" : "");
}

// A hint's first word is its key.
static int draw_hint(Area line, int x, const char *hint) {
    const int key_length = (int)strcspn(hint, " ");
    x = area_print(line, x, 0, ACCENT, "%.*s", key_length, hint);
    return area_text(line, x, 0, PLAIN, hint + key_length) + 2;
}

// Each table lists its most useful hints first, so on a narrow screen the hints are taken from the tables in turn.
static int choose_hints(const Ui *ui, int free_width, const Action *chosen[MOST_HINTS]) {
    const Action *tables[MOST_TABLES], *hinted[MOST_TABLES][MOST_HINTS] = {0};
    const int table_count = action_tables(ui, tables);
    for (int i = 0; i < table_count; i++) {
        int count = 0;
        for (const Action *action = tables[i]; action->name && count < MOST_HINTS; action++) {
            char key[PARAM_TEXT_SIZE];
            if (action->hint && param_word_at(action->keys, 0, key) && action_for_key(ui, key) == action)
                hinted[i][count++] = action;
        }
    }
    for (int turn = 0; turn < MOST_HINTS; turn++)
        for (int i = 0; i < table_count; i++) {
            if (hinted[i][turn]) free_width -= text_width(hinted[i][turn]->hint) + 2;
            if (free_width < 0) hinted[i][turn] = NULL;
        }
    int count = 0;
    for (int i = 0; i < table_count; i++)
        for (int turn = 0; turn < MOST_HINTS && count < MOST_HINTS; turn++)
            if (hinted[i][turn]) chosen[count++] = hinted[i][turn];
    return count;
}

static void draw_hints(const Ui *ui, Area line) {
    static const char *const TYPING[] = {"Enter accept", "Tab complete", "↑↓ choose", "Esc cancel"};
    int x = 1;
    if (ui->editor.action) {
        for (int i = 0; i < COUNT_OF(TYPING); i++) x = draw_hint(line, x, TYPING[i]);
        return;
    }
    if (ui->overlay.kind != OVERLAY_NONE) {
        draw_hint(line, draw_hint(line, x, "↑↓ scroll"), "Esc close");
        return;
    }
    const int end = line.width - (int)strlen("? help  q quit ");
    const Action *hinted[MOST_HINTS];
    const int count = choose_hints(ui, end - x, hinted);
    for (int i = 0; i < count; i++) x = draw_hint(line, x, hinted[i]->hint);
    draw_hint(line, draw_hint(line, MAX(end, 1), "? help"), "q quit");
}

// A message takes the status line, or the help line while something is being typed, and grows upwards if it is long.
static void draw_message(const Ui *ui, Area view, Rect line) {
    Area text = area_part(view, (Rect){1, 0, line.width - 2, 0});
    const int lines = MIN(area_paragraph(text, 0, PLAIN, ui->message.message), line.y + 1);
    area_fill(area_part(view, (Rect){0, line.y + 1 - lines, line.width, lines}), PLAIN, ' ');
    text = area_part(view, (Rect){1, line.y + 1 - lines, line.width - 2, lines});
    area_paragraph(text, 0, ui->tone, ui->message.message);
}

// A prompt's help, or the values under a chart's cursor, take the place of the screen's own line.
static void override_help(Ui *ui, Area help) {
    const Pane *pane = ui_pane_set(ui) ? pane_set_focused(ui_pane_set(ui)) : NULL;
    if (!ui->editor.action && !pane) return;
    area_fill(help, PLAIN, ' ');
    if (ui->editor.action) {
        area_text(help, 0, 0, MUTED, ui->editor.help);
    } else if (pane->chart.title) {
        const int end =
            area_text(help, 0, 0, pane->stale ? MUTED : STRONG, chart_read(&pane->chart, pane->cursor).text);
        if (pane->enter) area_print(help, area_text(help, end + 3, 0, ACCENT, "Enter"), 0, PLAIN, " %s", pane->enter);
    }
}

void ui_draw(Ui *ui, Canvas *canvas) {
    const Area view = canvas_area(canvas);
    const Frame frame = layout_frame(canvas->width, canvas->height);
    const Area body = area_part(view, frame.body), status = area_part(view, frame.status);
    const Area help = area_part(view, (Rect){1, frame.help.y, frame.help.width - 2, frame.help.height});
    draw_header(ui, area_part(view, frame.header));
    if (ui->overlay.kind != OVERLAY_NONE)
        overlay_draw(ui, body);
    else
        ui->view->draw(ui, body, help);
    if (ui->overlay.kind == OVERLAY_NONE) override_help(ui, help);
    if (ui->editor.action)
        line_editor_draw(&ui->editor, status, body);
    else
        draw_progress(ui, status);
    if (*ui->message.message)
        draw_message(ui, view, (Rect){0, frame.status.y - (ui->editor.action != NULL), canvas->width, 1});
    draw_hints(ui, area_part(view, frame.hints));
}
