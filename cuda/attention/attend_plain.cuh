// Attention in fp32 arithmetic, for the types and dimensions that tensor cores cannot take.
#pragma once

#include "cuda/attention/attended_rows.cuh"

Status attend_plainly(Cuda &cuda, const AttendJob &job, Error *error);
