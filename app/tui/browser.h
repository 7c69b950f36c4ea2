// Runs: the stored runs as a table. It holds the ids of all that match, and loads only those around the view.
#pragma once

#include "app/tui/action.h"
#include "db/annotate.h"
#include "db/browse.h"
#include "db/run_list.h"
#include "views/runs.h"

enum { MOST_MARKED = 24, MOST_DELETIONS = 32 };

// Which runs the table hides.
typedef enum { HIDE_DETAILS, HIDE_EXPLORATION, HIDE_NOTHING, HIDING_COUNT } Hiding;

typedef struct {
    int count;
    int64_t ids[MOST_MARKED];
} MarkedRuns;

typedef struct {
    char filter[PATH_MAX];
    char sort[NAME_SIZE]; // empty for the newest first
    bool ascending;
    Hiding hiding;

    RunIds found;
    Arena arena;     // owns `found`
    int64_t version; // of the database at that time
    double next_look;
    int row, first_row;
    char column[NAME_SIZE];
    int first_column;

    RunList page; // the runs from `page_start` on
    int page_start;
    Annotation *annotations; // of those runs
    Arena page_arena;
    Names columns;

    MarkedRuns marks;
    MarkedRuns deletions[MOST_DELETIONS];
    int deletion_count;
} Browser;

// Searches anew. The cursor stays on its run, unless it is at the top, where new runs appear.
Status browser_search(Ui *ui);

// Searches anew, and sets `changed`, if another connection has written and it is time to look.
Status browser_follow(Ui *ui, bool *changed);

// Loads the rows [first, first + count) unless they are there, and chooses the columns for them.
Status browser_load(Browser *browser, Store *store, int first, int count, Error *error);

// The marked runs, or else the one under the cursor. There may be none.
MarkedRuns browser_chosen(const Browser *browser);

// The place of a run among the marked ones, or -1.
int marked_find(const MarkedRuns *marks, int64_t id);
int browser_column(const Browser *browser);
void browser_draw(Ui *ui, Area body, Area help);
void browser_close(Browser *browser);
