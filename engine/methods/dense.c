// Dense attention: softmax over every visible key.
#include "engine/methods/registry.h"

static Status step(const Prompt *prompt, const void *index, const Allotment *allotment, const Decode *decode,
                   int number, Error *error) {
    (void)index, (void)allotment, (void)number;
    return prompt->backend->attention->attend_dense(prompt->backend, &prompt->cache, decode, error);
}

const Method DENSE_METHOD = {
    .name = "dense",
    .kind = KIND_ATTENTION,
    .revision = 1,
    .attention = {.step = step, .every_key = true},
};
