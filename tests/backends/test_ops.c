// The in-place operations, as a serving engine calls them.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/backends/server.h"

#define assert_rejected(call, cause)                                                                                   \
    (assert_near((call), KEYSIEVE_BAD_INPUT, 0), assert_contains(keysieve_error(), (cause)))

typedef struct {
    const char *params;
    int bits;
} Way;

static const Way CAPTURABLE[] = {
    {"method=dense"},
    {"method=topk budget=10% sink=1 recent=2 min-budget=4"},
    {"method=binarypc budget=10%", 64},
    {"method=quest budget=20%"},
    {"method=streaming budget=10%"},
    {"method=topk budget=10% group=mass"},
};

static Scenario small_scenario(Way way) {
    return (Scenario){.params = way.params,
                      .bits = way.bits,
                      .type = DTYPE_BF16,
                      .kv_heads = 2,
                      .group = 2,
                      .dim = 32,
                      .rows = 3,
                      .max_keys = 300};
}

// Requests of very different lengths, of which one leaves and another takes its place.
static void serve(const Scenario *scenario, int steps) {
    Server server;
    server_open(&server, scenario);
    for (int row = 0; row < scenario->rows; row++)
        server_join(&server, row, row == 0 ? scenario->max_keys - steps : 1 + draw_below(scenario->max_keys / 3));
    for (int step = 0; step < steps; step++) {
        if (step == 1 && scenario->rows > 1) server_leave(&server, 1);
        if (step == 2 && scenario->rows > 1) server_join(&server, 1, 15);
        server_take_step(&server);
    }
    server_close(&server);
}

// Small enough for a race checker to get through.
static void one_small_step_of_each_method_equals_the_reference(void) {
    for (int way = 0; way <= COUNT_OF(CAPTURABLE); way++) {
        const Way whole_tail = {"method=binarypc-tail budget=300"};
        Scenario scenario = small_scenario(way < COUNT_OF(CAPTURABLE) ? CAPTURABLE[way] : whole_tail);
        scenario.rows = scenario.kv_heads = 1;
        start_case("%s", scenario.params);
        serve(&scenario, 1);
    }
}

// With the query e_0, the keys 0 and 2 ln 3 e_0 and a scale of 1/2 have logits 0 and ln 3. A sink logit of ln 4 then
// leaves them the weights 1/8 and 3/8.
static void a_sink_logit_takes_its_share_as_worked_by_hand(void) {
    for (DType type = DTYPE_F32; type <= DTYPE_BF16; type++) {
        const KeysieveShape shape = {.size = sizeof shape,
                                     .device = tested_is_gpu() ? 0 : KEYSIEVE_HOST,
                                     .dtype = (int)type,
                                     .heads = 1,
                                     .kv_heads = 1,
                                     .dim = 8,
                                     .value_dim = 16,
                                     .slots = 1,
                                     .max_keys = 2,
                                     .scale = logf(3) / 2};
        ServerSide side = {.backend = tested, .info.size = sizeof side.info};
        const char *const params[] = {"method", "dense", "backend", tested->name, NULL};
        assert_int_equal(keysieve_plan(&shape, params, &side.plan, &side.info), KEYSIEVE_OK);
        side.workspace = uploaded(tested, case_allocate(side.info.workspace_bytes), side.info.workspace_bytes);
        side.cache = (KeysieveCache){.size = sizeof side.cache,
                                     .k = uploaded_as(tested, type, (float[16]){[8] = 2}, 16),
                                     .v = uploaded_as(tested, type, (float[32]){[0] = 8, [31] = 16}, 32),
                                     .k_strides.token = 8,
                                     .v_strides.token = 16,
                                     .pages = 1,
                                     .page_keys = 2};
        side.batch = (KeysieveBatch){.size = sizeof side.batch,
                                     .requests = 1,
                                     .lengths = uploaded(tested, &(int32_t){1000}, sizeof(int32_t)), // clamped to 2
                                     .q = uploaded_as(tested, type, (float[8]){1}, 8),
                                     .sink_logits = uploaded_as(tested, DTYPE_F32, &(float){logf(4)}, 1),
                                     .output = OUTPUT_NEW(tested, float, 16),
                                     .log_sums = OUTPUT_NEW(tested, float, 1)};
        assert_int_equal(side_step(&side, NULL), KEYSIEVE_OK);
        float output[16];
        dtype_to_float(type, downloaded(tested, side.batch.output, 16 * dtype_size(type)), 0, 16, output);
        assert_rows_near(output, (float[16]){[0] = 1, [15] = 6}, 1, 16, type == DTYPE_F32 ? 1e-5 : 1e-2);
        assert_near(*(float *)downloaded(tested, side.batch.log_sums, sizeof(float)), log(8), 1e-4);
        keysieve_plan_destroy(side.plan);
    }
}

