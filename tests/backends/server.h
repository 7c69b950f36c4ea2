// A small serving loop over keysieve_ops.h. It runs the same requests on the tested back end and on the reference.
//
// Queries, keys and BinaryPC's basis lie on a grid, so both sides must choose the very same keys. Every place of the
// cache that holds no visible key holds NaN.
#pragma once

#include "engine/ops/keysieve_ops.h"
#include "tests/backends/harness.h"

enum { MOST_ROWS = 20 };

typedef struct {
    const char *params; // as in "method=topk budget=5%"; binarypc gets a basis of `bits` bits from a file
    DType type;
    int kv_heads, group, dim, value_dim;
    int rows, max_keys;
    int bits;
    int page_keys;     // 0 for a static cache, whose requests then have padding
    bool tokens_first; // a page is [keys, heads, dim], or else [heads, keys, dim]
    bool plain_slots;  // row b has slot b and no padding, so that the step gets neither array
    int window;
    float softcap;
    bool has_sinks;
} Scenario;

typedef struct {
    Backend *backend;
    KeysievePlan *plan;
    KeysievePlanInfo info;
    KeysieveCache cache;
    KeysieveBatch batch;
    void *index, *workspace;
} ServerSide;

typedef struct {
    Scenario scenario;
    ServerSide sides[2]; // the tested one, and the reference
    int32_t lengths[MOST_ROWS], first_keys[MOST_ROWS], slots[MOST_ROWS];
    int32_t *page_table;
    int nan_key; // the next key at this position is NaN; -1 for none
    float *q;    // of the next step
} Server;

// Its memory lasts until the next case.
void server_open(Server *server, const Scenario *scenario);
void server_close(Server *server);

// Writes a prompt into a row, in place of any request that it had, and indexes it.
void server_join(Server *server, int row, int prompt_keys);
void server_leave(Server *server, int row);

// Fits a row's index again, on all its keys.
void server_refit(const Server *server, int row, int prompt_keys);

// Gives each request `count` new keys and new queries. A request that would outgrow the cache leaves.
void server_advance(Server *server, int count);

// Uploads `server->q` again after a change.
void server_place_queries(const Server *server);

int side_step(const ServerSide *side, void *stream);

// The last step's output on a side, as fp32 [rows, heads, value_dim].
float *side_output(const Server *server, const ServerSide *side);

// Compares the last steps of both sides: selections, outputs, log-sums and reads.
void assert_sides_agree(const Server *server);

// Advances by one key, steps on both sides and compares.
void server_take_step(Server *server);
