// Whole runs whose results are worked out by hand, or recorded from a model.
#include <math.h>

#include "engine/methods/magicpig/magicpig.h"
#include "engine/workloads/formats/safetensors.h"
#include "tests/backends/harness.h"
#include "tests/engine/running.h"
#include "tests/scratch.h"

static void start(const char *name) {
    start_case("%s", name);
    running_backend = tested->name;
}

// Keys of dimension 2, all zero until a test sets them, with queries of (1, 0).
static AttentionLayer plain_layer(int heads, int kv_heads, int queries, int keys) {
    float *q = HOST_NEW(float, 2 * heads * queries), *k = HOST_NEW(float, 2 * kv_heads * keys);
    for (int i = 0; i < heads * queries; i++) q[2 * i] = 1;
    return (AttentionLayer){.type = DTYPE_F32,
                            .batch = 1,
                            .heads = heads,
                            .kv_heads = kv_heads,
                            .queries = queries,
                            .keys = keys,
                            .dim = 2,
                            .q = q,
                            .k = k};
}

static float *key_of(const AttentionLayer *layer, int key) {
    return (float *)layer->k + 2 * key;
}

// Turns the queries of a head to (0, 1).
static void turn_head(const AttentionLayer *layer, int head) {
    float *q = (float *)layer->q + 2 * head * layer->queries;
    for (int i = 0; i < 2 * layer->queries; i++) q[i] = (float)(i % 2);
}

// Dense attention gives the keys 1, 2, 3, 4 and 10 twentieths; the sink and the best key keep 11 of them.
static void metrics_match_a_softmax_by_hand(void) {
    start("five keys");
    AttentionLayer layer = plain_layer(1, 1, 1, 5);
    const float weights[] = {1, 2, 3, 4, 10}, v[] = {11, 0, 0, 0, 0, 0, 0, 20, 0, 0};
    for (int key = 0; key < 5; key++) key_of(&layer, key)[0] = logf(weights[key]);
    layer.v = v;
    layer.needles = (Span[]){{0, 1}, {2, 5}};
    layer.needle_count = 2;
    assert_ok(run_source(write_attention("five", layer), "method=topk budget=2 sink=1"));
    assert_indices(0, 0, 4);
    assert_near(measured("recall"), 0.5, 1e-9);
    assert_near(measured("mass"), 0.55, 1e-5);
    assert_near(measured("mass_exact"), 0.7, 1e-5);
    assert_near(measured("needle_recall"), 0.5, 1e-9);
    assert_near(measured("cosine"), 0.55 / hypot(0.55, 4), 1e-5); // (1, 0) against (0.55, 4)
    assert_near(measured("output_error"), hypot(0.45, 4) / hypot(0.55, 4), 1e-5);
    assert_near(measured("bytes_read"), 5 * 8 + 2 * 16, 0);
}

// The first head puts 1/2 of its mass on the needle and takes it; the second puts 1/12 and does not.
static void needle_recall_weighs_heads_by_their_mass(void) {
    start("two heads");
    AttentionLayer layer = plain_layer(2, 1, 1, 4);
    turn_head(&layer, 1);
    key_of(&layer, 1)[0] = logf(3);
    key_of(&layer, 2)[1] = logf(9);
    layer.needles = (Span[]){{1, 2}};
    layer.needle_count = 1;
    assert_ok(run_source(write_attention("two", layer), "method=topk budget=1 group=head"));
    assert_near(measured("needle_recall"), 6 / 7.0, 1e-5);
    assert_near(measured("mass_worst"), 0.5, 1e-5);
    assert_true(isnan(measured("cosine")));
}

