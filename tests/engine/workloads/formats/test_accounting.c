// Everything that a file holds is used, named as unused, or the reason for a refusal.
#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/workloads/formats/layer_file.h"
#include "engine/workloads/formats/recording.h"
#include "tests/check.h"
#include "tests/engine/tensor_files.h"
#include "tests/scratch.h"

#define NUMBER(name, value) tensor_wrap(name, ELEMENT_F32, &(float){value}, 0, NULL)
#define INTEGERS(name, count, ...) TENSOR(name, ELEMENT_I32, ((int32_t[]){__VA_ARGS__}), count)
#define BOOLS(name, text, ...) TENSOR(name, ELEMENT_BOOL, bools_of(text), __VA_ARGS__)
#define HEADS_FIRST "layout=heads-first"

// Two requests of one head, with six keys of dimension 1.
#define BATCH(queries) FLOATS("q", 2, 1, queries, 1), FLOATS("k", 2, 1, 6, 1), FLOATS("v", 2, 1, 6, 1)

// Reads "0011 1111". The result lasts until the next call.
static const uint8_t *bools_of(const char *text) {
    static uint8_t bools[64];
    for (int count = 0; *text; text++)
        if (*text != ' ') bools[count++] = *text == '1';
    return bools;
}

static const char *unused(const Loaded *file) {
    static char text[512];
    text_list_join(&workload_info(file->workload)->unused, ", ", text, sizeof text);
    return text;
}

static void scales_apply_to_attention(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    const AttentionLayer *layer = &file.layer.attention;
#define FP8_ONE_AND_TWO(name) TENSOR(name, ELEMENT_E4M3, "\x38\x40", 1, 2)
#define FP8_LAYER FP8_ONE_AND_TWO("q"), FP8_ONE_AND_TWO("k"), FP8_ONE_AND_TWO("v")
    assert_ok(OPEN("", "", FP8_LAYER, NUMBER("k_scale", 0.125F), NUMBER("v_scale", 0.25F)));
    assert_int_equal(layer->type, DTYPE_BF16);
    assert_near(loaded_item(layer->type, layer->q, 1), 2, 0);
    assert_near(loaded_item(layer->type, layer->k, 1), 0.25, 0);
    assert_near(loaded_item(layer->type, layer->v, 1), 0.5, 0);
    assert_string_equal(unused(&file), "");
    assert_ok(OPEN("", "kv_scale=0.3", FP8_LAYER));
    assert_true(layer->type == DTYPE_F32 && loaded_item(layer->type, layer->v, 0) == 0.3F);
    assert_ok(OPEN("", "", FLOATS("q", 1, 2), TENSOR("k", ELEMENT_I8, "\x01\xFE", 1, 2), NUMBER("k_scale", 3)));
    assert_near(loaded_item(layer->type, layer->k, 1), -6, 0);

    // Key 1 of head 1 holds 12 and 13.
    assert_ok(OPEN("", "", Q_AND_K, TENSOR("k_scale", ELEMENT_F32, counting + 1, 2)));
    assert_near(loaded_item(layer->type, layer->k, 13), 13 * 2, 0);
    assert_ok(OPEN("", "", Q_AND_K, TENSOR("k_scale", ELEMENT_F32, counting + 1, 2, 5)));
    assert_near(loaded_item(layer->type, layer->k, 13), 13 * 7, 0);
    assert_ok(OPEN("", "", FLOATS("q", 3, 4, 2), FLOATS("k", 5, 2, 2),
                   TENSOR("k_scale", ELEMENT_F32, counting + 1, 5, 2, 1)));
    assert_near(loaded_item(layer->type, layer->k, 13), 7 * 4, 0);
    assert_refused(OPEN("", "", Q_AND_K, NUMBER("k_scale", 0)), "scales are positive");
    assert_refused(OPEN("", "", Q_AND_K, NUMBER("k_scale", 3e38F)), "overflows");
}

