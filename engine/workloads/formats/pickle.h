// Reads a pickle as data. Where Python would import or call something, this only notes that it was asked to.
#pragma once

#include <stdint.h>

#include "engine/base/arena.h"

typedef enum {
    PICKLED_OTHER,
    PICKLED_INTEGER,
    PICKLED_REAL,
    PICKLED_TEXT,
    PICKLED_GLOBAL,     // `text` is its name, without the module
    PICKLED_SEQUENCE,   // a tuple or a list
    PICKLED_DICTIONARY, // keys and values alternate
    PICKLED_CALL,       // of `callee` with `argument`; its items are the keys and values that were set on the result
    PICKLED_PERSISTENT, // a reference, by `argument`, to something outside the pickle
} PickledKind;

// Values may be shared, and may contain themselves.
typedef struct Pickled {
    PickledKind kind;
    int length; // of the text, which has no NUL after it
    union {
        int64_t integer;
        double real;
        const char *text;
        struct Pickled *callee;
    };
    struct Pickled *argument;
    struct Pickled *state; // of a call: the attributes that were given to its result; may be NULL
    struct PickledItem *first, *last;
    bool is_visited; // free for the caller
} Pickled;

typedef struct PickledItem {
    Pickled *value;
    struct PickledItem *next;
} PickledItem;

// Takes protocols 2 to 5. The values lie in the arena and point into `bytes`.
Status pickle_parse(const uint8_t *bytes, size_t size, Arena *arena, Pickled **root, Error *error);

// The item at `place` of a sequence. Anything missing reads as a value of kind PICKLED_OTHER.
Pickled *pickled_at(const Pickled *sequence, int place);

// Whether a text or a global's name is `text`.
bool pickled_is(const Pickled *value, const char *text);
