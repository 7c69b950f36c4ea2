// A line that the user types, with offers to complete it.
#pragma once

#include <limits.h>

#include "views/format.h"
#include "views/terminal/canvas.h"

typedef struct Ui Ui;
typedef struct Prompt Prompt;

enum { MOST_OFFERS = 400 };

// {0} is closed.
struct Prompt {
    const struct Action *action; // that takes the text
    Label label;
    const char *help;                               // may be NULL
    void (*complete)(const Ui *ui, Prompt *prompt); // calls prompt_offer; may be NULL
    char text[PATH_MAX];
    int cursor;              // in bytes
    bool suggested;          // the text is still the suggestion, which typing replaces
    int offer_count, picked; // -1 while none is
    struct {
        const char *text, *note;
    } offers[MOST_OFFERS];
    Arena arena; // owns the offers
};

void prompt_suggest(Prompt *prompt, const char *text);

// Adds a whole line, if what is typed so far starts it. `note` may be NULL.
void prompt_offer(Prompt *prompt, const char *text, const char *note);

// The same for each word of a list such as "max|sum|head".
void prompt_offer_words(Prompt *prompt, const char *words);

// Files and folders. With `endings`, such as ".pdf|.png", only files that end so.
void prompt_offer_paths(Prompt *prompt, const char *endings);

// Asks for the offers anew.
void prompt_refresh(Prompt *prompt, const Ui *ui);

// Takes an editing key. True when the key is Enter and the text is ready.
bool prompt_key(Prompt *prompt, const Ui *ui, const char *key);

// The line, and the offers at the foot of `above`.
void prompt_draw(const Prompt *prompt, Area line, Area above);
void prompt_close(Prompt *prompt);

// Puts the home folder in place of a leading "~/".
void path_expand(const char *path, char expanded[PATH_MAX]);