static void shuffled_pages_equal_the_reference(void) {
    static const int PAGE_KEYS[] = {0, 1, 16, 256};
    for (int way = 0; way < COUNT_OF(CAPTURABLE); way++)
        for (int layout = 0; layout < 2 * COUNT_OF(PAGE_KEYS); layout++) {
            Scenario scenario = small_scenario(CAPTURABLE[way]);
            scenario.page_keys = PAGE_KEYS[layout / 2];
            scenario.tokens_first = layout % 2;
            scenario.type = layout % 3 ? DTYPE_BF16 : DTYPE_F16;
            start_case("pages of %d, tokens first %d", scenario.page_keys, scenario.tokens_first);
            serve(&scenario, 4);
        }
}

// The reference finds its rows as the others do, so this finds one by hand.
static void pages_are_read_through_their_table(void) {
    Scenario scenario = small_scenario(CAPTURABLE[0]);
    scenario.type = DTYPE_F32;
    scenario.page_keys = 16;
    scenario.tokens_first = true;
    scenario.window = 1;
    Server server;
    server_open(&server, &scenario);
    server_join(&server, 2, 40);
    server_take_step(&server);
    // A window of one key leaves the newest key's value as the output.
    const KeysieveCache *cache = &server.sides[1].cache;
    const float *page =
        (const float *)cache->v + server.page_table[2 * cache->table_stride + 2] * cache->v_strides.page;
    const float *output = side_output(&server, &server.sides[0]) + 2 * 4 * 32;
    for (int head = 0; head < 4; head++)
        assert_rows_near(output + head * 32, page + 8 * cache->v_strides.token + head / 2 * cache->v_strides.head, 1,
                         32, 1e-6);
    server_close(&server);
}

static void every_kernel_takes_sinks_caps_windows_and_other_values(void) {
    static const Scenario SHAPES[] = {
        {.type = DTYPE_BF16, .group = 4, .dim = 128, .value_dim = 64, .window = 50, .page_keys = 16},
        {.type = DTYPE_F16, .group = 1, .dim = 192, .value_dim = 128, .softcap = 2},
        {.type = DTYPE_F32, .group = 2, .dim = 12, .value_dim = 20, .window = 33, .softcap = 3, .page_keys = 5},
        {.type = DTYPE_BF16, .group = 10, .dim = 13, .value_dim = 7},
        {.type = DTYPE_BF16, .group = 8, .dim = 32, .value_dim = 256, .plain_slots = true},
    };
    for (int way = 0; way < COUNT_OF(CAPTURABLE); way++)
        for (int i = 0; i < COUNT_OF(SHAPES); i++) {
            Scenario scenario = SHAPES[i];
            scenario.params = CAPTURABLE[way].params;
            scenario.bits = CAPTURABLE[way].bits;
            scenario.kv_heads = scenario.rows = 2;
            scenario.max_keys = 150;
            scenario.has_sinks = true;
            start_case("shape %d", i);
            serve(&scenario, 3);
        }
}

