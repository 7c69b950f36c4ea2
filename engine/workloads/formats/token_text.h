// A capture keeps the token of each key: its id in the tensor "tokens", and its text in "token_text", which is UTF-8
// with a zero byte after each token.
#pragma once

#include "engine/base/tensor_set.h"

typedef struct {
    int count; // 0 if the file has no text
    const char **tokens;
} TokenText;

// Whether the tensor is one of those two, in a file that has the text.
bool token_text_owns(const TensorSet *set, const Tensor *tensor);

Status token_text_read(const TensorSet *set, Arena *arena, TokenText *text, Error *error);
