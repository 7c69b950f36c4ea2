// The names that filters, axes and sorting take: "id", "tag", "note", and those of parameters, facts and metrics.
#pragma once

#include "db/store.h"
#include "engine/base/spelling.h"

// The declared name that a typed one stands for, or NULL. `suggestion` is shown every declared name.
const char *field_name_declared(Suggestion *suggestion);

// The same, or else a name that some stored run has, such as a stage's. Refuses any other, with the likely one.
Status store_field_name(Store *store, const char *typed, char name[NAME_SIZE], Error *error);

// Respells each name between commas, into the arena.
Status store_field_names(Store *store, const char *typed, Arena *arena, const char **names, Error *error);
