"""keysieve's indexer in place of the one in transformers' DeepSeek-V3.2 and GLM-5 models."""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor

from . import ops
from .errors import BadInputError
from .fp8 import rotate_and_round

# The indexers that can be replaced, each with the function of its own module that applies its RoPE.
ROPE_OF = {"DeepseekV32Indexer": "apply_rotary_pos_emb", "GlmMoeDsaIndexer": "apply_rotary_pos_emb_interleave"}


class DosaIndexer:
    """Makes a model choose its keys with ops.indexer_topk: DosaIndexer(model).

    The projections, RoPE and the cache stay the model's own, and each layer gets a plan with `params`. With `fp8`,
    queries and keys are rotated and rounded as in serving, which reaches the tuned kernels and moves keys near the cut.
    As a context manager it removes itself at the end.
    """

    def __init__(self, model: Any, *, fp8: bool = False, **params: str | int | float) -> None:
        indexers = [module for module in model.modules() if type(module).__name__.endswith("Indexer")]
        if not indexers:
            raise BadInputError(f"{type(model).__name__} has no indexer")
        for indexer in indexers:
            _check_replaceable(indexer)
        self._indexers = indexers
        for indexer in indexers:
            # accelerate's wrapper moves the inputs to the layer's device, and then calls _old_forward.
            setattr(indexer, _slot(indexer), functools.partial(_forward, indexer, ops.IndexerPlan(params), fp8))

    def remove(self) -> None:
        """Gives the model its own indexers back."""
        while self._indexers:
            indexer = self._indexers.pop()
            if _slot(indexer) == "forward":
                del indexer.forward
            else:
                indexer._old_forward = type(indexer).forward.__get__(indexer)

    def __enter__(self) -> "DosaIndexer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _slot(indexer: Any) -> str:
    return "_old_forward" if hasattr(indexer, "_old_forward") else "forward"


def _check_replaceable(indexer: Any) -> None:
    name = type(indexer).__name__
    if name not in ROPE_OF:
        raise BadInputError(f"{name} cannot be replaced; only {' and '.join(ROPE_OF)} can")
    if not hasattr(inspect.getmodule(type(indexer)), "prepare_indexer_keys"):
        raise BadInputError(f"this transformers' {name} takes other arguments; it can be replaced as of version 5.27")
    if isinstance(getattr(indexer, _slot(indexer)), functools.partial):
        raise BadInputError("the model's indexer is replaced already; remove that one first")


def _visible_ranks(counts: Tensor, queries: int) -> tuple[Tensor, Tensor]:
    """Each query's range among the stored keys, which leave padding out. `counts` are running counts of real tokens.

    A padding token adds nothing to the count, and sees no key. One that adds more than 1 starts a packed sequence.
    """
    ends = counts[:, -queries:]
    added = ends - counts[:, -queries - 1 : -1]
    starts = ((ends - 1) * (added > 1)).cummax(1).values
    return starts, ends * (added > 0)


def _select(
    indexer: Any, plan: ops.IndexerPlan, fp8: bool, q: Tensor, k: Tensor, weights: Tensor, counts: Tensor
) -> Tensor:
    """Ranks among each request's stored keys, [batch, queries, top_k]. The requests' keys go in end to end."""
    (batch, queries), keys = q.shape[:2], k.shape[1]
    q, k, weights = q.flatten(0, 1), k.flatten(0, 1), weights.flatten(0, 1)
    if fp8:
        (q, q_scales), kv = rotate_and_round(q), rotate_and_round(k)
        weights = weights * q_scales
    else:
        q, kv = q.to(k.dtype), (k, torch.ones(len(k), device=k.device))
    offsets = torch.arange(batch, dtype=torch.int32, device=k.device)[:, None] * keys
    ks, ke = ((ranks.clamp(max=keys) + offsets).flatten().int() for ranks in _visible_ranks(counts, queries))
    row_keys = max(keys - queries // 2, 1)
    chosen = ops.indexer_topk(q, kv, weights, ks, ke, indexer.index_topk, plan=plan, row_keys=row_keys)
    return (chosen.view(batch, queries, -1) - offsets[..., None]).clamp(min=-1)


@torch.no_grad()
def _forward(
    indexer: Any,
    plan: ops.IndexerPlan,
    fp8: bool,
    hidden_states: Tensor,
    q_resid: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Tensor,
    cache: Any = None,
    **options: Any,
) -> Tensor:
    """The chosen slots of the padded KV cache, [batch, queries, top_k], with -1 for none."""
    family: Any = inspect.getmodule(type(indexer))
    q = indexer.wq_b(q_resid).unflatten(-1, (indexer.n_heads, indexer.head_dim))
    k = indexer.k_norm(indexer.wk(hidden_states))[:, :, None]
    turning = indexer.qk_rope_head_dim
    rope = getattr(family, ROPE_OF[type(indexer).__name__])
    turned = rope(q[..., :turning], k[..., :turning], *position_embeddings, unsqueeze_dim=2)
    q, k = (torch.cat([front, whole[..., turning:]], -1) for front, whole in zip(turned, (q, k), strict=True))
    k = family.prepare_indexer_keys(k[:, :, 0], attention_mask, **options)
    if cache is not None:
        k = cache.update_compressed_states(k, indexer.layer_idx, attention_mask, q.shape[1])
    weights = indexer.weights_proj(hidden_states.to(indexer.weights_proj.weight.dtype)).float()
    weights = weights * (indexer.softmax_scale * indexer.n_heads**-0.5)

    counts = torch.atleast_2d(attention_mask)
    ranks = _select(indexer, plan, fp8, q, k, weights, counts)
    # A key lies in the slot where the count first passes its rank. A static cache's counts open with negative ones.
    slots = torch.searchsorted(counts, ranks.flatten(1).to(counts.dtype), right=True, out_int32=True)
    return slots.view_as(ranks) + (counts[0, 0] - 1).int()
