#include "app/tui/ui.h"
#include "engine/base/numbers.h"

enum { SIDE_WIDTH = 44 };

Status errand_open(Ui *ui, const Screen *screen) {
    deck_free(&ui->errand.deck);
    ui->errand.deck = (Deck){.focus = SIDE};
    ui->errand.opener = ui->screen;
    screen->take_news(ui);
    return ui_show(ui, screen);
}

Status errand_restart(Ui *ui) {
    ui->screen->take_news(ui);
    return ui_submit(ui);
}

const TaskOutcome *errand_collect(Ui *ui) {
    Deck *deck = &ui->errand.deck;
    const TaskOutcome *outcome = memo_find(&ui->memo, task_key(&ui->errand.task));
    for (int i = 0; i < deck->count; i++) deck->panes[i].stale = true;
    if (!outcome) return NULL;
    deck_free(deck);
    deck->count = 0;
    return outcome;
}

const TaskOutcome *errand_draw(Ui *ui, Area body, const char *title, Area *inside) {
    Deck *deck = &ui->errand.deck;
    const TaskOutcome *outcome = memo_find(&ui->memo, task_key(&ui->errand.task));
    *inside =
        area_frame(deck_draw(deck, body, MIN(SIDE_WIDTH, body.width / 2), ui->palette), title, deck->focus == SIDE);
    if (outcome && outcome->status == STATUS_OK) return outcome;
    area_paragraph(*inside, 0, outcome ? BAD : MUTED, outcome ? outcome->error.message : "Working…");
    return NULL;
}