static void every_way_of_binarypc_codes_its_new_keys(void) {
    static const Way WAYS[] = {{"method=binarypc budget=30% fit=refined", 64},
                               {"method=binarypc budget=30% rerank=2 recent=1", 33},
                               {"method=binarypc budget=30% group=head", 128},
                               {"method=binarypc budget=30% group=sum fit=refined", 256},
                               {"method=binarypc budget=30% scan=popcount", 9}};
    for (int way = 0; way < COUNT_OF(WAYS); way++)
        for (int rows = 1; rows <= MOST_ROWS; rows += MOST_ROWS - 1) {
            Scenario scenario = small_scenario(WAYS[way]);
            scenario.rows = rows;
            scenario.kv_heads = rows > 1 && tested_is_gpu() ? 8 : 1; // more lists than a GPU has SMs
            scenario.max_keys = 60;
            scenario.plain_slots = way % 2;
            start_case("%d rows", rows);
            Server server;
            server_open(&server, &scenario);
            for (int row = 0; row < rows; row++) server_join(&server, row, 8 + row);
            for (int step = 0; step < 6; step++) server_take_step(&server);
            server_advance(&server, 17);
            for (int i = 0; i < 2; i++) assert_int_equal(side_step(&server.sides[i], NULL), KEYSIEVE_OK);
            assert_sides_agree(&server);
            server_close(&server);
        }
}

// Each side fits codes of its own, so only what is forced can be compared. With every key in the budget that is all.
static void the_tail_serves_ragged_requests_and_refits_them(void) {
    static const char *const PARAMS[] = {"method=binarypc-tail budget=300 bits=16", "method=binarypc-tail budget=30%"};
    for (int i = 0; i < 2 * COUNT_OF(PARAMS); i++) {
        Scenario scenario = small_scenario((Way){PARAMS[i / 2]});
        scenario.page_keys = i % 2 ? 16 : 0;
        scenario.value_dim = i % 2 ? 48 : 0;
        scenario.has_sinks = i % 2;
        scenario.window = i % 2 ? 120 : 0;
        start_case("%s, pages of %d", scenario.params, scenario.page_keys);
        Server server;
        server_open(&server, &scenario);
        const int prompts[] = {200, 1, 40};
        for (int row = 0; row < scenario.rows; row++) server_join(&server, row, prompts[row]);
        for (int step = 0; step < 4; step++) {
            for (int row = 0; step == 2 && row < scenario.rows; row++) server_refit(&server, row, prompts[row]);
            server_advance(&server, 1);
            for (int s = 0; s < 2; s++) assert_int_equal(side_step(&server.sides[s], NULL), KEYSIEVE_OK);
            if (i < 2) assert_sides_agree(&server);
            const int floats = scenario.kv_heads * scenario.group * server.scenario.value_dim;
            assert_rows_near(side_output(&server, &server.sides[0]), side_output(&server, &server.sides[1]), 1, floats,
                             0.5);
        }
        server_close(&server);
    }
}

static void refits_fall_due_by_the_length(void) {
    static const int FITTED[] = {1, 50, 4096, 32768, 1 << 20}, INTERVALS[] = {16, 50, 128, 256, 1024};
    const Scenario scenario = small_scenario((Way){"method=binarypc-tail"});
    Server server;
    server_open(&server, &scenario);
    for (int i = 0; i < COUNT_OF(FITTED); i++)
        assert_int_equal(keysieve_plan_refit_interval(server.sides[0].plan, FITTED[i]), INTERVALS[i]);
    server_close(&server);
}

static void other_methods_take_the_same_calls(void) {
    static const char *const METHODS[] = {"method=snapkv budget=40 vote-window=4", "method=magicpig tables=20"};
    for (int i = 0; i < COUNT_OF(METHODS); i++) {
        Scenario scenario = small_scenario((Way){METHODS[i]});
        scenario.page_keys = 16;
        scenario.max_keys = 120;
        start_case("%s", METHODS[i]);
        Server server;
        server_open(&server, &scenario);
        assert_false(server.sides[0].info.capturable);
        server_close(&server);
        serve(&scenario, 3);
    }
}

