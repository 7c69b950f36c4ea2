#include "engine/workloads/model_source.h"

#include <string.h>

#include "engine/base/limits.h"

const char *model_source_name(const char *source) {
    const size_t length = strlen(MODEL_PREFIX);
    return source && strncmp(source, MODEL_PREFIX, length) == 0 ? source + length : NULL;
}

// The tasks that take these are in app/python/keysieve/evaluation/tasks.py.
const Param MODEL_PARAMS[] = {
    {"task", PARAM_TEXT, STAGE_WORKLOAD, .is_repeatable = true,
     .help = "continue, which scores a text's own next tokens; the needle tasks single (the default), multikey and "
             "multivalue; one of RULER's names, such as niah_single_1, vt or cwe; or ruler for all 11 of those"},
    {"text", PARAM_PATH, STAGE_WORKLOAD, .is_repeatable = true,
     .help =
         "a text to continue, to hide needles in or to fill a timed cache with; each text gives prompts of its own"},
    {"prompts", PARAM_PATH, STAGE_WORKLOAD, .is_repeatable = true,
     .help = "your own prompts as JSON, or rows of RULER, LongBench, InfiniteBench or kvpress"},
    {"samples", PARAM_COUNT, STAGE_WORKLOAD, NULL, 1, 100000,
     .help = "the first rows of --prompts (all), passages of a text (1), or seeds of a generated task (1)"},
    {"sample", PARAM_COUNT, STAGE_WORKLOAD, NULL, 1, INT32_MAX, .steps = "1|2|3|4|5|6|7|8|9|10|11|12",
     .help = "one row of --prompts, or one passage of a text, counting from 1"},
    {"keys", PARAM_COUNT, STAGE_WORKLOAD, NULL, 1, MOST_KEYS, .unit = "keys",
     .steps = "512|1024|2048|4096|8192|16384|32768|65536|131072",
     .help = "tokens of a prompt (1K, 2K and 4K for needles, else 4K); with its reply for RULER's tasks; the most "
             "that a row of --prompts keeps"},
    {"new-tokens", PARAM_COUNT, STAGE_WORKLOAD, NULL, 1, MOST_KEYS, .unit = "tokens", .steps = "16|32|64|128|256|512",
     .help = "the most tokens of a reply (the task's own), the tokens that continue scores (128), or those that "
             "throughput times (256 on a GPU, else 32)"},
    {"skip-tokens", PARAM_COUNT, STAGE_WORKLOAD, NULL, 0, MOST_KEYS, .unit = "tokens", .steps = "0|128|256|512",
     .help = "continue stops so many tokens earlier in its text, so that a choice can be confirmed on them"},
    {"depth", PARAM_SHARE, STAGE_WORKLOAD, NULL, 0, 1, .steps = "0%|25%|50%|75%|100%",
     .help = "where single, multikey and multivalue hide their needle (0% to 100%, by 25%)"},
    {"seed", PARAM_COUNT, STAGE_WORKLOAD, NULL, 0, INT32_MAX, .steps = "1|2|3|4|5|6|7|8",
     .help = "seed of a generated prompt (1)"},
    {"batch", PARAM_COUNT, STAGE_WORKLOAD, NULL, 1, 65535, .unit = "requests", .steps = "1|2|4|8|16|32",
     .help = "requests that throughput decodes together (1)"},
    {"weights", PARAM_CHOICE, STAGE_WORKLOAD, .words = "real|random",
     .help = "for throughput: random needs only a config.json, and fills the cache with no prefill (real)"},
    {"device", PARAM_TEXT, STAGE_WORKLOAD,
     .help = "where PyTorch runs the model, or auto for all the GPUs (cuda if there is one)"},
    {"dtype", PARAM_CHOICE, STAGE_WORKLOAD, .words = "fp32|fp16|bf16",
     .help = "the type to run the model in, which is otherwise fp32 on the CPU and its own on a GPU"},
    {0},
};

Status model_continue_by_default(Settings *settings, Error *error) {
    const bool is_open = !settings_get(settings, "task") && !settings_get(settings, "prompts");
    return is_open && settings_get(settings, "text") ? settings_set(settings, "task", "continue", error) : STATUS_OK;
}

Status model_timing_settings(const Settings *judged, int keys, Settings *timed, Error *error) {
    *timed = *judged;
    for (const Param *row = MODEL_PARAMS; row->name; row++)
        if (param_word_index("text|batch|device|dtype", row->name) < 0) settings_remove(timed, row->name);
    TRY(settings_set(timed, "task", "throughput", error));
    return settings_set_integer(timed, "keys", keys, error);
}
