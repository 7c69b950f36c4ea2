#include "engine/workloads/formats/samples.h"

#include <string.h>

#include "engine/base/embed.h"
#include "engine/base/numbers.h"
#include "engine/workloads/formats/safetensors.h"

EMBED(smollm2, "experiments/samples/smollm2.safetensors");
EMBED(indexer, "experiments/samples/indexer.safetensors");

static const struct {
    const char *name;
    const uint8_t *start, *end;
} SAMPLES[] = {{"sample:smollm2", embedded_smollm2, embedded_smollm2_end},
               {"sample:indexer", embedded_indexer, embedded_indexer_end}};

const char *sample_name(int index) {
    return index < COUNT_OF(SAMPLES) ? SAMPLES[index].name : NULL;
}

Status sample_open(TensorSet *set, const char *name, Error *error) {
    for (int i = 0; i < COUNT_OF(SAMPLES); i++) {
        const Storage file = {.bytes = SAMPLES[i].start,
                              .size = (uintptr_t)SAMPLES[i].end - (uintptr_t)SAMPLES[i].start};
        if (strcmp(SAMPLES[i].name, name) == 0) return safetensors_read(set, &file, error);
    }
    return FAIL(error, STATUS_BAD_INPUT, "there is no sample '%s'; there are %s and %s", name, SAMPLES[0].name,
                SAMPLES[1].name);
}