static void only_a_gpu_can_capture(void) {
    for (int way = 0; way < COUNT_OF(CAPTURABLE); way++) {
        const Scenario scenario = small_scenario(CAPTURABLE[way]);
        Server server;
        server_open(&server, &scenario);
        assert_int_equal(server.sides[0].info.capturable, tested_is_gpu());
        server_close(&server);
    }
}

// Fails unless every output of row 0 is NaN, none of row 1 is, and the lists of row 0 hold distinct visible keys.
static void assert_row_is_nan(const Server *server) {
    const ServerSide *side = &server->sides[0];
    assert_int_equal(side_step(side, NULL), KEYSIEVE_OK);
    const int count = server->scenario.kv_heads * server->scenario.group * server->scenario.value_dim;
    const float *output = side_output(server, side);
    for (int i = 0; i < 2 * count; i++) assert_int_equal(isnan(output[i]) != 0, i < count);
    const int length = side->info.list_length;
    for (int list = 0; list < side->info.lists; list++) {
        const int32_t *keys = downloaded(tested, side->batch.indices + list * length, length * sizeof *keys);
        bool *seen = HOST_NEW(bool, server->lengths[0]);
        assert_true(keys[0] >= 0);
        for (int i = 0; i < length && keys[i] != -1; i++) {
            assert_in_range(keys[i], 0, server->lengths[0] - 1);
            assert_false(seen[keys[i]]);
            seen[keys[i]] = true;
        }
    }
}

static void nan_gives_nan_and_valid_indices(void) {
    enum { IN_QUERY, IN_PROMPT, IN_NEW_KEY, PLACES };
    static const Way FITTED[] = {{"bits=16"}, {"method=binarypc-tail bits=16 budget=10%"}};
    const int first_fitted = COUNT_OF(CAPTURABLE);
    for (int way = 0; way < first_fitted + COUNT_OF(FITTED); way++)
        for (int i = 0; i < 2 * PLACES; i++) {
            Scenario scenario = small_scenario(way < first_fitted ? CAPTURABLE[way] : FITTED[way - first_fitted]);
            scenario.type = i < PLACES ? DTYPE_BF16 : DTYPE_F32;
            start_case("%s, %s, place %d", scenario.params, dtype_name(scenario.type), i % PLACES);
            Server server;
            server_open(&server, &scenario);
            server_join(&server, 1, 50);
            server.nan_key = i % PLACES == IN_PROMPT ? 2 : i % PLACES == IN_NEW_KEY ? 200 : -1;
            server_join(&server, 0, 200);
            server_advance(&server, 1);
            for (int j = 0; i % PLACES == IN_QUERY && j < 4; j++) server.q[j * scenario.dim + 3] = NAN;
            server_place_queries(&server);
            assert_row_is_nan(&server);

            // The slot serves the next request as ever.
            server.nan_key = -1;
            server_join(&server, 0, 100);
            server_advance(&server, 1);
            assert_int_equal(side_step(&server.sides[0], NULL), KEYSIEVE_OK);
            assert_true(isfinite(side_output(&server, &server.sides[0])[0]));
            server_close(&server);
        }
}

static void a_launch_takes_the_sms_that_it_can_have(void) {
    if (!tested_is_gpu()) skip();
    char path[32];
    snprintf(path, sizeof path, "%s", getenv("KEYSIEVE_CUDA_PATH") ? getenv("KEYSIEVE_CUDA_PATH") : "");
    setenv("KEYSIEVE_CUDA_PATH", "crowded", 1);
    for (int way = 0; way < COUNT_OF(CAPTURABLE); way++) {
        Scenario scenario = small_scenario(CAPTURABLE[way]);
        scenario.kv_heads = 8;
        start_case("crowded");
        serve(&scenario, 3);
    }
    setenv("KEYSIEVE_CUDA_PATH", path, 1);
}

