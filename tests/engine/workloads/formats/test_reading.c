// How names, shapes and metadata become a layer.
#include <math.h>

#include "engine/base/numbers.h"
#include "engine/workloads/formats/layer_file.h"
#include "engine/workloads/formats/safetensors.h"
#include "tests/check.h"
#include "tests/engine/loaded.h"
#include "tests/engine/tensor_files.h"
#include "tests/scratch.h"

static void names_give_roles_and_layers(void **state) {
    (void)state;
    static const struct {
        const char *q, *k;
        int layer;
    } CASES[] = {{"Q", "K", 0},
                 {"xq", "xk", 0},
                 {"q_12", "k_12", 12},
                 {"q3", "k3", 3},
                 {"Layer7/Queries", "Layer7/Keys", 7},
                 {"rank1.h.4.attn.query_states", "rank1.h.4.attn.key_cache", 4},
                 {"q_layer_2", "k_layer_2", 2},
                 {"q_rope_bf16", "k_rope_bf16", 0},
                 {"q_131072", "k_131072", 0}};
    SCOPED_LOADED(file);
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        assert_ok(OPEN("", "", FLOATS(CASES[i].q, 4, 3, 2), FLOATS(CASES[i].k, 2, 5, 2), FLOATS("q_proj.weight", 2, 2),
                       FLOATS("attn_weights", 4, 3, 5)));
        assert_int_equal(file.layer.kind, KIND_ATTENTION);
        assert_int_equal(file.layer.number, CASES[i].layer);
        assert_int_equal(file.layer.attention.keys, 5);
    }
    assert_ok(OPEN("", "", FLOATS("10.q", 4, 3, 2), FLOATS("10.k", 2, 5, 2), FLOATS("9.q", 4, 3, 2),
                   FLOATS("9.k", 2, 5, 2), TENSOR("positions", ELEMENT_I64, ((int64_t[]){0, 2, 2}), 3)));
    assert_memory_equal(workload_info(file.workload)->layer_numbers, ((int[]){9, 10}), 2 * sizeof(int));
    assert_int_equal(file.layer.attention.positions[1], 2);
    assert_refused(OPEN("", "", Q_AND_K, FLOATS("layers.4096.v", 2, 5, 2)), "over the limit of 4095");
}

static void doubt_is_refused_and_settled_by_hand(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    assert_refused(OPEN("", "", Q_AND_K, FLOATS("old.key", 2, 7, 2)), "--tensors k=NAME");
    assert_ok(OPEN("tensors=k=old.key", "", Q_AND_K, FLOATS("old.key", 2, 7, 2)));
    assert_int_equal(file.layer.attention.keys, 7);
    assert_refused(OPEN("", "", FLOATS("l1.a", 4, 3, 2), FLOATS("l1.b", 2, 5, 2)), "no queries");
    assert_ok(OPEN("tensors=q=a,k=b", "", FLOATS("l1.a", 4, 3, 2), FLOATS("l1.b", 2, 5, 2)));
    assert_int_equal(file.layer.number, 1);
    assert_refused(OPEN("", "", FLOATS("0", 2, 5, 2), FLOATS("1", 2, 5, 2)), "no queries");
    assert_refused(OPEN("", "", Q_AND_K, FLOATS("v", 2, 4, 2)), "--tensors v=none");
    assert_ok(OPEN("tensors=v=none", "", Q_AND_K, FLOATS("v", 2, 4, 2)));
    assert_null(file.layer.attention.v);
    assert_refused(OPEN("tensors=v=absent", "", Q_AND_K), "no such tensor");
    assert_refused(OPEN("tensors=z", "", Q_AND_K), "takes pairs");
    assert_refused(OPEN("", "", Q_AND_K, FLOATS("k_scale", 5)), "no weights");
}

