#include "engine/workloads/formats/token_text.h"

#include <string.h>

static const Tensor *find_text(const TensorSet *set) {
    const Tensor *tensor = tensor_set_find(set, "token_text");
    const bool is_text = tensor && tensor->element == ELEMENT_U8 && tensor->rank == 1 && tensor->strides[0] == 1;
    return is_text && tensor->shape[0] <= INT32_MAX ? tensor : NULL;
}

bool token_text_owns(const TensorSet *set, const Tensor *tensor) {
    return (strcmp(tensor->name, "tokens") == 0 || strcmp(tensor->name, "token_text") == 0) && find_text(set);
}

Status token_text_read(const TensorSet *set, Arena *arena, TokenText *text, Error *error) {
    const Tensor *tensor = find_text(set);
    *text = (TokenText){0};
    if (!tensor) return STATUS_OK;
    const size_t size = (size_t)tensor->shape[0];
    char *bytes = ARENA_NEW(arena, char, size + 1);
    TRY(arena_check(arena, error));
    TRY(storage_copy(&tensor->storage, tensor->offset, size, bytes, error));
    size_t ends = 0;
    for (size_t i = 0; i < size; i++) ends += !bytes[i];
    text->tokens = ARENA_NEW(arena, const char *, ends + 1);
    TRY(arena_check(arena, error));
    for (const char *token = bytes; token < bytes + size; token += strlen(token) + 1)
        text->tokens[text->count++] = token;
    return STATUS_OK;
}
