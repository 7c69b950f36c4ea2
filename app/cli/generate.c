#include "app/cli/progress_bar.h"
#include "app/cli/source.h"
#include "engine/workloads/formats/layer_file.h"

static Status generate(const Arguments *arguments, Error *error) {
    const char *path = settings_get(&arguments->flags, "output");
    if (!path) return FAIL(error, STATUS_BAD_INPUT, "generate needs -o FILE");
    SCOPED_WORKLOAD(workload);
    Settings notes;
    TRY(source_open(arguments, "queries", &notes, &workload, error));
    if (workload_info(workload)->recording)
        return FAIL(error, STATUS_BAD_INPUT, "generate takes gen:needle or gen:indexer, not '%s'",
                    arguments->operands[0]);
    settings_remove(&notes, "source");
    if (settings_is(&notes, "queries", "auto")) settings_remove(&notes, "queries");
    TRY(settings_set(&notes, "generator", arguments->operands[0], error));
    SCOPED_PROGRESS_BAR(bar, 1);
    SCOPED_LAYER(layer);
    TRY(workload_load(workload, 0, &bar.progress, &layer, error));
    return layer_write(&layer, &notes, path, error);
}

static const Flag FLAGS[] = {{"output", "FILE", "the safetensors file to write", 'o'}, {0}};

const Command GENERATE_COMMAND = {.name = "generate",
                                  .operands = "gen:NAME",
                                  .summary = "Writes a generated workload to a file",
                                  .fewest = 1,
                                  .most = 1,
                                  .flags = FLAGS,
                                  .takes_params = true,
                                  .run = generate};