static void padding_becomes_first_keys(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    const AttentionLayer *layer = &file.layer.attention;
    const float additive[] = {0, 0, 0, 0, 0, 0, -INFINITY, -1e9F, -1e4F, 0, 0, 0};
    const Tensor forms[] = {BOOLS("attention_mask", "111111 000111", 2, 6), BOOLS("mask", "111111 000111", 2, 1, 1, 6),
                            TENSOR("attn_mask", ELEMENT_F32, additive, 2, 1, 1, 6), INTEGERS("first_keys", 2, 0, 3)};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        assert_ok(OPEN("", HEADS_FIRST, BATCH(2), forms[i]));
        assert_memory_equal(layer->first_keys, ((int32_t[]){0, 3}), 8);
        assert_true(layer->queries == 2 && !*file.layer.note);
    }
    assert_ok(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("key_padding_mask", "000000 111000", 2, 6)));
    assert_int_equal(layer->first_keys[1], 3);
    assert_ok(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("attention_mask", "111111 000111", 2, 6),
                   TENSOR("position_ids", ELEMENT_I32, ((int32_t[]){4, 5, 1, 2}), 2, 2)));
    assert_memory_equal(layer->positions, ((int32_t[]){4, 5}), 8);
    assert_ok(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("attention_mask", "1111", 1, 4)));
    assert_null(layer->first_keys);
}

static void queries_that_are_padding_are_left_out(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    const AttentionLayer *layer = &file.layer.attention;
    assert_ok(OPEN("", HEADS_FIRST, BATCH(6), BOOLS("attention_mask", "111110 001111", 2, 6)));
    assert_true(layer->queries == 3 && layer->positions[0] == 2 && layer->first_keys[1] == 2);
    assert_memory_equal(layer->q, ((float[]){2, 3, 4, 8, 9, 10}), 24);
    assert_contains(file.layer.note, "3 of the 6 queries are left out");
}

static void a_decode_step_sees_only_its_requests_keys(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    const AttentionLayer *layer = &file.layer.attention;
    assert_ok(OPEN("", HEADS_FIRST, BATCH(1), BOOLS("attention_mask", "111111 110100", 2, 6)));
    assert_int_equal(layer->first_keys[1], 3);
    assert_memory_equal((const float *)layer->k + 9, ((float[]){6, 7, 9}), 12);
    assert_memory_equal(layer->k, layer->v, 48);
    assert_contains(file.layer.note, "padding was moved");
}

static void a_full_mask_gives_positions_and_a_window(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    const AttentionLayer *layer = &file.layer.attention;
    assert_ok(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("mask", "111110 111111", 1, 1, 2, 6)));
    assert_true(!layer->first_keys && !layer->window && layer->positions[1] == 5);
    assert_ok(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("mask", "111000 111100", 1, 1, 2, 6)));
    assert_true(!layer->first_keys && layer->positions[1] == 3);
    assert_ok(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("mask", "001110 000111", 1, 1, 2, 6)));
    assert_true(!layer->first_keys && layer->window == 3);
    assert_ok(OPEN("", HEADS_FIRST " window=2", BATCH(2), BOOLS("mask", "001110 000111", 1, 1, 2, 6)));
    assert_int_equal(layer->window, 2);
}

static void other_masks_are_refused_by_name(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    assert_refused(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("mask", "101110 110111", 1, 1, 2, 6)),
                   "mask 'mask' hides keys that are neither");
    assert_refused(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("mask", "111111 111000", 2, 6)), "pad on the left");
    assert_refused(OPEN("", HEADS_FIRST, BATCH(1), BOOLS("mask", "111111 000000", 2, 6)), "every key");
    assert_refused(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("mask", "0111", 1, 4)), "has the shape [1, 4]");
    assert_refused(OPEN("", HEADS_FIRST, BATCH(2), BOOLS("padding_mask", "011111 001111", 2, 6)), "may mark");
    assert_refused(OPEN("", HEADS_FIRST, BATCH(2), FLOATS("attn_mask", 2, 6)), "holds 2 at [0, 2]");
    assert_refused(OPEN("", "", Q_AND_K, BOOLS("mask", "11111 01111 11111 11111", 1, 4, 1, 5)), "between heads");
    assert_refused(OPEN("", HEADS_FIRST, BATCH(2), INTEGERS("first_keys", 2, 0, 6)), "holds 6 at [1]");
    assert_ok(OPEN("tensors=Mask=none", HEADS_FIRST, BATCH(2), FLOATS("attn_mask", 2, 6)));
    assert_string_equal(unused(&file), "attn_mask");
}