static void groups_are_charged_for_distinct_keys(void) {
    start("heads that prefer different keys");
    const AttentionLayer layer = plain_layer(2, 1, 1, 64);
    turn_head(&layer, 1);
    for (int i = 0; i < 8; i++) {
        key_of(&layer, i)[0] = 3;
        key_of(&layer, i)[1] = -2;
        key_of(&layer, 20 + i)[1] = 2;
    }
    const char *source = write_attention("groups", layer);
    assert_ok(run_source(source, "method=topk budget=8 group=head"));
    assert_near(measured("keys_read"), 16, 0);
    assert_ok(run_source(source, "method=topk budget=8 group=max"));
    assert_near(measured("keys_read"), 8, 0);
    assert_indices(0, 0, 1, 2, 3, 4, 5, 6, 7);
    assert_ok(run_source(source, "method=topk budget=8 group=sum"));
    assert_indices(0, 20, 21, 22, 23, 24, 25, 26, 27);
}

// The first head gives the keys 8, 1 and 11 twentieths, and the second, whose logits are all higher, 8, 10 and 2.
static void summed_probabilities_choose_the_key_that_both_heads_want(void) {
    start("three keys");
    const AttentionLayer layer = plain_layer(2, 1, 1, 3);
    const float weights[3][2] = {{8, 800}, {1, 1000}, {11, 200}};
    turn_head(&layer, 1);
    for (int i = 0; i < 6; i++) key_of(&layer, i / 2)[i % 2] = logf(weights[i / 2][i % 2]);
    const char *source = write_attention("preferences", layer);
    assert_ok(run_source(source, "method=topk budget=2 group=mass"));
    assert_indices(0, 0, 2);
    assert_near(measured("mass"), 29 / 40.0, 1e-5);
    assert_near(measured("recall"), 1, 0);
    assert_refused(run_source(source, "method=binarypc group=mass"), "max|sum|head");
}

// The estimate must beat the best exact top-k, which reads every key, and know how much it leaves out.
static void the_tail_brings_the_output_closer_than_exact_top_k(void) {
    start("sample:smollm2");
    const char *shared = "layer=27 queries=8";
    assert_ok(run_source("sample:smollm2", "%s method=topk group=mass", shared));
    const double exact = measured("output_error");
    assert_ok(run_source("sample:smollm2", "%s method=binarypc-tail estimate=none", shared));
    const double mass = measured("mass");
    assert_true(measured("output_error") > exact);
    assert_near(measured("tail_estimate"), 0, 1e-5);
    assert_ok(run_source("sample:smollm2", "%s method=binarypc-tail", shared));
    assert_true(measured("output_error") < 0.8 * exact);
    assert_near(measured("mass"), mass, 1e-6);
    assert_near(measured("tail_estimate"), 1 - mass, 0.25 * (1 - mass));
    assert_near(measured("keys_read"), 82, 0);
    // Rows and codes, then the basis with the center, the error factor and the value rows.
    assert_near(measured("bytes_read"), 82 * 256 + 4092.5 * 8 + 65 * 64 * 4 + 64 * 64 * 2 + 65 * 64 * 2, 0);
}

// The keys of a prompt lie along one axis, and all later ones along the other, which the first fit cannot see.
static void a_refit_takes_in_the_keys_that_came_after_the_prompt(void) {
    enum { KEYS = 400, STEPS = 200 };
    start("a turn after the prompt");
    AttentionLayer layer = plain_layer(1, 1, STEPS, KEYS);
    const float *draws = draw_normal(KEYS);
    turn_head(&layer, 0);
    for (int key = 0; key < KEYS; key++) key_of(&layer, key)[key >= KEYS - STEPS] = 2 * draws[key];
    layer.v = layer.k;
    const char *source = write_attention("turn", layer), *shared = "method=binarypc-tail bits=16 budget=8 queries=200";
    assert_ok(run_source(source, "%s refit=never", shared));
    const double stale = measured("output_error");
    assert_ok(run_source(source, "%s refit=20", shared));
    assert_true(measured("output_error") < stale / 3);
    assert_ok(run_source(source, "%s refit=never", shared));
    assert_near(measured("output_error"), stale, 0);
}

