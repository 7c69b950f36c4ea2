// The task views of many runs: a recommendation, or a ready-made experiment.
#pragma once

#include "app/tui/task_view.h"

// Actions of Explore, and what they ask for.
Status start_recommendation(Ui *ui);
Status ask_requirement(Ui *ui, LineEditor *editor);
Status start_study(Ui *ui);
Status ask_study(Ui *ui, LineEditor *editor);
