// Small safetensors files, written in one line.
#pragma once

#include "engine/base/tensor.h"
#include "tests/engine/loaded.h"

// 0, 1, 2 and so on, once counting_fill has been called.
extern float counting[1024];
void counting_fill(void);

#define FLOATS(name, ...) TENSOR(name, ELEMENT_F32, counting, __VA_ARGS__)
#define Q_AND_K FLOATS("q", 4, 3, 2), FLOATS("k", 2, 5, 2)
#define INDEXER FLOATS("q", 2, 3, 4), FLOATS("k", 5, 4), FLOATS("weights", 2, 3)

// Writes a scratch file and gives its path. `metadata` reads like "scale=2 window=4".
#define WRITE(name, metadata, ...) tensor_file_write(name, metadata, (Tensor[]){__VA_ARGS__, {0}})
const char *tensor_file_write(const char *name, const char *metadata, const Tensor *tensors);

// Writes one and opens it into the caller's Loaded, which is called `file`.
#define OPEN(pairs, metadata, ...) loaded_open(&file, WRITE("file", metadata, __VA_ARGS__), pairs)
