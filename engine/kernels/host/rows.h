// The kernels that only move rows, which both host back ends share.
#pragma once

#include "engine/kernels/backend.h"

Status host_gather_rows(Backend *, const KvCache *, const RowSample *, void *to, Error *);

// The start of binary_step: hands the step's new keys to the back end's binary_encode.
Status host_encode_new_keys(Backend *, const KvCache *, const BinaryIndex *, const Decode *, Error *);
