// What people type, as against canonical spellings: spaces, letter case and the many ways to write a number.
// Parameters, lists, filters and names all go through these.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Cuts the spaces off the end in place, and returns the start after any spaces.
char *spelling_trim(char *text);

// Equal but for spaces at either end, letter case, and '-' against '_'.
bool spelling_matches(const char *typed, const char *name);

enum { NUMBER_TEXT_SIZE = 64 };

// Respells a number so that param_number reads it: "2 %" as "2%", and "1/3", "1e-05" or more than nine decimals as a
// plain decimal of nine. False if the text is no number.
bool spelling_of_number(const char *typed, char number[NUMBER_TEXT_SIZE]);

// The closest of the names that it has been shown, if any is close enough to be a slip. Start with {typed}.
typedef struct {
    const char *typed;
    int distance;
    char question[96]; // "; did you mean 'NAME'?", for the end of a message; empty while there is none
} Suggestion;

void suggestion_consider(Suggestion *suggestion, const char *name);
