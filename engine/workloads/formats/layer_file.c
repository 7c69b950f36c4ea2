#include "engine/workloads/formats/layer_file.h"

#include <stdio.h>
#include <xxhash.h>

#include "engine/workloads/formats/safetensors.h"
#include "engine/workloads/formats/version.h"

enum { MOST_LAYER_TENSORS = 7 };

typedef struct {
    int count;
    Tensor items[MOST_LAYER_TENSORS];
} Tensors;

static void add(Tensors *tensors, Tensor tensor) {
    if (tensor.storage.bytes && tensor.storage.size) tensors->items[tensors->count++] = tensor;
}

// Leaves the leading batch axis out for a batch of one.
static void add_batched(Tensors *tensors, Tensor tensor) {
    const int skip = tensor.shape[0] == 1;
    add(tensors,
        tensor_wrap(tensor.name, tensor.element, tensor.storage.bytes, tensor.rank - skip, tensor.shape + skip));
}

static Tensors attention_tensors(const AttentionLayer *layer) {
    const Element type = (Element)layer->type;
    const int batch = layer->batch, dim = layer->dim;
    Tensors tensors = {0};
    add_batched(&tensors, TENSOR("q", type, layer->q, batch, layer->heads, layer->queries, dim));
    add_batched(&tensors, TENSOR("k", type, layer->k, batch, layer->kv_heads, layer->keys, dim));
    add_batched(&tensors, TENSOR("v", type, layer->v, batch, layer->kv_heads, layer->keys, layer->value_dim));
    add(&tensors, TENSOR("positions", ELEMENT_I32, layer->positions, layer->queries));
    add(&tensors, TENSOR("needles", ELEMENT_I32, layer->needles, layer->needle_count, 2));
    add(&tensors, TENSOR("sink_logits", ELEMENT_F32, layer->sink_logits, layer->heads));
    add(&tensors, TENSOR("first_keys", ELEMENT_I32, layer->first_keys, batch));
    return tensors;
}

static Tensors indexer_tensors(const IndexerLayer *layer) {
    const Element type = (Element)layer->type;
    const int batch = layer->batch, queries = layer->queries;
    Tensors tensors = {0};
    add_batched(&tensors, TENSOR("q", type, layer->q, batch, queries, layer->heads, layer->dim));
    add_batched(&tensors, TENSOR("k", type, layer->k, batch, layer->keys, layer->dim));
    add_batched(&tensors, TENSOR("weights", ELEMENT_F32, layer->weights, batch, queries, layer->heads));
    add_batched(&tensors, TENSOR("k_scale", ELEMENT_F32, layer->k_scale, batch, layer->keys));
    add_batched(&tensors, TENSOR("ks", ELEMENT_I32, layer->ks, batch, queries));
    add_batched(&tensors, TENSOR("ke", ELEMENT_I32, layer->ke, batch, queries));
    return tensors;
}

static Tensors layer_tensors(const Layer *layer) {
    return layer->kind == KIND_ATTENTION ? attention_tensors(&layer->attention) : indexer_tensors(&layer->indexer);
}

uint64_t layer_hash(const Layer *layer) {
    const Tensors tensors = layer_tensors(layer);
    uint64_t hash = layer->kind;
    for (const Tensor *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++) {
        hash = XXH3_64bits_withSeed(tensor->shape, sizeof tensor->shape, hash + tensor->element);
        hash = XXH3_64bits_withSeed(tensor->storage.bytes, tensor->storage.size, hash);
    }
    if (layer->kind == KIND_INDEXER) return hash;
    const double constants[] = {layer->attention.scale, layer->attention.softcap, layer->attention.window};
    return XXH3_64bits_withSeed(constants, sizeof constants, hash);
}

static Status set_real(Settings *settings, const char *name, float value, Error *error) {
    char text[32];
    snprintf(text, sizeof text, "%.9g", value);
    return settings_set(settings, name, text, error);
}

Status layer_write(const Layer *layer, const Settings *notes, const char *path, Error *error) {
    Settings metadata = *notes;
    TRY(settings_set(&metadata, "layout", layer->kind == KIND_ATTENTION ? "heads-first" : "tokens-first", error));
    if (layer->kind == KIND_ATTENTION) {
        TRY(set_real(&metadata, "scale", layer->attention.scale, error));
        TRY(set_real(&metadata, "softcap", layer->attention.softcap, error));
        TRY(settings_set_integer(&metadata, "window", layer->attention.window, error));
        TRY(workload_version_write(&layer->attention, &metadata, error));
    }
    const Tensors tensors = layer_tensors(layer);
    return safetensors_write(path, tensors.items, tensors.count, &metadata, error);
}
