// An offline basis is a safetensors file with the metadata "format" = "keysieve-basis" and "version" = "1". For each
// layer N it holds F32 `layers.N.basis` [kv_heads, bits, dim] and, if refined, `layers.N.center` [kv_heads, dim] and
// `layers.N.whitening` [kv_heads, dim, dim].
#pragma once

#include "engine/methods/binarypc/coder.h"
#include "engine/methods/files.h"

#define BASIS_FORMAT "keysieve-basis"
#define BASIS_VERSION "1"

// Fills the arrays of `basis` for a layer, the same for each request of a batch, or says why the file does not fit.
// A greedy basis also serves for fewer bits than it has.
Status basis_file_read(const FileReaders *files, const char *path, int layer, int kv_heads, const Basis *basis,
                       Error *error);