static void dense_reproduces_the_model(void) {
    start("recorded outputs");
    assert_ok(run_source(TEST_DATA "/same/clean.safetensors", "method=dense"));
    assert_near(measured("model_error"), 0, 1e-5);
    assert_ok(run_source("sample:smollm2", "method=dense queries=8"));
    assert_near(measured("model_error"), 0, tested_is_gpu() ? 1e-2 : 1e-5);
}

// The pages score 1, 3 (from two keys of which neither scores 3), 2 and 0. The last has three keys.
static void quest_takes_the_best_bounds_and_the_last_page(void) {
    start("four pages");
    const AttentionLayer layer = plain_layer(1, 1, 1, 15);
    ((float *)layer.q)[1] = -1;
    key_of(&layer, 2)[0] = 1;
    key_of(&layer, 4)[0] = 1.5F;
    key_of(&layer, 7)[1] = -1.5F;
    key_of(&layer, 9)[0] = 2;
    assert_ok(run_source(write_attention("pages", layer), "method=quest page-keys=4 budget=9"));
    assert_indices(0, 4, 5, 6, 7, 8, 9, 12, 13, 14);
}

static void streaming_keeps_both_ends_and_loses_the_middle(void) {
    start("needles");
    assert_ok(run_source(write_attention("ends", plain_layer(1, 1, 1, 50)), "method=streaming budget=7"));
    assert_indices(0, 0, 1, 2, 3, 47, 48, 49);
    for (int depth = 0; depth <= 100; depth += 50) {
        assert_ok(run_source("gen:needle", "keys=1002 queries=1 needle-length=3 depth=%d%% method=streaming budget=100",
                             depth));
        assert_near(measured("needle_recall"), depth != 50, 0);
    }
}

static void snapkv_keeps_the_neighbours_of_votes_and_its_window(void) {
    start("64 prompt keys");
    const AttentionLayer layer = plain_layer(1, 1, 9, 65);
    assert_ok(run_source(write_attention("equal", layer), "method=snapkv vote-window=8 budget=16 queries=1"));
    assert_indices(0, 0, 1, 2, 3, 4, 5, 6, 7, 56, 57, 58, 59, 60, 61, 62, 63, 64);
    key_of(&layer, 30)[0] = 3;
    key_of(&layer, 10)[0] = 2;
    const char *source = write_attention("peaks", layer);
    assert_ok(run_source(source, "method=snapkv vote-window=8 budget=16 queries=1"));
    assert_indices(0, 7, 27, 28, 29, 30, 31, 32, 33, 56);
    assert_refused(run_source(source, "method=snapkv vote-window=8 budget=16 queries=9"), "lower --queries");
}

// c = 100, so layer n of 30 keeps 8 + 195 - 190 n / 29 keys, and the one appended.
static void pyramidkv_narrows_with_depth(void) {
    start("three layers of thirty");
    assert_ok(run_source("sample:smollm2", "method=pyramidkv budget=108 queries=1"));
    const Series *keys = result_series(&ran, "keys_read_by_layer");
    assert_memory_equal(keys->x, ((double[]){8, 18, 27}), 3 * sizeof(double));
    assert_memory_equal(keys->y, ((double[]){152, 86, 27}), 3 * sizeof(double));
}

// The first head looks at key 10, and the second less keenly at key 20. Only the second finds the calibration's needle.
static void compresskv_follows_its_retrieval_heads(void) {
    start("two KV heads");
    AttentionLayer layer = plain_layer(2, 2, 3, 41);
    key_of(&layer, 10)[0] = 9;
    key_of(&layer, 41 + 20)[0] = 4;
    layer.needles = (Span[]){{20, 21}};
    layer.needle_count = 1;
    const char *source = write_attention("heads", layer);
    const char *shared = "method=compresskv vote-window=2 voting-heads=1 budget=7 queries=1";
    assert_ok(run_source(source, "%s", shared));
    assert_indices(0, 8, 9, 10, 11, 12, 38, 39, 40, 8, 9, 10, 11, 12, 38, 39, 40);
    assert_ok(run_source(source, "%s calibration=%s", shared, source));
    assert_indices(0, 18, 19, 20, 21, 22, 38, 39, 40, 18, 19, 20, 21, 22, 38, 39, 40);
    assert_ok(run_source(source, "%s layer-budgets=12,2K", shared));
    assert_near(measured("keys_read"), 13, 0);
    assert_refused(run_source(source, "%s layer-budgets=12,x", shared), "counts between commas");
}

