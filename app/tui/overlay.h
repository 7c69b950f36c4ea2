// A page that covers the screen until it is closed: the list of keys, or a command line to copy.
#pragma once

#include "app/tui/line_editor.h"
#include "engine/base/settings.h"

typedef enum { OVERLAY_NONE, OVERLAY_HELP, OVERLAY_COMMAND } OverlayKind;

typedef struct {
    OverlayKind kind;
    int first;        // line in view
    Settings command; // what the command line repeats
} Overlay;

Status overlay_show_help(Ui *ui);
void overlay_show_command(Overlay *overlay, const Settings *settings);
void overlay_key(Overlay *overlay, const char *key);
void overlay_draw(Ui *ui, Area body);