static void layout_comes_from_flag_metadata_or_shapes(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    const AttentionLayer *layer = &file.layer.attention;
    assert_refused(OPEN("", "", FLOATS("q", 2, 4, 1), FLOATS("k", 2, 4, 1)), "ambiguous");
    assert_ok(OPEN("", "layout=tokens-first", FLOATS("q", 2, 4, 1), FLOATS("k", 2, 4, 1)));
    assert_int_equal(layer->heads, 4);
    assert_near(loaded_item(layer->type, layer->k, 1), 4, 0);
    assert_ok(OPEN("layout=heads-first", "layout=tokens-first", FLOATS("q", 2, 4, 1), FLOATS("k", 2, 4, 1)));
    assert_int_equal(layer->heads, 2);
    assert_refused(OPEN("layout=tokens-first", "", Q_AND_K), "when read tokens-first");
    assert_refused(OPEN("", "layout=BHSD", Q_AND_K), "unknown layout");
    assert_ok(OPEN("", "", FLOATS("q", 3, 2), FLOATS("k", 5, 2)));
    assert_true(layer->heads == 1 && layer->queries == 3);
    assert_ok(OPEN("", "", FLOATS("q", 2, 3, 4, 2), FLOATS("k", 2, 5, 2, 2), FLOATS("output", 2, 3, 4, 2)));
    assert_true(layer->batch == 2 && layer->heads == 4 && layer->keys == 5);
    assert_near(layer->output[2], 8, 0);
    assert_refused(OPEN("", "", FLOATS("q", 3, 4, 3, 2), FLOATS("k", 2, 2, 5, 2)), "batch axis");
    assert_refused(OPEN("", "layout=heads-first", FLOATS("q", 257, 1, 1), FLOATS("k", 1, 5, 1)),
                   "257 heads are over the limit");
}

static void constants_and_types_are_honoured(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    const AttentionLayer *layer = &file.layer.attention;
    assert_ok(OPEN("", "", Q_AND_K));
    assert_near(layer->scale, sqrt(0.5), 1e-7);
    assert_memory_equal(layer->positions, ((int32_t[]){2, 3, 4}), 12);
    const uint64_t plain = file.layer.hash;
    assert_ok(OPEN("", "scale=0.25 softcap=50 window=4 layers.0.window=3", Q_AND_K));
    assert_true(layer->scale == 0.25F && layer->softcap == 50 && layer->window == 3 && file.layer.hash != plain);
    assert_ok(OPEN("", "", Q_AND_K, TENSOR("scale", ELEMENT_F64, &(double){2}, 1)));
    assert_near(layer->scale, 2, 0);
    assert_ok(OPEN("", "Scaling=0.25 sliding_window=4 layers.1.scale=9 lora.scale=9", Q_AND_K));
    assert_true(layer->scale == 0.25F && layer->window == 4);
    assert_ok(OPEN("", "scale=9 layers.3.softcap=50", FLOATS("h.3.q", 4, 3, 2), FLOATS("h.3.k", 2, 5, 2),
                   TENSOR("h.3.scale", ELEMENT_F64, &(double){2}, 1), FLOATS("h.3.norm.scale", 2)));
    assert_true(layer->scale == 2 && layer->softcap == 50);
    assert_refused(OPEN("", "scale=1 sm_scale=2", Q_AND_K), "given twice");
    assert_refused(OPEN("", "window=2.5", Q_AND_K), "not a whole number");
    assert_refused(OPEN("", "", INDEXER, FLOATS("scale", 5)), "one plain number");
    assert_ok(OPEN("tensors=k_scale=scale", "", INDEXER, TENSOR("scale", ELEMENT_F32, counting + 1, 5)));
    assert_refused(OPEN("", "scale=-1", Q_AND_K), "'-1' as scale");
    assert_ok(OPEN("", "", TENSOR("q", ELEMENT_E4M3, "\x38\x40", 1, 2), TENSOR("k", ELEMENT_E4M3, "\x38\x40", 1, 2)));
    assert_true(layer->type == DTYPE_BF16 && loaded_item(layer->type, layer->k, 1) == 2);
    assert_ok(OPEN("", "", TENSOR("q", ELEMENT_F16, &(uint16_t){0x3C01}, 1, 1),
                   TENSOR("k", ELEMENT_BF16, &(uint16_t){0x7F00}, 1, 1)));
    assert_int_equal(layer->type, DTYPE_F32);
    assert_refused(OPEN("", "", TENSOR("q", ELEMENT_I32, counting, 1, 2), FLOATS("k", 5, 2)), "has type I32");
}

static void bad_values_are_refused_with_their_place(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    float keys[20] = {[7] = INFINITY};
    assert_refused(OPEN("", "", FLOATS("q", 3, 4, 2), TENSOR("k", ELEMENT_F32, keys, 5, 2, 2)),
                   "infinity at [1, 1, 1]");
    assert_refused(OPEN("", "", FLOATS("q", 1, 2), TENSOR("k", ELEMENT_E4M3, "\x38\x7F", 1, 2)), "NaN at [0, 1]");
    assert_refused(OPEN("", "", Q_AND_K, TENSOR("positions", ELEMENT_I32, ((int32_t[]){1, 0, 4}), 3)), "never fall");
    assert_refused(OPEN("", "", Q_AND_K, TENSOR("positions", ELEMENT_I32, ((int32_t[]){1, 2, 5}), 3)),
                   "holds 5 at [2]");
    assert_refused(OPEN("", "", Q_AND_K, TENSOR("positions", ELEMENT_F32, ((float[]){1, 2.5F, 4}), 3)), "whole number");
    assert_refused(OPEN("", "", Q_AND_K, TENSOR("needles", ELEMENT_I32, ((int32_t[]){3, 6}), 1, 2)), "no span");
    assert_refused(OPEN("", "", INDEXER, TENSOR("k_scale", ELEMENT_F32, ((float[]){1, 1, -1, 1, 1}), 5)), "-1 at [2]");
    assert_refused(OPEN("", "", INDEXER, TENSOR("ke", ELEMENT_I32, ((int32_t[]){5, 6}), 2)), "row 1 has ks 0 and ke 6");
    assert_refused(OPEN("", "", INDEXER, FLOATS("q_scale", 3, 2)), "[queries, heads]");
}

