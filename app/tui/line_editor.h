// A line that the user types, with offers to complete it.
#pragma once

#include <limits.h>

#include "views/format.h"
#include "views/terminal/canvas.h"

typedef struct Ui Ui;
typedef struct LineEditor LineEditor;

enum { MOST_OFFERS = 400 };

// A zeroed one is closed.
struct LineEditor {
    const struct Action *action; // that takes the text
    Label label;
    const char *help;                                   // may be NULL
    void (*complete)(const Ui *ui, LineEditor *editor); // calls line_editor_offer; may be NULL
    char text[PATH_MAX];
    int cursor;              // in bytes
    bool suggested;          // the text is still the suggestion, which typing replaces
    int offer_count, picked; // -1 while none is
    struct {
        const char *text, *note;
    } offers[MOST_OFFERS];
    Arena arena; // owns the offers
};

void line_editor_suggest(LineEditor *editor, const char *text);

// Adds a whole line, if what is typed so far starts it. `note` may be NULL.
void line_editor_offer(LineEditor *editor, const char *text, const char *note);

// The same for each word of a list such as "max|sum|head".
void line_editor_offer_words(LineEditor *editor, const char *words);

// Files and folders. With `endings`, such as ".pdf|.png", only files that end so.
void line_editor_offer_paths(LineEditor *editor, const char *endings);

// Asks for the offers anew.
void line_editor_refresh(LineEditor *editor, const Ui *ui);

// Takes an editing key. True when the key is Enter and the text is ready.
bool line_editor_key(LineEditor *editor, const Ui *ui, const char *key);

// The line, and the offers at the foot of `above`.
void line_editor_draw(const LineEditor *editor, Area line, Area above);
void line_editor_close(LineEditor *editor);

// Puts the home folder in place of a leading "~/".
void path_expand(const char *path, char expanded[PATH_MAX]);
