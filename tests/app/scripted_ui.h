// Drives the TUI without a terminal.
#pragma once

#include "app/tui/ui.h"

// With a new database. `settings` reads "keys=1024 bits=32". On --backend cuda, which no task can open here, every
// task gets made-up numbers that follow from its settings alone.
Ui *scripted_ui_open(const char *settings);

// Lines of ":ACTION ARGUMENT", of "type TEXT", or of keys between spaces. After each the work is done.
void replay(Ui *ui, const char *script);

// The text lasts until the next call.
const char *scripted_ui_screen(Ui *ui, int width, int height, Look look);

// A cmocka teardown for a Ui in `state`.
int scripted_ui_close(void **state);