// A workspace that was never zeroed makes blocks wait for words that will not come.
static void a_wait_for_a_peer_ends(void) {
    if (!tested_is_gpu()) skip();
    const Scenario scenario = small_scenario(CAPTURABLE[2]);
    Server server;
    server_open(&server, &scenario);
    server_join(&server, 0, 200);
    server_advance(&server, 1);
    const ServerSide *side = &server.sides[0];
    const size_t size = side->info.workspace_bytes;
    assert_ok(tested->upload(tested, side->workspace, draw_normal(size / sizeof(float)), size / 4 * 4, &test_error));
    assert_int_equal(side_step(side, NULL), KEYSIEVE_OK);
    assert_true(isnan(side_output(&server, side)[0]));
    server_close(&server);
}

static void misuse_is_refused_with_its_cause(void) {
    const Scenario scenario = small_scenario((Way){"method=snapkv budget=8"});
    Server server;
    server_open(&server, &scenario);
    ServerSide side = server.sides[0];
    KeysieveRequest request = {.size = sizeof request, .slot = 3, .prompt_keys = 10};
    assert_rejected(keysieve_plan_index(side.plan, &side.cache, &request, side.index, NULL), "slots 0 to 2");
    request = (KeysieveRequest){.size = sizeof request, .prompt_keys = 290, .later_keys = 11};
    assert_rejected(keysieve_plan_index(side.plan, &side.cache, &request, side.index, NULL), "from 1 to 300 keys");
    request = (KeysieveRequest){.size = sizeof request, .first_key = 100, .prompt_keys = 290};
    assert_rejected(keysieve_plan_index(side.plan, &side.cache, &request, side.index, NULL), "390 tokens");
    request.first_key = 0;
    assert_rejected(keysieve_plan_refit(side.plan, &side.cache, &request, side.index, NULL), "snapkv has no refit");
    assert_int_equal(keysieve_plan_refit_interval(side.plan, 290), 0);
    request.size = 0;
    assert_rejected(keysieve_plan_index(side.plan, &side.cache, &request, side.index, NULL), "`size`");

    server.lengths[0] = 5;
    server_advance(&server, 1);
    assert_rejected(side_step(&side, NULL), "slot 1 has no index");
    side.batch.requests = 4;
    assert_rejected(side_step(&side, NULL), "from 1 to 3 requests");
    side = server.sides[0];
    side.workspace = NULL;
    assert_rejected(side_step(&side, NULL), "the workspace");
    side = server.sides[0];
    side.cache.k = (const char *)side.cache.k + 1;
    assert_rejected(side_step(&side, NULL), "rows of k");

    struct {
        KeysieveBatch known;
        int64_t newer;
    } longer = {server.sides[0].batch, 1};
    longer.known.size = sizeof longer;
    assert_rejected(keysieve_plan_step(side.plan, &side.cache, &longer.known, side.index, side.workspace, NULL),
                    "newer");
    server_close(&server);
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(one_small_step_of_each_method_equals_the_reference),
        KERNEL_TEST(a_sink_logit_takes_its_share_as_worked_by_hand),
        KERNEL_TEST(shuffled_pages_equal_the_reference),
        KERNEL_TEST(pages_are_read_through_their_table),
        KERNEL_TEST(every_kernel_takes_sinks_caps_windows_and_other_values),
        KERNEL_TEST(every_way_of_binarypc_codes_its_new_keys),
        KERNEL_TEST(the_tail_serves_ragged_requests_and_refits_them),
        KERNEL_TEST(refits_fall_due_by_the_length),
        KERNEL_TEST(other_methods_take_the_same_calls),
        KERNEL_TEST(only_a_gpu_can_capture),
        KERNEL_TEST(nan_gives_nan_and_valid_indices),
        KERNEL_TEST(a_launch_takes_the_sms_that_it_can_have),
        KERNEL_TEST(a_wait_for_a_peer_ends),
        KERNEL_TEST(misuse_is_refused_with_its_cause),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
