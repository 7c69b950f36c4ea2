// libkeysieve against the engine: the same keys, fed one at a time, give the output that a run saves.
#include <locale.h>
#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/tensor_set.h"
#include "engine/ops/keysieve.h"
#include "engine/replay/engine.h"
#include "engine/workloads/formats/container.h"
#include "tests/check.h"
#include "tests/decimal_comma.h"
#include "tests/engine/loaded.h"
#include "tests/scratch.h"

enum { HEADS = 4, KV_HEADS = 2, DIM = 32, KEYS = 96, QUERIES = 8, STEPS = 3, PROMPT = KEYS - STEPS };
static const KeysieveLayer LAYER = {
    .dtype = KEYSIEVE_FP32, .batch = 1, .heads = HEADS, .kv_heads = KV_HEADS, .dim = DIM};

// Rows [first, first + count) of each head.
static float *slice(Arena *arena, const void *array, int heads, int rows, int first, int count) {
    float *part = ARENA_NEW(arena, float, (size_t)heads *count *DIM);
    assert_non_null(part);
    for (size_t head = 0; head < (size_t)heads; head++)
        memcpy(part + head * count * DIM, (const float *)array + (head * rows + first) * DIM,
               sizeof(float) * count * DIM);
    return part;
}

// `expected` is [HEADS, rows, DIM], and its last rows are the steps'.
static void assert_decodes_to(const char *const *params, const float *expected, int rows) {
    SCOPED_LOADED(file);
    SCOPED_ARENA(arena);
    assert_ok(loaded_open(&file, TEST_DATA "/same/clean.safetensors", ""));
    const AttentionLayer *layer = &file.layer.attention;
    Keysieve *sieve = NULL;
    assert_int_equal(keysieve_create(&LAYER, params, &sieve), KEYSIEVE_OK);
    assert_int_equal(keysieve_index(sieve, slice(&arena, layer->k, KV_HEADS, KEYS, 0, PROMPT),
                                    slice(&arena, layer->v, KV_HEADS, KEYS, 0, PROMPT), PROMPT, 10,
                                    slice(&arena, layer->q, HEADS, QUERIES, 0, QUERIES - STEPS), QUERIES - STEPS),
                     KEYSIEVE_OK);
    for (int step = 0; step < STEPS; step++) {
        float output[HEADS * DIM];
        assert_int_equal(keysieve_append(sieve, slice(&arena, layer->k, KV_HEADS, KEYS, PROMPT + step, 1),
                                         slice(&arena, layer->v, KV_HEADS, KEYS, PROMPT + step, 1), 1),
                         KEYSIEVE_OK);
        assert_int_equal(
            keysieve_step(sieve, slice(&arena, layer->q, HEADS, QUERIES, QUERIES - STEPS + step, 1), output),
            KEYSIEVE_OK);
        const float *wanted = slice(&arena, expected ? expected : layer->output, HEADS, rows, rows - STEPS + step, 1);
        for (int i = 0; i < COUNT_OF(output); i++) assert_near(output[i], wanted[i], 1e-4);
    }
    keysieve_destroy(sieve);
}

static void a_full_budget_is_the_models_attention(void **state) {
    (void)state;
    assert_decodes_to((const char *[]){"budget", "100%", NULL}, NULL, QUERIES);
    assert_decodes_to((const char *[]){"budget", "1", "dense-layers", "1", NULL}, NULL, QUERIES);
}

static void a_small_budget_is_the_engines(void **state) {
    (void)state;
    SCOPED_RESULT(result);
    SCOPED_TENSOR_SET(saved);
    Engine *engine = NULL;
    Settings settings = settings_of_pairs("budget=12 fit=refined bits=16 queries=3 timing=off backend=cpu");
    assert_ok(settings_set(&settings, "source", TEST_DATA "/same/clean.safetensors", &test_error));
    assert_ok(engine_create(NULL, &engine, &test_error));
    assert_ok(engine_run(engine, &settings, &(RunOptions){.save_path = scratch_path("saved")}, &result, &test_error));
    engine_destroy(engine);
    assert_ok(tensor_set_add_file(&saved, scratch_path("saved"), &test_error));
    const void *output = NULL;
    assert_ok(tensor_read_floats(tensor_set_find(&saved, "output"), DTYPE_F32, &saved.arena, &output, &test_error));
    assert_decodes_to((const char *[]){"budget", "12", "fit", "refined", "bits", "16", "backend", "cpu", NULL}, output,
                      STEPS);
}

