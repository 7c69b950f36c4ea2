// A model's prompt as a workload that the engine can replay. It lies in a temporary file without a name.
#pragma once

#include "engine/base/progress.h"
#include "engine/base/settings.h"
#include "experiments/point.h"

struct Workbench;

// {0} holds none.
typedef struct {
    char source[32]; // under which the engine opens it
    int descriptor;
    int prompt_keys; // of which a model takes a budget's share
    int tokens;
    PointId prompt;
} ModelCapture;

// Captures the settings' prompt with the queries of its first `tokens` scored tokens, unless `capture` has just that.
Status model_capture(struct Workbench *workbench, const Settings *given, int tokens, const Progress *progress,
                     ModelCapture *capture, Error *error);

// The settings under which an untimed replay of the capture does what `given` asks of the model.
Status model_capture_settings(const ModelCapture *capture, const Settings *given, Settings *replay, Error *error);

void model_capture_close(ModelCapture *capture);