static void an_indexers_ranges_apply(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    const IndexerLayer *layer = &file.layer.indexer;
    assert_ok(OPEN("", "", INDEXER, INTEGERS("cu_seq_len_k_start", 2, 1, 2), INTEGERS("cu_seq_len_k_end", 2, 2, 4)));
    assert_true(layer->ks[0] == 1 && layer->ke[0] == 2 && layer->ks[1] == 2 && layer->ke[1] == 4);
    assert_ok(
        OPEN("", "window=2", INDEXER, BOOLS("attention_mask", "00111", 1, 5), NUMBER("k_scale", 3), FLOATS("v", 5, 4)));
    assert_true(layer->ks[0] == 2 && layer->ke[0] == 4 && layer->k_scale[4] == 3);
    assert_string_equal(unused(&file), "window (metadata), v");
}

static void a_layers_constants_apply_under_any_separator(void **state) {
    (void)state;
    static const char *const NAMES[] = {"layer_7_window", "layers.7.sliding_window", "window_7", "window.layer_7",
                                        "L7/window"};
    SCOPED_LOADED(file);
#define LAYER_7 FLOATS("layer_7_q", 4, 3, 2), FLOATS("layer_7_k", 2, 5, 2)
    for (int i = 0; i < COUNT_OF(NAMES); i++) {
        assert_ok(OPEN("", "", LAYER_7, NUMBER(NAMES[i], 32)));
        assert_int_equal(file.layer.attention.window, 32);
        assert_string_equal(unused(&file), "");
    }
    assert_ok(OPEN("", "alibi=true", LAYER_7, NUMBER("layer_8_window", 32), NUMBER("rope_scaling", 4),
                   NUMBER("config.window", 2), FLOATS("layer_8_v", 2, 5, 2)));
    assert_true(file.layer.attention.window == 0 && file.layer.attention.scale < 1);
    assert_string_equal(unused(&file), "layer_8_window, rope_scaling, config.window, layer_8_v, alibi (metadata)");
}

static void half_a_vector_is_refused(void **state) {
    (void)state;
    SCOPED_LOADED(file);
#define PARTS FLOATS("q_rope", 4, 3, 2), FLOATS("q_nope", 4, 3, 4), FLOATS("k_rope", 1, 5, 2), FLOATS("k_nope", 4, 5, 4)
    assert_refused(OPEN("", "", PARTS), "'q_rope' beside 'q_nope' is only a part");
    assert_ok(OPEN("tensors=q=q_nope,k=k_nope", "", PARTS));
    assert_string_equal(unused(&file), "q_rope, k_rope");
}

static void shards_open_through_their_index(void **state) {
    (void)state;
    static const char INDEX[] =
        "{\"weight_map\": {\"layers.3.q\": \"a-1.safetensors\", \"layers.3.k\": \"a-2.safetensors\","
        " \"layers.4.q\": \"a-2.safetensors\", \"layers.4.k\": \"a-2.safetensors\"}}";
    SCOPED_LOADED(file);
    const char *folder = scratch_folder("shards"),
               *index = scratch_write("shards/a.safetensors.index.json", INDEX, strlen(INDEX));
    WRITE("shards/a-1.safetensors", "", FLOATS("layers.3.q", 4, 3, 2));
    assert_refused(loaded_open(&file, folder, ""), "its shard a-2.safetensors: No such file");
    WRITE("shards/a-2.safetensors", "", FLOATS("layers.3.k", 2, 5, 2), FLOATS("layers.4.q", 4, 3, 2),
          FLOATS("layers.4.k", 2, 5, 2));
    for (int i = 0; i < 2; i++) {
        assert_ok(loaded_open(&file, i ? index : folder, ""));
        assert_int_equal(workload_info(file.workload)->layer_count, 2);
        assert_memory_equal(workload_info(file.workload)->layer_numbers, ((int[]){3, 4}), 8);
        assert_string_equal(unused(&file), "");
    }
}