static void indexers_load_in_both_namings(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    const IndexerLayer *layer = &file.layer.indexer;
    assert_ok(OPEN("", "", INDEXER));
    assert_true(file.layer.kind == KIND_INDEXER && layer->type == DTYPE_F32 && layer->k_scale[4] == 1);
    assert_memory_equal(layer->ke, ((int32_t[]){4, 5}), 8);
    assert_ok(OPEN("", "", FLOATS("q_index", 1, 2, 3, 4),
                   TENSOR("q_index_scale", ELEMENT_F32, counting + 1, 1, 2, 3, 1), FLOATS("idx_k_cache", 5, 1, 4),
                   TENSOR("idx_k_scale", ELEMENT_F32, counting + 1, 5, 1), FLOATS("gate_w", 2, 3, 1)));
    assert_true(layer->batch == 1 && layer->queries == 2 && layer->heads == 3 && layer->keys == 5);
    assert_true(layer->weights[5] == 5 * 6 && layer->k_scale[4] == 5 && layer->ke[0] == 5);
}

static void a_folder_is_one_workload_or_several(void **state) {
    (void)state;
    SCOPED_LOADED(file);
    SCOPED_ARENA(arena);
    const char *parts = scratch_folder("parts"), *several = scratch_folder("several");
    WRITE("parts/layer3_queries.safetensors", "", FLOATS("tensor", 4, 3, 2));
    WRITE("parts/layer3.safetensors", "", FLOATS("k", 2, 5, 2));
    WRITE("parts/notes.safetensors", "", TENSOR("scale", ELEMENT_F64, &(double){2}, 1));
    assert_ok(loaded_open(&file, parts, ""));
    assert_near(file.layer.attention.scale, 2, 0);
    assert_int_equal(file.layer.number, 3);
    WRITE("parts/a.safetensors", "window=3", FLOATS("a", 1));
    WRITE("parts/b.safetensors", "window=4", FLOATS("b", 1));
    assert_refused(loaded_open(&file, parts, ""), "another part's is 3");
    WRITE("several/10.safetensors", "", Q_AND_K);
    WRITE("several/9.safetensors", "", Q_AND_K);
    assert_refused(loaded_open(&file, several, ""), "2 separate workloads");
    Sources sources = {0};
    assert_ok(workload_expand(parts, &(Settings){0}, &arena, &sources, &test_error));
    assert_ok(workload_expand(several, &(Settings){0}, &arena, &sources, &test_error));
    assert_int_equal(sources.names.count, 3);
    assert_string_equal(sources.names.items[0], parts);
    assert_contains(sources.names.items[1], "several/9.safetensors");
}

static void a_written_layer_loads_as_it_was(void **state) {
    (void)state;
    for (int i = 0; workload_builtin(i); i++) {
        SCOPED_LOADED(original);
        SCOPED_LOADED(file);
        assert_ok(loaded_open(&original, workload_builtin(i), "keys=300 batch=2 dim=20"));
        assert_ok(layer_write(&original.layer, &(Settings){0}, scratch_path("layer"), &test_error));
        assert_ok(loaded_open(&file, scratch_path("layer"), ""));
        assert_int_equal(file.layer.hash, layer_hash(&original.layer));
    }
}

int main(void) {
    counting_fill();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_give_roles_and_layers),
        cmocka_unit_test(doubt_is_refused_and_settled_by_hand),
        cmocka_unit_test(layout_comes_from_flag_metadata_or_shapes),
        cmocka_unit_test(constants_and_types_are_honoured),
        cmocka_unit_test(bad_values_are_refused_with_their_place),
        cmocka_unit_test(indexers_load_in_both_namings),
        cmocka_unit_test(a_folder_is_one_workload_or_several),
        cmocka_unit_test(a_written_layer_loads_as_it_was),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
