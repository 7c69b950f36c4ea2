// Puts the keys of an explanation into words, if its workload holds the text of its tokens.
#pragma once

#include "engine/base/result.h"

// A passage is the text before a token, the token and the text after it, with this between them.
#define PASSAGE_MARK "\x1F"

struct Recording;

// Adds passages as the facts "query_text", and "missed_0" and so on for the points of the series "missed_keys".
// `recording` may be NULL.
Status explain_add_text(const struct Recording *recording, Result *explanation, Error *error);