static void files_named_for_layers_keep_their_own_constants(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    SCOPED_LAYER(second);
    const char *folder = scratch_folder("layers");
    WRITE("layers/layer_5.safetensors", "window=2", Q_AND_K);
    WRITE("layers/layer_9.safetensors", "scale=3", Q_AND_K);
    scratch_write("layers/notes.txt", "text", 4);
    assert_ok(loaded_open(&file, folder, ""));
    assert_ok(workload_load(file.workload, 1, NULL, &second, &test_error));
    assert_true(file.layer.number == 5 && file.layer.attention.window == 2 && file.layer.attention.scale < 1);
    assert_true(second.number == 9 && second.attention.window == 0 && second.attention.scale == 3);
    assert_string_equal(unused(&file), "notes.txt (not a file of tensors)");
    assert_ok(loaded_open(&file, WRITE("h100_block_64.safetensors", "", Q_AND_K), ""));
    assert_int_equal(file.layer.number, 0);
}

static void only_what_an_old_reader_would_misread_is_of_version_2(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    SCOPED_LOADED(copy);
    const Tensor extras[] = {FLOATS("v", 2, 5, 2), FLOATS("v", 2, 5, 3), FLOATS("sink_logits", 4),
                             INTEGERS("first_keys", 1, 2)};
    for (int i = 0; i < COUNT_OF(extras); i++) {
        assert_ok(OPEN("", "softcap=30", Q_AND_K, extras[i]));
        assert_ok(layer_write(&file.layer, &(Settings){0}, scratch_path("copy"), &test_error));
        assert_ok(loaded_open(&copy, scratch_path("copy"), ""));
        assert_int_equal(copy.layer.hash, file.layer.hash);
        const AttentionLayer *layer = &copy.layer.attention;
        assert_true(layer->softcap == 30 && (layer->value_dim == 3) == (i == 1) && !!layer->sink_logits == (i == 2) &&
                    !!layer->first_keys == (i == 3));
        const char *header = scratch_read(scratch_path("copy"), NULL) + 8;
        assert_int_equal(strstr(header, "\"version\":\"2\"") != NULL, i > 0);
        assert_int_equal(strstr(header, "\"top_k\":\"format version 2") != NULL, i > 0);
    }
    assert_refused(OPEN("", "format=keysieve-workload version=3", Q_AND_K), "from a newer keysieve");
    assert_refused(OPEN("", "", Q_AND_K, FLOATS("sink_logits", 2)), "not [heads]");
}

int main(void) {
    counting_fill();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scales_apply_to_attention),
        cmocka_unit_test(padding_becomes_first_keys),
        cmocka_unit_test(queries_that_are_padding_are_left_out),
        cmocka_unit_test(a_decode_step_sees_only_its_requests_keys),
        cmocka_unit_test(a_full_mask_gives_positions_and_a_window),
        cmocka_unit_test(other_masks_are_refused_by_name),
        cmocka_unit_test(an_indexers_ranges_apply),
        cmocka_unit_test(a_layers_constants_apply_under_any_separator),
        cmocka_unit_test(half_a_vector_is_refused),
        cmocka_unit_test(shards_open_through_their_index),
        cmocka_unit_test(files_named_for_layers_keep_their_own_constants),
        cmocka_unit_test(only_what_an_old_reader_would_misread_is_of_version_2),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
