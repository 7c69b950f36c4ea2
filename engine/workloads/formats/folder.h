// In a folder, files that each hold queries and keys are separate workloads. Otherwise they are the parts of one.
#pragma once

#include "engine/base/tensor_set.h"
#include "engine/workloads/workload.h"

bool path_is_folder(const char *path);

// Whether a file of this name holds tensors. A log or a database beside them does not.
bool folder_reads_file(const char *name);

// Adds the folder's separate workloads to `sources`, and its other files to those that are skipped; or else adds the
// folder itself. `by_hand` is as for roles_assign.
Status folder_expand(const char *folder, const char *by_hand, Arena *arena, Sources *sources, Error *error);

// Adds the tensors of all parts, each named after its file: "q" from q.npy, and "layer7.q" from the q of layer7.npz.
// Refuses a folder of several workloads, unless their names say that each is another layer.
Status folder_read(TensorSet *set, const char *folder, const char *by_hand, Error *error);
