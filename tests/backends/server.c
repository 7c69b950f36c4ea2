#include "tests/backends/server.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/methods/binarypc/basis_file.h"
#include "engine/workloads/formats/safetensors.h"
#include "tests/scratch.h"

enum { MOST_PADDING = 37, MOST_PARAMS = 32, EARLIER_QUERIES = 8 };

#define assert_succeeds(call) assert_string_equal((call) == KEYSIEVE_OK ? "" : keysieve_error(), "")

static int heads_of(const Scenario *scenario) {
    return scenario->kv_heads * scenario->group;
}

static void put(const ServerSide *side, const void *to, const void *host, size_t size) {
    assert_ok(side->backend->upload(side->backend, (void *)to, host, size, &test_error));
}

// A refined basis has a whitening that reverses the channels, which keeps the arithmetic exact.
static const char *write_basis(const Scenario *scenario) {
    const int heads = scenario->kv_heads, dim = scenario->dim;
    const size_t size = (size_t)heads * scenario->bits * dim;
    float *rows = draw_grid(size), *whitening = HOST_NEW(float, heads *dim *dim);
    for (size_t i = 0; i < size; i++) rows[i] /= 8;
    for (int i = 0; i < heads * dim; i++) whitening[i * dim + dim - 1 - i % dim] = 1;
    const Tensor tensors[] = {TENSOR("basis", ELEMENT_F32, rows, heads, scenario->bits, dim),
                              TENSOR("center", ELEMENT_F32, draw_grid((size_t)heads * dim), heads, dim),
                              TENSOR("whitening", ELEMENT_F32, whitening, heads, dim, dim)};
    Settings metadata = {0};
    assert_ok(settings_set(&metadata, "format", BASIS_FORMAT, &test_error));
    assert_ok(settings_set(&metadata, "version", BASIS_VERSION, &test_error));
    static int files;
    char name[32];
    snprintf(name, sizeof name, "basis-%d.safetensors", files++);
    const char *path = scratch_path(name);
    assert_ok(safetensors_write(path, tensors, strstr(scenario->params, "refined") ? 3 : 1, &metadata, &test_error));
    return path;
}

static void make_plan(const Scenario *scenario, const char *basis, ServerSide *side) {
    char words[256], bits[16], *rest = NULL;
    snprintf(words, sizeof words, "%s", scenario->params);
    snprintf(bits, sizeof bits, "%d", scenario->bits);
    const char *params[MOST_PARAMS] = {"backend", side->backend->name, "basis", basis, "bits", bits};
    int count = basis ? 6 : 2;
    for (char *word = strtok_r(words, " =", &rest); word; word = strtok_r(NULL, " =", &rest)) params[count++] = word;
    params[count] = NULL;
    const KeysieveShape shape = {
        .size = sizeof shape,
        .device = side->backend->memory == &host_allocator ? KEYSIEVE_HOST : 0,
        .dtype = (int)scenario->type,
        .heads = heads_of(scenario),
        .kv_heads = scenario->kv_heads,
        .dim = scenario->dim,
        .value_dim = scenario->value_dim,
        .slots = scenario->rows,
        .max_keys = scenario->max_keys,
        .window = scenario->window,
        .softcap = scenario->softcap,
    };
    side->info.size = sizeof side->info;
    assert_succeeds(keysieve_plan(&shape, params, &side->plan, &side->info));
    side->index = uploaded(side->backend, case_allocate(side->info.index_bytes), side->info.index_bytes);
    side->workspace = uploaded(side->backend, case_allocate(side->info.workspace_bytes), side->info.workspace_bytes);
}

static int row_pages(const Scenario *scenario) {
    return scenario->page_keys ? CEIL_DIV(scenario->max_keys, scenario->page_keys) : 1;
}

