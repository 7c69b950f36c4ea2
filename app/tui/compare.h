// Compare: stored runs side by side, or one in full. It needs neither their workloads nor a device.
#pragma once

#include "app/tui/action.h"
#include "db/run_list.h"
#include "views/table.h"

typedef struct {
    RunList runs;
    Table table;
    int first_row, first_column;
    char series[NAME_SIZE], plotted[NAME_SIZE];
    PaneSet pane_set;
} Compare;

void compare_close(Compare *compare);
