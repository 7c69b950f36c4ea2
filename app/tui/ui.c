#include "app/tui/ui.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MILLISECONDS_BETWEEN_LOOKS = 1000 }; // at the database, while Runs is showing

Status ui_create(const Settings *given, const char *db_path, BackendOpener *open_cuda, Ui **created, Error *error) {
    Ui *ui = *created = calloc(1, sizeof *ui);
    if (!ui) return FAIL(error, STATUS_FAILED, "out of memory");
    ui->screen = &EXPLORE_SCREEN;
    ui->palette = SCALE_FIELD;
    TRY(explore_open(&ui->explore, given, error));
    TRY(store_open(db_path, &ui->store, error));
    store_make_impatient(ui->store);
    TRY(worker_start(db_path, open_cuda, &ui->worker, error));
    const Status status = explore_refresh(ui);
    if (status != STATUS_OK) *error = ui->error;
    return status;
}

void ui_destroy(Ui *ui) {
    if (!ui) return;
    drawing_finish(&ui->drawing, &ui->error);
    worker_stop(ui->worker);
    store_close(ui->store);
    memo_clear(&ui->memo);
    explore_close(&ui->explore);
    browser_close(&ui->browser);
    compare_close(&ui->compare);
    deck_free(&ui->errand.deck);
    prompt_close(&ui->prompt);
    free(ui);
}

void ui_say(Ui *ui, Style tone, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(ui->message.message, sizeof ui->message.message, format, arguments);
    va_end(arguments);
    ui->tone = tone;
}

static void report(Ui *ui, Status status) {
    if (status != STATUS_OK) ui_say(ui, BAD, "%s", ui->error.message);
}

// The prompt stays open if its text is refused, so that a slip need not be typed again.
static Status answer_prompt(Ui *ui) {
    const Action *action = ui->prompt.action;
    char text[PATH_MAX];
    memcpy(text, ui->prompt.text, sizeof text);
    TRY(action_run(ui, action, text));
    if (ui->prompt.action == action) prompt_close(&ui->prompt); // unless the action asked something in turn
    return STATUS_OK;
}

void ui_key(Ui *ui, const char *key) {
    *ui->message.message = '\0';
    if (ui->sheet.kind != SHEET_NONE) {
        sheet_key(&ui->sheet, key);
    } else if (ui->prompt.action) {
        if (strcmp(key, "Esc") == 0)
            prompt_close(&ui->prompt);
        else if (prompt_key(&ui->prompt, ui, key))
            report(ui, answer_prompt(ui));
    } else {
        const Action *action = action_for_key(ui, key);
        if (action) report(ui, action_run(ui, action, NULL));
    }
}

Status ui_show(Ui *ui, const Screen *screen) {
    if (screen->enter) TRY(screen->enter(ui));
    const bool leaves_errand = ui->screen->take_news != NULL;
    ui->screen = screen;
    return leaves_errand || screen->take_news ? ui_submit(ui) : STATUS_OK;
}

Deck *ui_deck(const Ui *ui) {
    const Deck *deck = ui->screen == &EXPLORE_SCREEN   ? &ui->explore.deck
                       : ui->screen == &COMPARE_SCREEN ? &ui->compare.deck
                       : ui->screen->take_news         ? &ui->errand.deck
                                                       : NULL;
    return (Deck *)deck;
}

Status ui_submit(Ui *ui) {
    const Task *tasks[MOST_WISHES + 1];
    const Agenda *plan = &ui->explore.plan;
    int count = 0;
    if (ui->screen->take_news && !memo_find(&ui->memo, task_key(&ui->errand.task))) tasks[count++] = &ui->errand.task;
    for (int i = 0; i < plan->count && !ui->paused; i++)
        if (!memo_find(&ui->memo, plan->wishes[i].key)) tasks[count++] = &plan->wishes[i].task;
    return worker_submit(ui->worker, tasks, count, &ui->error);
}

bool ui_update(Ui *ui) {
    bool changed = false;
    for (TaskOutcome *outcome = NULL; (outcome = worker_take(ui->worker)); changed = true) memo_add(&ui->memo, outcome);
    if (changed) report(ui, explore_take_news(ui));
    if (changed && ui->screen->take_news) ui->screen->take_news(ui);
    if (ui->screen == &BROWSER_SCREEN) report(ui, browser_follow(ui, &changed));
    return changed;
}

int ui_patience(const Ui *ui) {
    return ui->screen == &BROWSER_SCREEN ? MILLISECONDS_BETWEEN_LOOKS : -1;
}
