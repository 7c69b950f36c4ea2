// Each feeds any bytes to a parser, and returns whether they were accepted. run.sh drives them with libFuzzer, and
// test_seeded.c with a few thousand seeded changes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef bool FuzzTarget(const uint8_t *bytes, size_t size);

FuzzTarget fuzz_file;   // a safetensors file or an archive, all the way to a loaded layer
FuzzTarget fuzz_npy;    // an array's header and elements
FuzzTarget fuzz_pickle; // what torch.save pickles
FuzzTarget fuzz_text;   // a filter, and a value or a list for every type of parameter