// Around their mean, the keys point at 60 and at 120 degrees from the query, each in a direction of its own. All logits
// are about 0, so a sampled key must weigh 1 / 0.7357 beside the 69 that are always kept, whose values are 1.
static void magicpig_samples_by_angle_and_corrects_for_it(void) {
    enum { KEYS = 2069, DIM = 64 };
    start("two angles");
    assert_near(magicpig_probability(0, 150, 10), 0.00968, 1e-5);
    assert_near(magicpig_probability(0.5, 150, 10), 0.7356, 1e-4);
    float *q = HOST_NEW(float, DIM), *k = draw_normal((size_t)KEYS * DIM), *v = HOST_NEW(float, (KEYS * DIM));
    q[0] = 1;
    for (int key = 0; key < KEYS; key++) {
        double squares = 0;
        for (int d = 1; d < DIM; d++) squares += k[key * DIM + d] * k[key * DIM + d];
        for (int d = 1; d < DIM; d++) k[key * DIM + d] = 5 + k[key * DIM + d] * (float)sqrt(0.75 / squares);
        k[key * DIM] = key % 2 ? 5.5F : 4.5F;
        v[key * DIM] = key < 4 || key >= KEYS - 65;
    }
    assert_ok(run_source(write_attention("angles", (AttentionLayer){.type = DTYPE_F32,
                                                                    .batch = 1,
                                                                    .heads = 1,
                                                                    .kv_heads = 1,
                                                                    .queries = 1,
                                                                    .keys = KEYS,
                                                                    .dim = DIM,
                                                                    .q = q,
                                                                    .k = k,
                                                                    .v = v,
                                                                    .scale = 1e-6F}),
                         "method=magicpig"));
    const SavedValues indices = saved_values("indices");
    double near = 0, far = 0;
    for (int i = 0; i < indices.count; i++)
        if (indices.values[i] >= 4 && indices.values[i] < KEYS - 65) *((int)indices.values[i] % 2 ? &near : &far) += 1;
    assert_near(near / 1000, 0.7356, 0.1);
    assert_near(far, 0, 0);
    assert_near(measured("keys_read"), 69 + near, 0);
    assert_near(saved_values("output").values[0], 69 / (69 + near / 0.7357), 2e-3);
    assert_near(measured("mass"), (69 + near) / KEYS, 1e-5);
}

// y = x + silu(x W1) leaves (x0, x1 + silu(2 x0)), and b2 takes 1 from the second. So the query (1, 0) gets the code
// (+, +), and the keys get (+, -), (-, +), (+, +), (-, -) and (+, +).
static void spotlight_ranks_by_agreeing_bits(void) {
    start("five keys");
    AttentionLayer layer = plain_layer(1, 1, 1, 5);
    layer.k = (float[]){0.5F, 0, -1, 2, 2, -2, -1, 1, 0.1F, 1};
    const float zeros[4] = {0}, first[] = {0, 2, 0, 0}, bias[] = {0, -1};
    const Tensor tensors[] = {TENSOR("w1", ELEMENT_F32, first, 1, 2, 2), TENSOR("b1", ELEMENT_F32, zeros, 1, 2),
                              TENSOR("w2", ELEMENT_F32, zeros, 1, 2, 2), TENSOR("b2", ELEMENT_F32, bias, 1, 2)};
    const char *weights = scratch_path("hash"), *source = write_attention("five", layer);
    assert_ok(safetensors_write(weights, tensors, COUNT_OF(tensors), NULL, &test_error));
    assert_ok(run_source(source, "method=spotlight hash-weights=%s budget=2", weights));
    assert_indices(0, 2, 4);
    assert_ok(run_source(source, "method=spotlight hash-weights=%s budget=4", weights));
    assert_indices(0, 0, 1, 2, 4);
    assert_refused(run_source(source, "method=spotlight"), "needs --hash-weights");
    assert_refused(run_source("gen:needle", "keys=500 method=spotlight hash-weights=%s", weights),
                   "4 heads of dimension 128");
}