// K and V share one array, with each key's value after it. Page 0 of a paged cache is never handed out.
static void make_cache(const Server *server, ServerSide *side) {
    const Scenario *scenario = &server->scenario;
    const int page_keys = scenario->page_keys ? scenario->page_keys : scenario->max_keys + MOST_PADDING;
    const int pages = scenario->rows * row_pages(scenario) + (scenario->page_keys > 0);
    const int64_t row = ROUND_UP(scenario->dim, 8) + ROUND_UP(scenario->value_dim, 8);
    const KeysieveStrides strides = {.page = row * page_keys * scenario->kv_heads,
                                     .head = scenario->tokens_first ? row : row * page_keys,
                                     .token = scenario->tokens_first ? row * scenario->kv_heads : row};
    const size_t element = dtype_size(scenario->type), size = pages * strides.page * element;
    const char *rows = uploaded(side->backend, memset(case_allocate(size), 0xFF, size), size);
    side->cache = (KeysieveCache){.size = sizeof side->cache,
                                  .k = rows,
                                  .v = rows + ROUND_UP(scenario->dim, 8) * element,
                                  .k_strides = strides,
                                  .v_strides = strides,
                                  .pages = pages,
                                  .page_keys = page_keys,
                                  .table_stride = row_pages(scenario)};
    if (scenario->page_keys) side->cache.page_table = OUTPUT_NEW(side->backend, int32_t, pages);
}

static void make_batch(const Server *server, const float *sink_logits, ServerSide *side) {
    const Scenario *scenario = &server->scenario;
    Backend *backend = side->backend;
    const int rows = scenario->rows, heads = heads_of(scenario);
    const size_t element = dtype_size(scenario->type);
    const int64_t q_stride = ROUND_UP(heads * scenario->dim, 8) + 16;
    side->batch = (KeysieveBatch){
        .size = sizeof side->batch,
        .requests = rows,
        .lengths = uploaded(backend, server->lengths, sizeof server->lengths),
        .q = OUTPUT_NEW(backend, char, (rows * q_stride * element)),
        .q_stride = q_stride,
        .sink_logits = scenario->has_sinks ? uploaded_as(backend, DTYPE_F32, sink_logits, heads) : NULL,
        .output = OUTPUT_NEW(backend, char, (element * rows * heads * scenario->value_dim)),
        .log_sums = OUTPUT_NEW(backend, float, (rows * heads)),
    };
    if (side->info.lists)
        side->batch.indices = OUTPUT_NEW(backend, int32_t, rows * side->info.lists * side->info.list_length);
    if (scenario->plain_slots) return;
    side->batch.first_keys = uploaded(backend, server->first_keys, sizeof server->first_keys);
    side->batch.slots = uploaded(backend, server->slots, sizeof server->slots);
}

void server_open(Server *server, const Scenario *scenario) {
    *server = (Server){.scenario = *scenario, .sides = {{.backend = tested}, {.backend = reference}}, .nan_key = -1};
    if (!scenario->value_dim) server->scenario.value_dim = scenario->dim;
    scenario = &server->scenario;
    const int pages = scenario->rows * row_pages(scenario);
    server->page_table = HOST_NEW(int32_t, pages);
    for (int i = 0; i < pages; i++) {
        const int other = draw_below(i + 1);
        server->page_table[i] = server->page_table[other];
        server->page_table[other] = i + 1;
    }
    for (int row = 0; row < scenario->rows; row++)
        server->slots[row] = scenario->plain_slots ? row : (row + 1) % scenario->rows;
    const char *basis = scenario->bits ? write_basis(scenario) : NULL;
    const float *sink_logits = draw_normal((size_t)heads_of(scenario));
    for (ServerSide *side = server->sides; side < server->sides + 2; side++) {
        make_plan(scenario, basis, side);
        make_cache(server, side);
        make_batch(server, sink_logits, side);
    }
}

void server_close(Server *server) {
    for (int i = 0; i < 2; i++) keysieve_plan_destroy(server->sides[i].plan);
}

// Where a token's key for KV head 0 lies, in elements.
static size_t token_place(const Server *server, int row, int token) {
    const KeysieveCache *cache = &server->sides[1].cache;
    const int page = cache->page_table ? server->page_table[row * cache->table_stride + token / cache->page_keys] : row;
    return page * cache->k_strides.page + token % cache->page_keys * cache->k_strides.token;
}

