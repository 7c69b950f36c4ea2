// Every screen is one View in a file of its own, and one line here. The header's tabs, the keys that lead to them and
// the manual page all follow from these lists.
#pragma once

#include "app/tui/action.h"

// Those with a tab: the view, its number, and the name and the help of the action that shows it.
#define EACH_TAB(X)                                                                                                    \
    X(EXPLORE_VIEW, 1, "explore", "show Explore")                                                                      \
    X(BROWSER_VIEW, 2, "runs", "show the stored runs")                                                                 \
    X(COMPARE_VIEW, 3, "compare", "compare the marked runs")

// Those that another screen opens for one task.
#define EACH_TASK_VIEW(X)                                                                                              \
    X(DIVE_VIEW)                                                                                                       \
    X(STUDY_VIEW)

#define DECLARE_VIEW(view, ...) extern const View view;
EACH_TAB(DECLARE_VIEW)
EACH_TASK_VIEW(DECLARE_VIEW)

// All of them, the tabs first, and then NULL.
extern const View *const SCREENS[];
