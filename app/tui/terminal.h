// The only user of ncurses: keys come in by name and a canvas goes out.
#pragma once

#include "views/format.h"
#include "views/terminal/canvas.h"

// Takes over the terminal, and sees to it that even a crash gives it back.
Status terminal_open(Error *error);
void terminal_close(void);

// Gives the terminal back, stops the process, and takes it again when that continues.
void terminal_suspend(void);

// Blanks the canvas at the terminal's present size.
Status terminal_prepare(Canvas *canvas, Error *error);
void terminal_show(const Canvas *canvas);

// The next key that is waiting: one byte of text, or a name such as "Enter" or "Ctrl-U". False if there is none.
bool terminal_key(Label *key);
