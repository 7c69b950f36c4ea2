#include "engine/replay/file_readers.h"

#include "engine/base/linalg.h"
#include "engine/base/numbers.h"
#include "engine/kernels/lists.h"
#include "engine/workloads/formats/container.h"
#include "engine/workloads/workload.h"

enum { USUAL_QUERIES = 8 };

static bool is_needle(const AttentionLayer *layer, int key) {
    for (int i = 0; i < layer->needle_count; i++)
        if (key >= layer->needles[i].start && key < layer->needles[i].end) return true;
    return false;
}

// A head's dense attention on the needles of the first request, computed with a running softmax.
static double needle_mass(const AttentionLayer *layer, int head, int query) {
    const size_t dim = (size_t)layer->dim, sequence = (size_t)(head / (layer->heads / layer->kv_heads));
    const int end = layer->positions[query] + 1;
    float q[MOST_DIM], k[MOST_DIM];
    double top = -INFINITY, total = 0, on_needles = 0;
    dtype_to_float(layer->type, layer->q, ((size_t)head * layer->queries + query) * dim, dim, q);
    const int padding = layer->first_keys ? layer->first_keys[0] : 0;
    if (layer->sink_logits) {
        top = layer->sink_logits[head];
        total = 1;
    }
    for (int key = layer->window > 0 ? MAX(end - layer->window, padding) : padding; key < end; key++) {
        dtype_to_float(layer->type, layer->k, (sequence * layer->keys + key) * dim, dim, k);
        const double logit = logit_of(layer->scale, layer->softcap, dot_floats(q, k, layer->dim));
        if (logit > top) {
            total *= exp(top - logit);
            on_needles *= exp(top - logit);
            top = logit;
        }
        total += exp(logit - top);
        if (is_needle(layer, key)) on_needles += exp(logit - top);
    }
    return on_needles / total;
}

static Status measure_needle_mass(const char *source, int number, int heads, float *mass, Error *error) {
    SCOPED_WORKLOAD(workload);
    SCOPED_LAYER(loaded);
    Settings settings = {0};
    TRY(settings_set(&settings, "source", source, error));
    TRY(workload_open(&settings, &workload, error));
    const WorkloadInfo *info = workload_info(workload);
    const int place = workload_place(info, number);
    if (info->kind != KIND_ATTENTION || place < 0)
        return FAIL(error, STATUS_BAD_INPUT, "%s has no attention layer %d to calibrate on", source, number);
    TRY(workload_load(workload, place, NULL, &loaded, error));
    const AttentionLayer *layer = &loaded.attention;
    if (layer->needle_count == 0) return FAIL(error, STATUS_BAD_INPUT, "%s has no needles to rank heads by", source);
    if (layer->heads != heads)
        return FAIL(error, STATUS_BAD_INPUT, "%s has %d heads, and the workload has %d", source, layer->heads, heads);
    const int queries = MIN(info->queries > 0 ? info->queries : USUAL_QUERIES, layer->queries);
#pragma omp parallel for
    for (int head = 0; head < heads; head++) {
        mass[head] = 0;
        for (int query = layer->queries - queries; query < layer->queries; query++)
            mass[head] += (float)needle_mass(layer, head, query);
    }
    return STATUS_OK;
}

const FileReaders FILE_READERS = {.open_tensors = tensor_set_add_file, .needle_mass = measure_needle_mass};
