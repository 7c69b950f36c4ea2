// A parameter is declared once, as a row. Flags, help, the form, sweeps, JSON, SQLite and axis labels all walk the
// rows. Values travel as text in one canonical spelling, so equal values compare equal everywhere.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "engine/base/error.h"

// What a change of the parameter redoes. Each stage also redoes those after it.
typedef enum { STAGE_WORKLOAD, STAGE_INDEX, STAGE_PLAN, STAGE_STEP, STAGE_MEASURE, STAGE_COUNT } Stage;

typedef enum {
    PARAM_COUNT,  // 2048, 2K or 1M; canonically 2048
    PARAM_REAL,   // 0.9
    PARAM_SHARE,  // 10% or 0.1; canonically 10%
    PARAM_AMOUNT, // a count, or a share of something; a bare 1 is a count
    PARAM_CHOICE, // one of `words`
    PARAM_TEXT,   // free text, or one of `words`
    PARAM_PATH,   // a file or folder, or one of `words`
} ParamType;

typedef struct {
    const char *name; // the flag without its dashes, such as "top-k"; NULL ends a table
    ParamType type;
    Stage stage;
    const char *initial; // the default, canonically spelled; NULL if the parameter stays unset
    double low, high;    // inclusive range of a count, real or share (as a fraction); of an amount's count
    const char *words;   // "max|sum|head": the choices, or the words that stand beside numbers, such as "auto"
    const char *steps;   // "16|32|64": what the arrow keys step through, ascending; `words` if NULL
    const char *unit;    // for axis labels; may be NULL
    const char *help;    // one line
    bool is_set;         // one run takes several counts, as in "3,5"; canonically ascending
    bool is_repeatable;  // a second flag adds to the first one's list, where otherwise it would replace it
    const char *tensors; // of a method's file of tensors: "basis|center", the names that it reads for each layer
} Param;

enum { PARAM_TEXT_SIZE = 4096 };

// Checks one typed value against the row and writes its canonical spelling. It forgives what spelling.h does, but
// leaves free text and paths as they are.
Status param_parse(const Param *param, const char *text, char canonical[PARAM_TEXT_SIZE], Error *error);

// Writes the step above (direction 1) or below (-1) the canonical `text`. False at the end of the steps.
bool param_step(const Param *param, const char *text, int direction, char stepped[PARAM_TEXT_SIZE]);

// The number that a value stands for: 2K gives 2048 and 2% gives 0.02. False for words and paths.
bool param_number(const char *text, double *number);

// A canonical count as it is, or a canonical share of `total`, rounded up or down in exact arithmetic.
int64_t param_amount_up(const char *text, int64_t total);
int64_t param_amount_down(const char *text, int64_t total);

// The place of `text` in a list such as "max|sum|head", or -1. `words` may be NULL.
int param_word_index(const char *words, const char *text);

// The same for a typed word, which may be spelled as spelling_matches allows.
int param_typed_index(const char *words, const char *typed);

// Copies the word at `index` out of such a list. False past its end.
bool param_word_at(const char *words, int index, char word[PARAM_TEXT_SIZE]);
