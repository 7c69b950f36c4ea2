// A file that stays open for as long as its tensor set. It is read and not mapped, so a program that overwrites it can
// cause an error but no crash, and one that replaces it by a rename changes nothing.
#pragma once

#include "engine/base/tensor_set.h"

Status open_file_add(TensorSet *set, const char *path, Storage *storage, Error *error);

// A descriptor of its own for the file behind such a storage, or -1.
int open_file_duplicate(const Storage *file);

// The path of the file that was added last.
const char *open_files_last(const TensorSet *set);

// Whether the path leads to one of the set's files.
bool open_files_have(const TensorSet *set, const char *path);

// Fails if any of them has been written to since it was opened.
Status open_files_check(const TensorSet *set, Error *error);
