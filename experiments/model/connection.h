// The connection to the Python child that runs models. app/python/keysieve/serve.py describes the requests.
#pragma once

#include <jansson.h>

#include "engine/base/progress.h"
#include "experiments/child.h"

// {0} has no child yet. One thread uses a connection at a time.
typedef struct {
    // The owner may set these two. The child's standard error goes to the first, and the second can cancel a request
    // that comes without a progress of its own.
    FILE *messages;
    const Progress *watcher;

    Child child;
    int socket;         // open while the child has an id
    json_int_t request; // the id of the last one
    char *unread;       // what has arrived of the next lines
    size_t used, capacity;
} Connection;

// Sends a request, whose reference it takes, and waits for the reply, which the caller releases. A child is started if
// there is none, and so after one has died. If `progress` cancels, the child drops the request and keeps its model.
Status connection_ask(Connection *connection, json_t *request, const Progress *progress, json_t **reply, Error *error);

// Ends the child.
void connection_close(Connection *connection);

// Text as it travels: each byte is the character of that number. The second gives "" for what is not a string.
json_t *wire_of_text(const char *text);
const char *wire_to_text(const json_t *string, Arena *arena);
