// The files that a method's parameters name, such as a basis.
#pragma once

#include "engine/base/text_list.h"
#include "engine/methods/method.h"
#include "engine/replay/cache.h"

// A hash of their contents, or 0 if there are none. Each is read once for as long as it stays as it is.
Status hash_method_files(Cache *cache, const Method *method, const Settings *settings, uint64_t *hash, Error *error);

// Adds to `unused` those of their tensors that the method reads for no layer, each with its flag.
Status list_unused_tensors(const Method *method, const Settings *settings, Arena *arena, TextList *unused,
                           Error *error);