// Writes a key and its value into the reference's cache, which is the host's. Without `is_real` both are NaN.
static void write_token(Server *server, int row, int token, bool is_real) {
    const Scenario *scenario = &server->scenario;
    const KeysieveCache *cache = &server->sides[1].cache;
    const int width = scenario->dim + scenario->value_dim;
    const bool is_nan_key = is_real && token - server->first_keys[row] == server->nan_key;
    for (int head = 0; head < scenario->kv_heads; head++) {
        float values[2 * MOST_DIM];
        for (int i = 0; i < width; i++) values[i] = is_real ? (float)(draw_below(17) - 8) / 4 : NAN;
        if (is_nan_key) values[0] = NAN;
        const size_t place = token_place(server, row, token) + head * cache->k_strides.head;
        dtype_from_float(scenario->type, values, scenario->dim, (void *)cache->k, place);
        dtype_from_float(scenario->type, values + scenario->dim, scenario->value_dim, (void *)cache->v, place);
    }
}

// Brings elements of the tested side's cache up to date.
static void copy_elements(const Server *server, size_t first, size_t count) {
    const size_t element = dtype_size(server->scenario.type);
    put(&server->sides[0], (const char *)server->sides[0].cache.k + first * element,
        (const char *)server->sides[1].cache.k + first * element, count * element);
}

// A serving engine frees the pages that have left the window.
static void place_requests(const Server *server, bool frees_pages) {
    const Scenario *scenario = &server->scenario;
    const int pages = row_pages(scenario);
    int32_t *table = HOST_NEW(int32_t, scenario->rows * pages);
    for (int i = 0; i < scenario->rows * pages; i++) {
        const int length = server->lengths[i / pages], first = i % pages * scenario->page_keys;
        const bool is_freed =
            frees_pages && scenario->window && first + scenario->page_keys <= length - scenario->window;
        table[i] = first >= length || is_freed ? -1 : server->page_table[i];
    }
    for (const ServerSide *side = server->sides; side < server->sides + 2; side++) {
        put(side, side->batch.lengths, server->lengths, sizeof server->lengths);
        if (side->batch.first_keys) put(side, side->batch.first_keys, server->first_keys, sizeof server->first_keys);
        if (side->cache.page_table) put(side, side->cache.page_table, table, sizeof *table * scenario->rows * pages);
    }
}

void server_join(Server *server, int row, int prompt_keys) {
    const Scenario *scenario = &server->scenario;
    const KeysieveCache *cache = &server->sides[1].cache;
    const int first = scenario->page_keys || scenario->plain_slots ? 0 : draw_below(MOST_PADDING + 1);
    server->first_keys[row] = first;
    server->lengths[row] = prompt_keys;
    for (int token = 0; token < cache->page_keys * cache->table_stride; token++)
        write_token(server, row, token, token >= first && token < first + prompt_keys);
    copy_elements(server, 0, cache->pages * cache->k_strides.page);
    place_requests(server, false);
    const int query_count = MIN(prompt_keys, EARLIER_QUERIES);
    const size_t size = (size_t)heads_of(scenario) * query_count * scenario->dim;
    const float *queries = draw_grid(size);
    for (const ServerSide *side = server->sides; side < server->sides + 2; side++) {
        const KeysieveRequest request = {.size = sizeof request,
                                         .row = row,
                                         .slot = server->slots[row],
                                         .first_key = first,
                                         .prompt_keys = prompt_keys,
                                         .queries = uploaded_as(side->backend, scenario->type, queries, size),
                                         .query_count = query_count};
        assert_succeeds(keysieve_plan_index(side->plan, &side->cache, &request, side->index, NULL));
    }
}

void server_refit(const Server *server, int row, int prompt_keys) {
    const KeysieveRequest request = {.size = sizeof request,
                                     .row = row,
                                     .slot = server->slots[row],
                                     .first_key = server->first_keys[row],
                                     .prompt_keys = prompt_keys,
                                     .later_keys = server->lengths[row] - prompt_keys};
    for (const ServerSide *side = server->sides; side < server->sides + 2; side++)
        assert_succeeds(keysieve_plan_refit(side->plan, &side->cache, &request, side->index, NULL));
}

void server_leave(Server *server, int row) {
    server->lengths[row] = 0;
}

