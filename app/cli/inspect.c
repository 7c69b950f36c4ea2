// Gathers what is found as JSON, and prints either that or the same for people.
#include <math.h>

#include "app/cli/json.h"
#include "app/cli/print.h"
#include "app/cli/progress_bar.h"
#include "app/cli/source.h"
#include "engine/base/numbers.h"
#include "engine/workloads/formats/recording.h"
#include "experiments/survey.h"
#include "views/table.h"

static const double OUTPUT_TOLERANCE = 0.02; // bf16 rounds an output by about 0.004

static json_t *describe_tensors(const LayerTensors *layer) {
    json_t *tensors = json_object();
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const Tensor *tensor = layer->tensors[role];
        if (!tensor) continue;
        json_t *shape = json_array();
        for (int axis = 0; axis < tensor->rank; axis++) json_array_append_new(shape, json_integer(tensor->shape[axis]));
        json_object_set_new(tensors, role_name(role),
                            json_pack("{s:o, s:s, s:o}", "name", json_of_text(tensor->name), "dtype",
                                      element_name(tensor->element), "shape", shape));
    }
    return tensors;
}

static Status describe_attention(const AttentionLayer *layer, json_t **found, Error *error) {
    Survey survey;
    TRY(survey_attention(layer, &survey, error));
    *found = json_pack("{s:s, s:i, s:i, s:i, s:i, s:i, s:i, s:f, s:i, s:f}", "dtype", dtype_name(layer->type), "batch",
                       layer->batch, "heads", layer->heads, "kv_heads", layer->kv_heads, "queries", layer->queries,
                       "keys", layer->keys, "dim", layer->dim, "scale", (double)layer->scale, "needles",
                       layer->needle_count, "keys_for_95", survey.keys_for_most_mass);
    json_object_set_new(*found, "value_dim", json_integer(layer->value_dim));
    if (layer->first_keys) {
        json_t *first_keys = json_array();
        for (int i = 0; i < layer->batch; i++) json_array_append_new(first_keys, json_integer(layer->first_keys[i]));
        json_object_set_new(*found, "first_keys", first_keys);
    }
    if (layer->window) json_object_set_new(*found, "window", json_integer(layer->window));
    if (layer->softcap > 0) json_object_set_new(*found, "softcap", json_real(layer->softcap));
    if (!isnan(survey.output_error)) json_object_set_new(*found, "output_error", json_of_number(survey.output_error));
    return STATUS_OK;
}

static json_t *describe_indexer(const IndexerLayer *layer) {
    return json_pack("{s:s, s:i, s:i, s:i, s:i, s:i, s:f}", "dtype", dtype_name(layer->type), "batch", layer->batch,
                     "heads", layer->heads, "queries", layer->queries, "keys", layer->keys, "dim", layer->dim,
                     "positive_heads", survey_positive_heads(layer));
}

static Status describe_layer(Workload *workload, int place, const Progress *progress, json_t *layers, Error *error) {
    SCOPED_LAYER(layer);
    TRY(workload_load(workload, place, progress, &layer, error));
    json_t *found = layer.kind == KIND_INDEXER ? describe_indexer(&layer.indexer) : NULL;
    if (!found) TRY(describe_attention(&layer.attention, &found, error));
    json_object_set_new(found, "layer", json_integer(layer.number));
    if (*layer.note) json_object_set_new(found, "reading", json_of_text(layer.note));
    const Recording *recording = workload_info(workload)->recording;
    if (recording) json_object_set_new(found, "tensors", describe_tensors(&recording->layers[place]));
    json_array_append_new(layers, found);
    return STATUS_OK;
}

static double number(const json_t *object, const char *name) {
    return json_number_value(json_object_get(object, name));
}

static void print_layer(const json_t *layer) {
    printf("\nLayer %.0f\n", number(layer, "layer"));
    const char *role;
    json_t *tensor;
    json_object_foreach(json_object_get(layer, "tensors"), role, tensor) {
        char shape[MOST_AXES * 22 + 1] = "";
        json_dumpb(json_object_get(tensor, "shape"), shape, sizeof shape - 1, 0);
        print_field(role, "'%s' %s %s", json_string_value(json_object_get(tensor, "name")),
                    json_string_value(json_object_get(tensor, "dtype")), shape);
    }
    print_field("read as", "%.0f keys and %.0f queries of dimension %.0f in %s, batch %.0f", number(layer, "keys"),
                number(layer, "queries"), number(layer, "dim"), json_string_value(json_object_get(layer, "dtype")),
                number(layer, "batch"));
    if (json_object_get(layer, "positive_heads")) {
        print_field("heads", "%.0f, of which %.1f are positive in a row", number(layer, "heads"),
                    number(layer, "positive_heads"));
        return;
    }
    print_field("heads", "%.0f over %.0f KV heads, scale %.4g", number(layer, "heads"), number(layer, "kv_heads"),
                number(layer, "scale"));
    if (number(layer, "value_dim") != number(layer, "dim"))
        print_field("values", "of dimension %.0f", number(layer, "value_dim"));
    if (json_object_get(layer, "first_keys")) {
        char first_keys[256] = "";
        json_dumpb(json_object_get(layer, "first_keys"), first_keys, sizeof first_keys - 1, 0);
        print_field("padding", "before the keys %s", first_keys);
    }
    if (json_object_get(layer, "reading"))
        print_field("note", "%s", json_string_value(json_object_get(layer, "reading")));
    if (number(layer, "window") > 0) print_field("window", "%.0f keys", number(layer, "window"));
    if (number(layer, "softcap") > 0) print_field("softcap", "%g", number(layer, "softcap"));
    print_field("95% of the mass", "lies on %.0f keys (%.1f%%), on average over heads and the last queries",
                number(layer, "keys_for_95"), 100 * number(layer, "keys_for_95") / number(layer, "keys"));
    if (json_object_get(layer, "output_error"))
        print_field("output check", "%s: relative error %.1e",
                    number(layer, "output_error") <= OUTPUT_TOLERANCE ? "passed" : "FAILED",
                    number(layer, "output_error"));
}

