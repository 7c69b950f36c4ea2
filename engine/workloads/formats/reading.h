// Turns a layer's tensors into the standard form. Measuring looks at shapes alone, so a file is refused before any of
// it is read; loading then checks the values.
#pragma once

#include "engine/workloads/formats/roles.h"
#include "engine/workloads/workload.h"

typedef enum { LAYOUT_HEADS_FIRST, LAYOUT_TOKENS_FIRST, LAYOUT_UNKNOWN } Layout;

#define LAYOUT_WORDS "heads-first|tokens-first"

static inline const char *layout_name(Layout layout) {
    return layout == LAYOUT_HEADS_FIRST ? "heads-first" : "tokens-first";
}

// Fills the layer's type, sizes and constants. An unknown layout becomes the only one that fits.
Status attention_measure(const LayerTensors *, const Settings *metadata, Layout *, AttentionLayer *, Error *);
Status attention_load(const LayerTensors *, Layout, Layer *, Error *);

// An unknown layout becomes tokens-first.
Status indexer_measure(const LayerTensors *, Layout *, IndexerLayer *, Error *);
Status indexer_load(const LayerTensors *, Layout, Arena *, IndexerLayer *, Error *);

// The scale of q, k or v in an attention layer, or NULL. A "kv_scale" serves both keys and values.
const Tensor *reading_scale(const LayerTensors *, Role role);

// The narrowest type that holds those of q, k and v. Refuses tensors that are empty, or neither floats nor scaled
// bytes.
Status reading_common_type(const LayerTensors *, Role last, DType *type, Error *);
Status reading_check_limits(int64_t batch, int64_t heads, int64_t queries, int64_t keys, int64_t dim, Error *);

// A number from the metadata, left as it is if there is none.
Status reading_number(const Settings *metadata, const char *name, double low, double high, double *number, Error *);
