// Hands a replay's tensors to a user's script. app/python/keysieve/scripts/replay.py describes the exchange.
#pragma once

#include <jansson.h>

#include "engine/methods/script.h"

// Whoever owns the engine has the Python child, and knows which scripts the user has named.
typedef struct {
    // Adds the script to the request, whose reference it takes, and waits for the reply, which the caller releases.
    Status (*ask)(void *context, const char *script, json_t *request, const Progress *, json_t **reply, Error *);
    void *context;
} ScriptHost;

struct Replay;

// A replay's link. The replay and the host, which may be NULL, must outlive it. NULL if the arena has no room.
const ScriptLink *script_link_make(const struct Replay *replay, const ScriptHost *host, Arena *arena);
