#include "engine/workloads/formats/version.h"

// A reader of version 1 never looks at "version". It does refuse a "top_k" that is no number, whatever its flags, and
// quotes it. Attention has no other use for that entry.
static const char OLD_READERS_MARK[] = "format version 2, which needs a newer keysieve";

Status workload_version_write(const AttentionLayer *layer, Settings *metadata, Error *error) {
    if (!layer->sink_logits && !layer->first_keys && layer->value_dim == layer->dim) return STATUS_OK;
    TRY(settings_set(metadata, "format", WORKLOAD_FORMAT, error));
    TRY(settings_set(metadata, "version", "2", error));
    return settings_set(metadata, "top_k", OLD_READERS_MARK, error);
}

Status workload_version_read(Settings *metadata, Error *error) {
    const char *version = settings_get(metadata, "version");
    if (settings_is(metadata, "format", WORKLOAD_FORMAT) && version && param_word_index("1|2", version) < 0)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the file is of version %s, from a newer keysieve; this one reads versions 1 and 2", version);
    if (settings_is(metadata, "top_k", OLD_READERS_MARK)) settings_remove(metadata, "top_k");
    return STATUS_OK;
}
