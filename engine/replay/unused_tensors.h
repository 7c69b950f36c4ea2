// What a run's method leaves unread in its files. A replay and a model's run both report it as the fact "unused".
#pragma once

#include "engine/base/settings.h"
#include "engine/base/text_list.h"

// Adds to `unused` the tensors that none of `layers` reads under the resolved `settings`, each with its flag. These are
// all the layers of the workload or model, and not only those that --layer selects.
Status list_unused_tensors(const Settings *settings, const int *layers, int layer_count, Arena *arena, TextList *unused,
                           Error *error);
