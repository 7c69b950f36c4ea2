// The reference kernels, as engine/kernels/attention.h and engine/kernels/indexer.h describe them.
#pragma once

#include "engine/kernels/host/host.h"

// The exact logit of a key for a head, which is counted over the whole batch.
double reference_logit(const KvCache *, const Decode *, int head, int key);

// One bit of a key's code, as +1 or -1.
int reference_sign(const BinaryIndex *, int sequence, int key, int bit);

Status reference_attend_dense(Backend *, const KvCache *, const Decode *, Error *);
Status reference_attend_listed(Backend *, const KvCache *, const Decode *, const float *bias, Error *);
Status reference_score_keys(Backend *, const KvCache *, const Decode *, float *scores, Error *);
Status reference_select_top(Backend *, const KvCache *, const Decode *, const float *scores, Error *);
Status reference_rerank(Backend *, const KvCache *, const Decode *, const int32_t *candidates, int count, Error *);

Status reference_transform_keys(Backend *, const KeyRange *, const float *center, const float *matrix, float *to,
                                Error *);
Status reference_key_moments(Backend *, const KeyRange *, const BinaryIndex *, const KeyMoments *, Error *);
Status reference_multiply(Backend *, const Product *, Error *);
Status reference_code_signs(Backend *, const BinaryIndex *, const Matrix *to, Error *);
size_t reference_code_bytes(int sequences, int capacity, int bits);
Status reference_write_codes(Backend *, const BinaryIndex *, const uint8_t *host, Error *);
Status reference_read_codes(Backend *, const BinaryIndex *, uint8_t *host, Error *);
Status reference_binary_fit(Backend *, const KeyRange *, const BinaryIndex *, const float *directions, int refinements,
                            Error *);
Status reference_binary_encode(Backend *, const KeyRange *, const BinaryIndex *, bool keep_codes, int sweeps, Error *);
Status reference_binary_step(Backend *, const KvCache *, const BinaryIndex *, const Decode *, ScanKernel, Error *);
Status reference_tail_step(Backend *, const KvCache *, const TailIndex *, const Decode *, Error *);

Status reference_page_bounds(Backend *, const KvCache *, const PageIndex *, int first, int end, Error *);
Status reference_page_step(Backend *, const KvCache *, const PageIndex *, const Decode *, Error *);

Status reference_select_full(Backend *, const IndexerChunk *, int32_t *ids, Error *);
void reference_score_heads(const HeadSet *set, const float *keys, const int32_t *places, int count, float *sums);
