"""torch.ops.keysieve.indexer_topk and indexer_topk_paged: exact top-k on the tensors of DeepGEMM's indexer calls."""

import torch
from torch import Tensor

from .chunk import paged_chunk, prefill_chunk
from .indexer_plan import IndexerPlan, find

_SHARED = IndexerPlan()  # serves the calls that bring no plan


@torch.library.custom_op("keysieve::indexer_topk", mutates_args=())
def _prefill(
    plan: str, q: Tensor, k: Tensor, k_scale: Tensor, weights: Tensor, ks: Tensor, ke: Tensor, top_k: int, row_keys: int
) -> Tensor:
    return find(plan)._select(prefill_chunk(q, k, k_scale, weights, ks, ke, row_keys), top_k)


@_prefill.register_fake
def _prefill_shape(
    plan: str, q: Tensor, k: Tensor, k_scale: Tensor, weights: Tensor, ks: Tensor, ke: Tensor, top_k: int, row_keys: int
) -> Tensor:
    return q.new_empty((q.shape[0], top_k), dtype=torch.int32)


@torch.library.custom_op("keysieve::indexer_topk_paged", mutates_args=())
def _paged(
    plan: str, q: Tensor, kv_cache: Tensor, weights: Tensor, context_lens: Tensor, block_table: Tensor, top_k: int
) -> Tensor:
    return find(plan)._select(paged_chunk(q, kv_cache, weights, context_lens, block_table), top_k)


@_paged.register_fake
def _paged_shape(
    plan: str, q: Tensor, kv_cache: Tensor, weights: Tensor, context_lens: Tensor, block_table: Tensor, top_k: int
) -> Tensor:
    return q.new_empty((q.shape[0] * q.shape[1], top_k), dtype=torch.int32)


def indexer_topk(
    q: Tensor,
    kv: tuple[Tensor, Tensor],
    weights: Tensor,
    ks: Tensor,
    ke: Tensor,
    top_k: int,
    *,
    plan: IndexerPlan | None = None,
    row_keys: int = 0,
) -> Tensor:
    """The best keys of each query, as int32 [queries, top_k]: positions in `k`, ascending, padded with -1.

    The tensors are those of DeepGEMM's fp8_mqa_logits. `q` is [queries, heads, dim], `kv` the pair of `k` [keys, dim]
    and its fp32 scales [keys], and `weights` fp32 [queries, heads]. A query sees the keys from `ks` up to `ke`, both
    int32 [queries]. Besides FP8, `q` and `k` may be bf16, fp16 or fp32.

    Give each layer a `plan` of its own; without one, all layers of one shape share a tuning. If the queries see far
    fewer keys than there are, as in a packed batch, `row_keys` says about how many. Both affect only the time.
    """
    k, k_scale = kv
    indices: Tensor = _prefill((plan or _SHARED)._name, q, k, k_scale, weights, ks, ke, top_k, row_keys)
    return indices


def indexer_topk_paged(
    q: Tensor, kv_cache: Tensor, weights: Tensor, context_lens: Tensor, block_table: Tensor, top_k: int
) -> Tensor:
    """The same for a decode step, as int32 [requests * tokens, top_k] with positions in each request. It needs no plan.

    The tensors are those of DeepGEMM's fp8_paged_mqa_logits. `q` is FP8 [requests, tokens, heads, dim] and `weights`
    fp32 [requests * tokens, heads]. `kv_cache` is uint8 [blocks, 64, 1, dim + 4], where a block holds its keys and then
    their fp32 scales. `context_lens` is int32 [requests, tokens], and `block_table` int32 [requests, blocks].
    """
    indices: Tensor = _paged(_SHARED._name, q, kv_cache, weights, context_lens, block_table, top_k)
    return indices