static Status import(const char *source, const int32_t *keys, int queries) {
    const char *path = scratch_path("chosen");
    const Tensor tensor = TENSOR("indices", ELEMENT_I32, keys, 1, queries, 3);
    assert_ok(safetensors_write(path, &tensor, 1, NULL, &test_error));
    return run_source(source, "method=imported indices=%s", path);
}

static void imported_scores_a_file_and_checks_it(void) {
    start("four keys");
    const AttentionLayer layer = plain_layer(1, 1, 1, 4);
    for (int key = 0; key < 4; key++) key_of(&layer, key)[0] = logf((float)key + 1);
    const char *source = write_attention("four", layer);
    assert_ok(import(source, (int32_t[]){3, -1, 0}, 1));
    assert_near(measured("mass"), 0.5, 1e-5);
    assert_near(measured("mass_exact"), 0.7, 1e-5);
    assert_near(measured("recall"), 0.5, 0);
    assert_refused(import(source, (int32_t[]){3, 1, 3}, 1), "key 3 twice");
    assert_refused(import(source, (int32_t[]){0, 1, 4}, 1), "sees only keys 0 to 3");
    assert_refused(import(source, (int32_t[]){0, 1, -2}, 1), "only -1");
    assert_refused(import(source, (int32_t[]){0, 1, 2, 0, 1, 2}, 2), "1 queries");
}

static void dosa_is_exact_on_a_trained_indexer_and_centering_pays(void) {
    start("sample:indexer");
    const char *shared = tested_is_gpu() ? "retained=16" : "queries=2 retained=16";
    assert_ok(run_source("sample:indexer", "%s threshold=seeds certificate=paper", shared));
    assert_near(measured("mismatches"), 0, 0);
    const double paper = measured("survival");
    assert_ok(run_source("sample:indexer", "%s threshold=seeds certificate=centered", shared));
    assert_near(measured("mismatches"), 0, 0);
    assert_true(measured("survival") < paper / 3);
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(metrics_match_a_softmax_by_hand),
        KERNEL_TEST(needle_recall_weighs_heads_by_their_mass),
        KERNEL_TEST(groups_are_charged_for_distinct_keys),
        KERNEL_TEST(summed_probabilities_choose_the_key_that_both_heads_want),
        KERNEL_TEST(the_tail_brings_the_output_closer_than_exact_top_k),
        KERNEL_TEST(a_refit_takes_in_the_keys_that_came_after_the_prompt),
        KERNEL_TEST(dense_reproduces_the_model),
        KERNEL_TEST(quest_takes_the_best_bounds_and_the_last_page),
        KERNEL_TEST(streaming_keeps_both_ends_and_loses_the_middle),
        KERNEL_TEST(snapkv_keeps_the_neighbours_of_votes_and_its_window),
        KERNEL_TEST(pyramidkv_narrows_with_depth),
        KERNEL_TEST(compresskv_follows_its_retrieval_heads),
        KERNEL_TEST(magicpig_samples_by_angle_and_corrects_for_it),
        KERNEL_TEST(spotlight_ranks_by_agreeing_bits),
        KERNEL_TEST(imported_scores_a_file_and_checks_it),
        KERNEL_TEST(dosa_is_exact_on_a_trained_indexer_and_centering_pays),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
