// A model's text in character cells, with some of its tokens set off.
#pragma once

#include "engine/base/result.h"
#include "views/terminal/canvas.h"

// Whether the run holds the text of its scored tokens: a reply, or a text's continuation.
bool run_has_text(const Result *run);

// The scored token with the highest KL, counting from 0.
int run_worst_token(const Result *run);

// Dense attention's reply beside the method's, with the first token that differs in brackets; or the continuation
// alone. Scored tokens are coloured by their KL. `cursor` is one of them, or -1.
void draw_replies(Area area, const Result *run, int cursor);

// The keys that an explanation's head missed, each in its context. `cursor` is one of them, or -1.
void draw_missed_keys(Area area, const Result *explanation, int cursor);
