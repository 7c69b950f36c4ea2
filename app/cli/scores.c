#include "app/cli/scores.h"

#include "app/cli/warning.h"

Status scores_load(Store *store, RunIds ids, Scoreboard *board, Error *error) {
    SCOPED_RESULT(run);
    for (int i = 0; i < ids.count; i++) {
        TRY(store_load_values(store, ids.ids[i], &run, error));
        if (run_judges_model(&run)) TRY(scoreboard_add(board, &run, error));
    }
    const int left_out = ids.count - board->count;
    TRY(scoreboard_finish(board, error));
    if (left_out) print_warning("%d of the %d runs have no KL, and are left out", left_out, ids.count);
    if (board->prompts_differ) print_warning("the settings ran on different prompts, so their rows cannot be compared");
    if (board->cut_count)
        print_warning("%d of the prompts lost their middle to fit; a run's fact 'cut' says how much", board->cut_count);
    return STATUS_OK;
}
