// In a folder, files that each hold queries and keys are separate workloads. Otherwise they are the parts of one.
#pragma once

#include "engine/base/tensor_set.h"
#include "engine/workloads/workload.h"

bool path_is_folder(const char *path);

// Whether a file of this name counts. A log or a database beside the tensors does not.
bool folder_reads_file(const char *name);

// Adds the folder's separate workloads to `sources`, or else the folder itself.
Status folder_expand(const char *folder, Arena *arena, Sources *sources, Error *error);

// Adds the tensors of all parts, each named after its file: "q" from q.npy, and "layer7.q" from the q of layer7.npz.
// `by_hand` is as for roles_assign. Refuses a folder of several workloads.
Status folder_read(TensorSet *set, const char *folder, const char *by_hand, Error *error);

Status sources_add(Sources *sources, const char *name, Arena *arena, Error *error);
