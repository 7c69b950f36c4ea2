// The errands of many runs: a recommendation, or a ready-made experiment.
#pragma once

#include "app/tui/errand.h"

extern const Screen INQUIRY_SCREEN;

// Actions of Explore, and their prompts.
Status start_recommendation(Ui *ui);
Status ask_requirement(Ui *ui, Prompt *prompt);
Status start_study(Ui *ui);
Status ask_study(Ui *ui, Prompt *prompt);
