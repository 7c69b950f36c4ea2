// Attention in fp32 arithmetic, for the types and dimensions that tensor cores cannot take.
#pragma once

#include "cuda/attention/attended_rows.cuh"

Status attend_plainly(Cuda &cuda, const AttendJob &given, Error *error);

// The scratch memory that attention may overwrite, from its start, however many keys it takes.
size_t most_attention_scratch(const Cuda &cuda, const KvCache &cache);