// The fields of a layer that the overview shows, if any layer has them.
static const struct {
    const char *name, *heading;
    Unit unit;
} COLUMNS[] = {
    {"layer", "layer", UNIT_COUNT},
    {"keys", "keys", UNIT_COUNT},
    {"queries", "queries", UNIT_COUNT},
    {"heads", "heads", UNIT_COUNT},
    {"kv_heads", "KV heads", UNIT_COUNT},
    {"dim", "dim", UNIT_COUNT},
    {"window", "window", UNIT_COUNT},
    {"positive_heads", "positive heads", UNIT_COUNT},
    {"keys_for_95", "keys for 95% of the mass", UNIT_COUNT},
    {"output_error", "output check", UNIT_NUMBER},
};

static Status print_overview(const json_t *layers, Error *error) {
    SCOPED_TABLE(table);
    const int rows = (int)json_array_size(layers);
    int shown[COUNT_OF(COLUMNS)];
    int count = 0;
    for (int i = 0; i < COUNT_OF(COLUMNS); i++) {
        int holder = 0;
        while (holder < rows && !json_object_get(json_array_get(layers, (size_t)holder), COLUMNS[i].name)) holder++;
        if (holder < rows) shown[count++] = i;
    }
    TRY(table_create(&table, 1 + rows, count, error));
    for (int column = 0; column < count; column++) {
        table_set_text(&table, 0, column, COLUMNS[shown[column]].heading, NULL);
        for (int row = 0; row < rows; row++) {
            const json_t *value = json_object_get(json_array_get(layers, (size_t)row), COLUMNS[shown[column]].name);
            if (value) table_set_number(&table, 1 + row, column, COLUMNS[shown[column]].unit, json_number_value(value));
        }
    }
    TRY(arena_check(&table.arena, error));
    table_write(&table, TABLE_TEXT, stdout);
    putchar('\n');
    return STATUS_OK;
}

static void print_workload(const char *source, const WorkloadInfo *info, const json_t *layers) {
    puts("Workload");
    print_field("source", "%s", source);
    print_field("kind", "%s, %s", info->kind == KIND_INDEXER ? "indexer" : "attention",
                info->generated ? "generated" : "recorded");
    if (*info->model) print_field("model", "%s", info->model);
    if (info->recording) {
        print_field("format", "%s, %d tensors", info->recording->set.format, info->recording->set.count);
        print_field("layout", "%s, by %s", layout_name(info->recording->layout), info->recording->layout_origin);
    }
    for (int i = 0; i < info->unused.count; i++) print_field(i ? "" : "unused", "%s", info->unused.items[i]);
    for (size_t i = 0; i < json_array_size(layers); i++) print_layer(json_array_get(layers, i));
}

static json_t *describe_workload(const char *source, const WorkloadInfo *info, json_t *layers) {
    json_t *found = json_pack("{s:o, s:s, s:s}", "source", json_of_text(source), "kind",
                              info->kind == KIND_INDEXER ? "indexer" : "attention", "data",
                              info->generated ? "generated" : "recorded");
    if (*info->model) json_object_set_new(found, "model", json_of_text(info->model));
    if (info->recording) {
        json_object_set_new(found, "format", json_string(info->recording->set.format));
        json_object_set_new(found, "layout", json_string(layout_name(info->recording->layout)));
    }
    json_t *unused = json_array();
    for (int i = 0; i < info->unused.count; i++) json_array_append_new(unused, json_of_text(info->unused.items[i]));
    json_object_set_new(found, "unused", unused);
    json_object_set(found, "layers", layers);
    return found;
}

static Status inspect(const Arguments *arguments, Error *error) {
    SCOPED_WORKLOAD(workload);
    Settings own;
    TRY(source_open(arguments, "layer|queries", &own, &workload, error));
    const WorkloadInfo *info = workload_info(workload);
    SCOPED_ARENA(arena);
    LayerChoice chosen;
    TRY(workload_choose_layers(info, settings_get(&own, "layer"), &arena, &chosen, error));
    json_auto_t *layers = json_array();
    SCOPED_PROGRESS_BAR(bar, chosen.count);
    for (int i = 0; i < chosen.count; i++) {
        TRY(describe_layer(workload, workload_place(info, chosen.numbers[i]), &bar.progress, layers, error));
        progress_bar_advance(&bar, false);
    }
    progress_bar_clear(&bar);
    if (arguments_have(arguments, "json")) {
        json_print(describe_workload(arguments->operands[0], info, layers));
    } else {
        TRY(print_overview(layers, error));
        print_workload(arguments->operands[0], info, layers);
    }
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (number(json_array_get(layers, i), "output_error") > OUTPUT_TOLERANCE)
            fprintf(stderr,
                    "keysieve: layer %.0f does not reproduce its 'output'; check the scale, window and positions, "
                    "and that q and k were taken after RoPE\n",
                    number(json_array_get(layers, i), "layer"));
    return STATUS_OK;
}

static const Flag FLAGS[] = {FLAG_JSON, {0}};

const Command INSPECT_COMMAND = {.name = "inspect",
                                 .operands = "WORKLOAD",
                                 .summary = "Shows what a workload holds and how it was read",
                                 .fewest = 1,
                                 .most = 1,
                                 .flags = FLAGS,
                                 .takes_params = true,
                                 .run = inspect};
