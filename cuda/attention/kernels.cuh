// The entries of CUDA_ATTENTION; engine/kernels/attention.h describes them.
#pragma once

#include "cuda/device.cuh"

Status cuda_attend_dense(Backend *backend, const KvCache *cache, const Decode *decode, Error *error);
Status cuda_attend_listed(Backend *backend, const KvCache *cache, const Decode *decode, const float *bias,
                          Error *error);
Status cuda_score_keys(Backend *backend, const KvCache *cache, const Decode *decode, float *scores, Error *error);
Status cuda_select_top(Backend *backend, const KvCache *cache, const Decode *decode, const float *scores, Error *error);
Status cuda_rerank(Backend *backend, const KvCache *cache, const Decode *decode, const int32_t *candidates, int count,
                   Error *error);
Status cuda_gather_rows(Backend *backend, const KvCache *cache, const RowSample *sample, void *to, Error *error);
Status cuda_transform_keys(Backend *backend, const KeyRange *keys, const float *center, const float *matrix, float *to,
                           Error *error);
Status cuda_key_moments(Backend *backend, const KeyRange *keys, const BinaryIndex *index, const KeyMoments *moments,
                        Error *error);
Status cuda_multiply(Backend *backend, const Product *product, Error *error);
Status cuda_eliminate(Backend *backend, const Elimination *job, Error *error);
Status cuda_code_signs(Backend *backend, const BinaryIndex *index, const Matrix *to, Error *error);
size_t cuda_code_bytes(int sequences, int capacity, int bits);
Status cuda_write_codes(Backend *backend, const BinaryIndex *index, const uint8_t *host, Error *error);
Status cuda_read_codes(Backend *backend, const BinaryIndex *index, uint8_t *host, Error *error);
Status cuda_binary_fit(Backend *backend, const KeyRange *keys, const BinaryIndex *index, const float *directions,
                       int refinements, Error *error);
Status cuda_binary_encode(Backend *backend, const KeyRange *keys, const BinaryIndex *index, bool keep_codes, int sweeps,
                          Error *error);
Status cuda_binary_step(Backend *backend, const KvCache *cache, const BinaryIndex *index, const Decode *decode,
                        ScanKernel scan, Error *error);
Status cuda_tail_step(Backend *backend, const KvCache *cache, const TailIndex *index, const Decode *decode,
                      Error *error);
Status cuda_page_bounds(Backend *backend, const KvCache *cache, const PageIndex *index, int first, int end,
                        Error *error);
Status cuda_page_step(Backend *backend, const KvCache *cache, const PageIndex *index, const Decode *decode,
                      Error *error);

// binary_step without its new keys and as separate kernels, for the shapes that the fused one cannot take.
Status binary_step_plainly(Cuda &cuda, const KvCache &cache, const BinaryIndex &index, const Decode &decode,
                           Error *error);

// score_keys under GROUP_MASS.
Status score_by_mass(Cuda &cuda, const KvCache &cache, const Decode &decode, float *scores, Error *error);

// The same for tail_step.
Status tail_step_plainly(Cuda &cuda, const KvCache &cache, const TailIndex &index, const Decode &decode, Error *error);

// The codes and basis of binary_fit without refinements, for rows of one chunk (key_rows.cuh).
Status fit_by_spans(Cuda &cuda, const KeyRange &keys, const BinaryIndex &index, const float *directions, Error *error);

// Writes each sequence's basis times its transpose.
Status compute_gram(Cuda &cuda, const BinaryIndex &index, Error *error);
