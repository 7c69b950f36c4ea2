// Replays of layers with padding, learned sinks, values of another dimension, and a cache in pages.
#include <math.h>
#include <string.h>

#include "tests/backends/harness.h"
#include "tests/engine/running.h"

enum { BATCH = 2, HEADS = 4, KV_HEADS = 2, DIM = 32, VALUE_DIM = 16, KEYS = 150, STEPS = 3, PADDING = 57 };
enum { OUTPUTS = BATCH * HEADS * STEPS * VALUE_DIM };

static const char *const METHODS[] = {"dense", "topk", "binarypc", "binarypc-tail", "quest", "streaming"};
static const int32_t FIRST_KEYS[BATCH] = {0, PADDING};

static AttentionLayer draw_layer(void) {
    running_backend = tested->name;
    return (AttentionLayer){
        .type = DTYPE_F32,
        .batch = BATCH,
        .heads = HEADS,
        .kv_heads = KV_HEADS,
        .queries = STEPS,
        .keys = KEYS,
        .dim = DIM,
        .value_dim = VALUE_DIM,
        .q = draw_normal((size_t)BATCH * HEADS * STEPS * DIM),
        .k = draw_normal((size_t)BATCH * KV_HEADS * KEYS * DIM),
        .v = draw_normal((size_t)BATCH * KV_HEADS * KEYS * VALUE_DIM),
        .sink_logits = draw_normal(HEADS),
        .scale = 0.3F,
    };
}

// One element of dense attention's output, by the definition.
static double attend(const AttentionLayer *layer, int head, int step, int column) {
    const float *q = (const float *)layer->q + ((size_t)head * STEPS + step) * DIM;
    double total = exp((double)layer->sink_logits[head % HEADS]), sum = 0;
    for (int key = FIRST_KEYS[head / HEADS]; key <= KEYS - STEPS + step; key++) {
        const size_t row = (size_t)(head / (HEADS / KV_HEADS)) * KEYS + key;
        double product = 0;
        for (int d = 0; d < DIM; d++) product += q[d] * ((const float *)layer->k)[row * DIM + d];
        total += exp(layer->scale * product);
        sum += exp(layer->scale * product) * ((const float *)layer->v)[row * VALUE_DIM + column];
    }
    return sum / total;
}

static void a_whole_budget_gives_dense_attention_over_the_keys_after_the_padding(void) {
    AttentionLayer layer = draw_layer();
    layer.first_keys = FIRST_KEYS;
    const char *source = write_attention("padded", layer);
    for (int m = 0; m < COUNT_OF(METHODS); m++) {
        vary_case("(%s)", METHODS[m]);
        assert_ok(run_source(source, "method=%s budget=100%%", METHODS[m]));
        const SavedValues output = saved_values("output");
        assert_int_equal(output.count, OUTPUTS);
        for (int i = 0; i < OUTPUTS; i++)
            assert_near(output.values[i], attend(&layer, i / VALUE_DIM / STEPS, i / VALUE_DIM % STEPS, i % VALUE_DIM),
                        1e-4);
    }
}

static void short_keys_and_pages_give_the_outputs_of_a_padded_file(void) {
    AttentionLayer layer = draw_layer();
    const char *whole = write_attention("whole", layer);
    layer.first_keys = FIRST_KEYS;
    const char *padded = write_attention("padded", layer);
    for (int m = 0; m < COUNT_OF(METHODS); m++) {
        double expected[OUTPUTS];
        assert_ok(run_source(padded, "method=%s budget=40", METHODS[m]));
        memcpy(expected, saved_values("output").values, sizeof expected);
        for (int page_keys = 1; page_keys <= 16; page_keys *= 16) {
            vary_case("(%s, pages of %d)", METHODS[m], page_keys);
            assert_ok(run_source(whole, "method=%s budget=40 short-keys=%d cache-page=%d", METHODS[m], KEYS - PADDING,
                                 page_keys));
            const SavedValues output = saved_values("output");
            for (int i = 0; i < OUTPUTS; i++) assert_near(output.values[i], expected[i], 1e-4);
        }
    }
}

int main(int argc, char **argv) {
    static const KernelTest TESTS[] = {
        KERNEL_TEST(a_whole_budget_gives_dense_attention_over_the_keys_after_the_padding),
        KERNEL_TEST(short_keys_and_pages_give_the_outputs_of_a_padded_file),
    };
    return run_kernel_tests(argc, argv, TESTS, COUNT_OF(TESTS));
}
