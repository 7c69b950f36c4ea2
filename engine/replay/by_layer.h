// The parameter "by-layer" gives some layers a setting of their own, as in "0,1:method=dense;7:budget=8%,bits=128".
// Such a layer inherits the run's parameters, unless it names another method.
#pragma once

#include "engine/base/arena.h"
#include "engine/base/settings.h"

// Adds a layer's own parameters to the by-layer of `settings`. Layers that have equal ones share an entry.
Status by_layer_add(Settings *settings, int layer, const Settings *own, Error *error);

// Checks and respells the by-layer of settings that are otherwise resolved. It drops what changes nothing.
Status by_layer_resolve(Settings *resolved, Error *error);

// A layer's own parameters, which are empty if it has none.
Status by_layer_own(const Settings *resolved, int layer, Settings *own, Error *error);

// All the settings that apply to one layer, resolved and without by-layer.
Status by_layer_settings(const Settings *resolved, int layer, Settings *settings, Error *error);

// The lowest layer above `layer` that has parameters of its own, or -1. Start with -1.
int by_layer_next(const Settings *resolved, int layer);
