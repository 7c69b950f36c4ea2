// A page that covers the screen until it is closed: the list of keys, or a command line to copy.
#pragma once

#include "app/tui/prompt.h"
#include "engine/base/settings.h"

typedef enum { SHEET_NONE, SHEET_HELP, SHEET_COMMAND } SheetKind;

typedef struct {
    SheetKind kind;
    int first;        // line in view
    Settings command; // what the command line repeats
} Sheet;

Status sheet_show_help(Ui *ui);
void sheet_show_command(Sheet *sheet, const Settings *settings);
void sheet_key(Sheet *sheet, const char *key);
void sheet_draw(Ui *ui, Area body);
