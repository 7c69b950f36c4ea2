#include "experiments/model/connection.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "experiments/python.h"

enum { POLL_MILLISECONDS = 50, READ_SIZE = 1 << 16, SIGNAL_STATUS = 128 };

json_t *wire_of_text(const char *text) {
    char *encoded = malloc(2 * strlen(text) + 1);
    if (!encoded) return NULL;
    size_t used = 0;
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        if (*byte >= 0x80) encoded[used++] = (char)(0xC0 | *byte >> 6);
        encoded[used++] = (char)(*byte >= 0x80 ? *byte & 0xBF : *byte);
    }
    json_t *string = json_stringn(encoded, used);
    free(encoded);
    return string;
}

const char *wire_to_text(const json_t *string, Arena *arena) {
    char *text = ARENA_NEW(arena, char, json_string_length(string) + 1);
    if (!text || !json_is_string(string)) return "";
    char *end = text;
    for (const unsigned char *byte = (const unsigned char *)json_string_value(string); *byte; byte++) {
        const unsigned char lead = *byte;
        *end++ = (char)(lead < 0x80 ? lead : lead << 6 | (*++byte & 0x3F));
    }
    return text;
}

static Status start(Connection *connection, Error *error) {
    SCOPED_WORDS(words);
    TRY(python_begin("serve", &words, error));
    const Status status = child_connect(&connection->child, &words, connection->messages, &connection->socket, error);
    if (status != STATUS_OK) python_explain(error);
    return status;
}

void connection_close(Connection *connection) {
    if (connection->child.id) close(connection->socket);
    child_stop(&connection->child);
    free(connection->unread);
    *connection = (Connection){.messages = connection->messages, .watcher = connection->watcher};
}

// Collects a child that has closed its end, and says how it ended.
static Status report_death(Connection *connection, Error *error) {
    close(connection->socket);
    const int status = child_finish(&connection->child);
    connection_close(connection);
    if (status == SIGNAL_STATUS + SIGINT) return FAIL(error, STATUS_CANCELLED, "cancelled");
    if (status <= SIGNAL_STATUS) return FAIL(error, STATUS_FAILED, "Python ended with status %d", status);
    return FAIL(error, STATUS_FAILED, "Python was ended by a signal (%s)%s", strsignal(status - SIGNAL_STATUS),
                status == SIGNAL_STATUS + SIGKILL ? ", as it is when memory runs out" : "");
}

static Status send_request(Connection *connection, json_t *request, Error *error) {
    json_object_set_new(request, "id", json_integer(++connection->request));
    const size_t length = json_dumpb(request, NULL, 0, JSON_COMPACT);
    SCOPED_ARENA(arena);
    char *line = ARENA_NEW(&arena, char, length + 1);
    TRY(arena_check(&arena, error));
    if (!length) return FAIL(error, STATUS_FAILED, "out of memory");
    line[json_dumpb(request, line, length, JSON_COMPACT)] = '\n';
    for (size_t sent = 0; sent <= length;) {
        const ssize_t count = send(connection->socket, line + sent, length + 1 - sent, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR) return report_death(connection, error);
        sent += (size_t)MAX(count, 0);
    }
    return STATUS_OK;
}

// Waits a moment for more bytes, and may return without any.
static Status receive(Connection *connection, Error *error) {
    if (poll(&(struct pollfd){.fd = connection->socket, .events = POLLIN}, 1, POLL_MILLISECONDS) <= 0) return STATUS_OK;
    if (connection->capacity - connection->used < READ_SIZE) {
        const size_t capacity = 2 * connection->capacity + READ_SIZE;
        char *grown = realloc(connection->unread, capacity);
        if (!grown) return FAIL(error, STATUS_FAILED, "out of memory");
        connection->unread = grown;
        connection->capacity = capacity;
    }
    const ssize_t count = read(connection->socket, connection->unread + connection->used, READ_SIZE);
    if (count == 0 || (count < 0 && errno != EINTR)) return report_death(connection, error);
    connection->used += (size_t)MAX(count, 0);
    return STATUS_OK;
}

// The next whole line that belongs to the last request, or NULL. Lines about a cancelled request are passed over, and
// so is whatever Python printed as it started.
static json_t *take_message(Connection *connection) {
    for (const char *end; connection->used && (end = memchr(connection->unread, '\n', connection->used));) {
        const size_t length = (size_t)(end - connection->unread) + 1;
        json_t *message = json_loadb(connection->unread, length, 0, NULL);
        connection->used -= length;
        memmove(connection->unread, connection->unread + length, connection->used);
        if (json_integer_value(json_object_get(message, "id")) == connection->request) return message;
        json_decref(message);
    }
    return NULL;
}

static Status check_reply(const json_t *reply, Error *error) {
    const json_t *message = json_object_get(reply, "error");
    if (!message) return STATUS_OK;
    SCOPED_ARENA(arena);
    const bool is_bad_input = json_integer_value(json_object_get(reply, "status")) == STATUS_BAD_INPUT;
    return FAIL(error, is_bad_input ? STATUS_BAD_INPUT : STATUS_FAILED, "%s", wire_to_text(message, &arena));
}

static Status cancel(Connection *connection, Error *error) {
    json_auto_t *request = json_pack("{s:s}", "request", "cancel");
    TRY(send_request(connection, request, error));
    return FAIL(error, STATUS_CANCELLED, "cancelled");
}

Status connection_ask(Connection *connection, json_t *request, const Progress *progress, json_t **reply, Error *error) {
    json_auto_t *owned = request;
    if (!connection->child.id) TRY(start(connection, error));
    TRY(send_request(connection, owned, error));
    Stage stage = STAGE_WORKLOAD;
    double done = 0;
    while (progress_report(progress ? progress : connection->watcher, stage, done, error) == STATUS_OK) {
        json_auto_t *message = take_message(connection);
        const char *stage_name = json_string_value(json_object_get(message, "stage"));
        if (stage_name) {
            stage = (Stage)MAX(0, param_word_index("workload|index|plan|step|measure", stage_name));
            done = json_number_value(json_object_get(message, "done"));
        } else if (message) {
            TRY(check_reply(message, error));
            *reply = json_incref(message);
            return STATUS_OK;
        } else {
            TRY(receive(connection, error));
        }
    }
    return cancel(connection, error);
}
