#include "engine/workloads/formats/recording.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/spelling.h"
#include "engine/base/system.h"
#include "engine/workloads/formats/container.h"
#include "engine/workloads/formats/folder.h"
#include "engine/workloads/formats/layer_file.h"
#include "engine/workloads/formats/open_file.h"
#include "engine/workloads/formats/samples.h"
#include "engine/workloads/formats/unused.h"
#include "engine/workloads/formats/version.h"

const Param RECORDING_PARAMS[] = {
    {"layout", PARAM_CHOICE, STAGE_WORKLOAD, "auto", .words = "auto|" LAYOUT_WORDS,
     .help = "order of a file's head and token axes; auto takes the only one that fits"},
    {"tensors", PARAM_TEXT, STAGE_WORKLOAD, "auto", .words = "auto",
     .help = "names a file's tensors by hand, as in q=NAME,k=NAME,v=none"},
    {0},
};

static Status find_stated_layout(Recording *recording, const Settings *settings, Error *error) {
    const bool is_given = !settings_is(settings, "layout", "auto");
    const char *stated = settings_get(is_given ? settings : &recording->set.metadata, "layout");
    const int place = stated ? param_word_index(LAYOUT_WORDS, stated) : LAYOUT_UNKNOWN;
    if (place < 0)
        return FAIL(error, STATUS_BAD_INPUT, "the metadata gives the unknown layout '%s'; say --layout %s", stated,
                    LAYOUT_WORDS);
    recording->layout = (Layout)place;
    recording->layout_origin = is_given ? "--layout" : stated ? "the metadata" : "the shapes";
    return STATUS_OK;
}

static Status measure(const Recording *recording, int place, Layout *layout, Layer *layer, Error *error) {
    const LayerTensors *tensors = &recording->layers[place];
    *layer = (Layer){.kind = tensors->tensors[ROLE_WEIGHTS] ? KIND_INDEXER : KIND_ATTENTION, .number = tensors->number};
    if (layer->kind != recording->kind)
        return FAIL(error, STATUS_BAD_INPUT, "of layers %d and %d, only one has an indexer's weights",
                    recording->layers[0].number, tensors->number);
    if (layer->kind == KIND_INDEXER) return indexer_measure(tensors, layout, &layer->indexer, error);
    Settings constants = recording->values; // models such as Gemma slide a window in some layers only
    TRY(constants_read(&recording->constants, tensors, ATTENTION_CONSTANTS, &constants, error));
    return attention_measure(tensors, &constants, layout, &layer->attention, error);
}

static Status interpret(Recording *recording, const Settings *settings, const char *by_hand, Error *error) {
    TRY(workload_version_read(&recording->set.metadata, error));
    TensorSet *set = &recording->set;
    const int number = set->files ? file_name_layer(open_files_last(set)) : UNNUMBERED;
    TRY(constants_add_scales(set, error));
    TRY(roles_assign(set, by_hand, strcmp(set->format, "folder") == 0 ? UNNUMBERED : number, &recording->layers,
                     &recording->layer_count, error));
    TRY(constants_find(set, recording->layers, recording->layer_count, &recording->constants, error));
    TRY(find_stated_layout(recording, settings, error));
    recording->kind = recording->layers[0].tensors[ROLE_WEIGHTS] ? KIND_INDEXER : KIND_ATTENTION;
    TRY(constants_read(&recording->constants, NULL,
                       recording->kind == KIND_INDEXER ? "layer_count|top_k|scale" : "layer_count|" ATTENTION_CONSTANTS,
                       &recording->values, error));
    Layer layer;
    for (int place = 0; place < recording->layer_count; place++)
        TRY(measure(recording, place, &recording->layout, &layer, error));
    return unused_list(set, recording->kind, recording->layers, recording->layer_count, &recording->constants,
                       &recording->unused, error);
}

static Status read_source(TensorSet *set, const char *source, const char *by_hand, Error *error) {
    if (strncmp(source, "sample:", 7) == 0) return sample_open(set, source, error);
    return path_is_folder(source) ? folder_read(set, source, by_hand, error) : tensor_set_add_file(set, source, error);
}

const char *recording_named_tensors(const Settings *settings) {
    const char *named = settings_get(settings, "tensors");
    return named && !spelling_matches(named, "auto") ? named : NULL;
}

Status recording_open(Recording *recording, const Settings *settings, Error *error) {
    const char *source = settings_get(settings, "source");
    const char *by_hand = recording_named_tensors(settings);
    TRY(read_source(&recording->set, source, by_hand, error));
    const Status status = interpret(recording, settings, by_hand, error);
    if (status != STATUS_OK) error_add_context(error, "%s", source);
    return status;
}

static double layer_bytes(const LayerTensors *layer) {
    double bytes = 0;
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const Tensor *tensor = layer->tensors[role];
        if (tensor) bytes += (double)tensor_count(tensor) * (double)element_size(tensor->element);
    }
    return bytes;
}

Status recording_load(const Recording *recording, int place, Layer *layer, Error *error) {
    const LayerTensors *tensors = &recording->layers[place];
    char name[32];
    snprintf(name, sizeof name, "layer %d", tensors->number);
    TRY(system_check_memory(name, layer_bytes(tensors), error));
    Layout layout = recording->layout;
    TRY(measure(recording, place, &layout, layer, error));
    const Status status = layer->kind == KIND_INDEXER
                              ? indexer_load(tensors, layout, &layer->arena, &layer->indexer, error)
                              : attention_load(tensors, layout, layer, error);
    TRY(open_files_check(&recording->set, error)); // which is then the real cause of any failure
    TRY(status);
    layer->hash = layer_hash(layer);
    return STATUS_OK;
}

double recording_layer_bytes(const Recording *recording) {
    double largest = 0;
    for (int place = 0; place < recording->layer_count; place++)
        largest = MAX(largest, layer_bytes(&recording->layers[place]));
    return largest;
}

void recording_close(Recording *recording) {
    tensor_set_close(&recording->set);
}
