// Takes a tensor's name apart, whatever its separators and letter case.
#pragma once

#include <stdbool.h>

enum { STEM_SIZE = 256, UNNUMBERED = -1 };

// "model.Layers.7.key_states" has the stem "model_key" and the layer 7.
typedef struct {
    char stem[STEM_SIZE];
    int layer;
    bool says_layer; // a word such as "layer" stands before that number
    int last_number; // if the name ends in one, else -1
} TensorName;

// The layer is the number after a word such as "layer", or failing that the first number.
TensorName tensor_name_parse(const char *text);

// Whether the last whole words of the stem are `ending`.
bool stem_ends_in(const char *stem, const char *ending);

// Whether the text holds `word` between separators, in any letter case.
bool name_has_word(const char *text, const char *word);

// The layer that a file's name gives, as "layer_5.npz" does, or UNNUMBERED. Only the word "layer" counts here, since
// "h100" and "block_64" are no layers.
int file_name_layer(const char *path);
