// Whatever a key does is a named action in a table. Keys, the ':' line, the hints and the help all walk the tables.
#pragma once

#include "app/tui/line_editor.h"
#include "app/tui/pane_set.h"
#include "views/table.h"

typedef struct Action {
    const char *name; // NULL ends a table
    const char *keys; // as in "j|Down"; may be NULL
    const char *help;
    Status (*run)(Ui *ui);
    int amount;                                // for a function that serves several rows
    const char *hint;                          // as in "j/k select", for the bottom line; may be NULL
    Status (*ask)(Ui *ui, LineEditor *editor); // set if it takes an argument: fills in the line editor for it
} Action;

typedef struct View {
    const char *title;
    const Action *actions;
    const Action *side_actions; // while no chart has the focus; may be NULL
    void (*draw)(Ui *ui, Area body, Area help);
    Status (*enter)(Ui *ui);   // when it comes into view; may be NULL
    void (*update)(Ui *ui);    // set only for a task view: brings its charts up to date
    size_t panes_at;           // the offset of its PaneSet in the Ui; 0 if it has no charts
    const struct View *parent; // where Esc leads from a tab; NULL for the first
} View;

extern const Action GLOBAL_ACTIONS[], PANE_ACTIONS[], CURSOR_ACTIONS[];

enum { MOST_TABLES = 4 };

// The tables in force, the most particular first. Returns how many.
int action_tables(const Ui *ui, const Action *tables[MOST_TABLES]);

// NULL if there is none in force.
const Action *action_for_key(const Ui *ui, const char *key);
const Action *action_named(const Ui *ui, const char *name);

// `argument` may be NULL.
Status action_run(Ui *ui, const Action *action, const char *argument);

Status back_out(Ui *ui);

// The chart that has the focus or had it last. Fails if it is not there yet.
Status front_chart(Ui *ui, Pane **pane);

// exporting.c: actions and what they ask for. The argument is the path.
Status export_front_chart(Ui *ui);
Status ask_chart_file(Ui *ui, LineEditor *editor);
Status export_as_table(Ui *ui, const Table *table);
Status ask_table_file(Ui *ui, LineEditor *editor);
Status choose_size(Ui *ui);
Status ask_size(Ui *ui, LineEditor *editor);