void server_place_queries(const Server *server) {
    const Scenario *scenario = &server->scenario;
    const size_t count = scenario->rows * server->sides[0].batch.q_stride, size = count * dtype_size(scenario->type);
    void *narrow = case_allocate(size);
    dtype_from_float(scenario->type, server->q, count, narrow, 0);
    for (int i = 0; i < 2; i++) put(&server->sides[i], server->sides[i].batch.q, narrow, size);
}

void server_advance(Server *server, int count) {
    const Scenario *scenario = &server->scenario;
    const KeysieveStrides strides = server->sides[1].cache.k_strides;
    for (int row = 0; row < scenario->rows; row++) {
        if (server->lengths[row] + count > scenario->max_keys) server_leave(server, row);
        for (int i = 0; server->lengths[row] > 0 && i < count; i++) {
            const int token = server->first_keys[row] + server->lengths[row]++;
            write_token(server, row, token, true);
            for (int head = 0; head < scenario->kv_heads; head++)
                copy_elements(server, token_place(server, row, token) + head * strides.head,
                              MIN(strides.head, strides.token));
        }
    }
    for (int i = 0; i < 2; i++) server->sides[i].batch.new_keys = count;
    // Quest bounds a page once it is full, and then reads all of its keys.
    place_requests(server, !strstr(scenario->params, "quest"));
    server->q = draw_grid(scenario->rows * server->sides[0].batch.q_stride);
    server_place_queries(server);
}

int side_step(const ServerSide *side, void *stream) {
    return keysieve_plan_step(side->plan, &side->cache, &side->batch, side->index, side->workspace, stream);
}

float *side_output(const Server *server, const ServerSide *side) {
    const Scenario *scenario = &server->scenario;
    const size_t count = (size_t)scenario->rows * heads_of(scenario) * scenario->value_dim;
    float *output = HOST_NEW(float, count);
    dtype_to_float(scenario->type, downloaded(side->backend, side->batch.output, count * dtype_size(scenario->type)), 0,
                   count, output);
    return output;
}

void assert_sides_agree(const Server *server) {
    const Scenario *scenario = &server->scenario;
    const KeysievePlanInfo *info = &server->sides[0].info;
    const size_t rows = (size_t)scenario->rows, heads = (size_t)heads_of(scenario);
    const size_t listed = (size_t)info->lists * info->list_length, outputs = heads * scenario->value_dim;
    float *output[2], *log_sums[2];
    int32_t *indices[2] = {0};
    double keys_read[2][MOST_ROWS], bytes_read[2][MOST_ROWS];
    for (int i = 0; i < 2; i++) {
        const ServerSide *side = &server->sides[i];
        output[i] = side_output(server, side);
        log_sums[i] = downloaded(side->backend, side->batch.log_sums, rows * heads * sizeof(float));
        if (listed) indices[i] = downloaded(side->backend, side->batch.indices, rows * listed * sizeof(int32_t));
        assert_succeeds(keysieve_plan_reads(side->plan, &side->cache, &side->batch, side->workspace, NULL, keys_read[i],
                                            bytes_read[i]));
    }
    const double tolerance = scenario->type == DTYPE_F32 ? 1e-4 : 1.5e-2;
    for (size_t row = 0; row < rows; row++) {
        assert_near(keys_read[0][row], keys_read[1][row], 0);
        assert_near(bytes_read[0][row], bytes_read[1][row], 0);
        if (server->lengths[row] == 0) continue;
        vary_case("(%s, row %zu of %d keys)", scenario->params, row, server->lengths[row]);
        if (listed)
            assert_same_lists(indices[0] + row * listed, indices[1] + row * listed, info->lists, info->list_length);
        assert_rows_near(output[0] + row * outputs, output[1] + row * outputs, (int)heads, scenario->value_dim,
                         tolerance);
        for (size_t head = row * heads; head < (row + 1) * heads; head++)
            assert_near(log_sums[0][head], log_sums[1][head], 4e-3);
    }
}

void server_take_step(Server *server) {
    server_advance(server, 1);
    for (int i = 0; i < 2; i++) assert_succeeds(side_step(&server->sides[i], NULL));
    assert_ok(tested->finish(tested, &test_error));
    assert_sides_agree(server);
}