static void the_callers_locale_neither_matters_nor_changes(void **state) {
    (void)state;
    Keysieve *sieve = NULL;
    build_comma_locale();
    assert_non_null(setlocale(LC_NUMERIC, COMMA_LOCALE));
    const int status = keysieve_create(&LAYER, (const char *[]){"budget", "2.5%", "eas", "0.125", NULL}, &sieve);
    keysieve_destroy(sieve);
    assert_string_equal(localeconv()->decimal_point, ",");
    setlocale(LC_NUMERIC, "C");
    assert_int_equal(status, KEYSIEVE_OK);
}

#define assert_rejected(call, cause)                                                                                   \
    (assert_near((call), KEYSIEVE_BAD_INPUT, 0), assert_contains(keysieve_error(), (cause)))

static void misuse_is_refused_with_its_cause(void **state) {
    (void)state;
    static float zeros[HEADS * DIM];
    Keysieve *sieve = NULL;
    assert_rejected(keysieve_create(NULL, NULL, &sieve), "NULL");
    assert_rejected(keysieve_create(&(KeysieveLayer){0}, NULL, &sieve), "must be positive");
    assert_rejected(keysieve_create(&LAYER, (const char *[]){"bits", "0", NULL}, &sieve), "--bits");
    assert_rejected(keysieve_create(&LAYER, (const char *[]){"keys", "5", NULL}, &sieve), "does not apply");
    assert_rejected(keysieve_create(&LAYER, (const char *[]){"timing", "off", NULL}, &sieve), "does not apply");
    assert_rejected(keysieve_create(&LAYER, (const char *[]){"method", "dosa", NULL}, &sieve), "dosa");
    assert_null(sieve);
    assert_int_equal(keysieve_create(&LAYER, NULL, &sieve), KEYSIEVE_OK);
    assert_rejected(keysieve_step(sieve, zeros, zeros), "keysieve_index first");
    assert_rejected(keysieve_index(sieve, zeros, zeros, 0, 1, NULL, 0), "a prompt has");
    assert_int_equal(keysieve_index(sieve, zeros, zeros, 1, 1, NULL, 0), KEYSIEVE_OK);
    assert_rejected(keysieve_append(sieve, zeros, zeros, 2), "room for 1");
    keysieve_destroy(sieve);
}

static void non_finite_input_is_refused_with_its_place(void **state) {
    (void)state;
    static const float zeros[HEADS * DIM], spoilt[HEADS * DIM] = {[DIM + 5] = NAN};
    float output[HEADS * DIM];
    Keysieve *sieve = NULL;
    assert_int_equal(keysieve_create(&LAYER, NULL, &sieve), KEYSIEVE_OK);
    assert_rejected(keysieve_index(sieve, spoilt, zeros, 2, 1, NULL, 0), "k is not finite at [0, 0, 1, 5]");
    assert_rejected(keysieve_index(sieve, zeros, zeros, 2, 1, spoilt, 1), "queries is not finite at [0, 1, 0, 5]");
    assert_int_equal(keysieve_index(sieve, zeros, zeros, 2, 1, NULL, 0), KEYSIEVE_OK);
    assert_rejected(keysieve_append(sieve, zeros, spoilt, 1), "v is not finite at [0, 1, 0, 5]");
    assert_rejected(keysieve_step(sieve, spoilt, output), "q is not finite");
    assert_int_equal(keysieve_append(sieve, zeros, zeros, 1), KEYSIEVE_OK);
    assert_int_equal(keysieve_step(sieve, zeros, output), KEYSIEVE_OK);
    keysieve_destroy(sieve);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_budget_is_the_models_attention),
        cmocka_unit_test(a_small_budget_is_the_engines),
        cmocka_unit_test(the_callers_locale_neither_matters_nor_changes),
        cmocka_unit_test(misuse_is_refused_with_its_cause),
        cmocka_unit_test(non_finite_input_is_refused_with_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
