// The source model:NAME, which stands for a whole language model. The engine cannot open it: experiments/model/ runs it
// in Python. Only its spelling and its parameters lie here, where the catalog can list them.
#pragma once

#include "engine/base/param.h"
#include "engine/base/settings.h"

#define MODEL_PREFIX "model:"

// The name or folder after the prefix. NULL for any other source, and for NULL.
const char *model_source_name(const char *source);

// These rows have no defaults, since it depends on the task which of them apply and what they are then.
extern const Param MODEL_PARAMS[];

// Where texts are given with no task and no prompts, makes the task "continue".
Status model_continue_by_default(Settings *settings, Error *error);

// The settings that time the model of a judged run under the same method, on prompts of so many keys.
Status model_timing_settings(const Settings *judged, int keys, Settings *timed, Error *error);
