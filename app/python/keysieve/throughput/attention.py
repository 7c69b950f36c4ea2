"""What a method is timed against: dense attention by each kernel that might be the fastest, and no attention."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .. import ops
from ..plugin.own import AttentionFunction


def no_attention(module: Any, q: Tensor, k: Tensor, v: Tensor, *masks: Any, **options: Any) -> tuple[Tensor, None]:
    """Hands the queries on, cut or padded to the values' dimension. The cache has still been written."""
    output = q if q.shape[3] == v.shape[3] else torch.nn.functional.pad(q, (0, v.shape[3] - q.shape[3]))
    return output.transpose(1, 2), None


def _sdpa(
    backend: SDPBackend,
    folded: bool,
    keys: int,
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *masks: Any,
    **options: Any,
) -> tuple[Tensor, None]:
    """If `folded`, the query heads of a KV head are passed as its tokens, for a kernel that knows no groups."""
    batch, heads, _, dim = q.shape
    queries = q.reshape(batch, k.shape[1], -1, dim) if folded else q
    with sdpa_kernel(backend):
        output = scaled_dot_product_attention(
            queries, k[:, :, :keys], v[:, :, :keys], scale=options.get("scaling"), enable_gqa=not folded
        )
    return output.reshape(batch, 1, heads, -1), None


class _LibraryDense:
    def __init__(self, keys: int) -> None:
        self._keys = keys
        self._plans: dict[ops.Shape, tuple[ops.Plan, Tensor]] = {}

    def __call__(
        self, module: Any, q: Tensor, k: Tensor, v: Tensor, *masks: Any, **options: Any
    ) -> tuple[Tensor, None]:
        batch, kv_heads, capacity, dim = k.shape
        keys = min(self._keys, capacity)
        shape = ops.Shape(
            device=k.device,
            dtype=k.dtype,
            heads=q.shape[1],
            kv_heads=kv_heads,
            dim=dim,
            value_dim=v.shape[3],
            slots=batch,
            max_keys=keys,
            scale=options.get("scaling") or 0,
        )
        if shape not in self._plans:
            plan = ops.Plan(shape, {"method": "dense"})
            plan.index(k, v, max(keys - 1, 1), requests=batch)
            self._plans[shape] = plan, torch.full((batch,), keys, dtype=torch.int32, device=k.device)
        plan, lengths = self._plans[shape]
        return plan.step(q[:, :, 0], k, v, lengths)[:, None], None


def dense_kernels(device: torch.device, keys: int) -> dict[str, AttentionFunction]:
    """By name. Each reads the first `keys` keys with no mask, since a graph fixes the length. That is never more than
    the method sees, and sinks and a softcap are left out too, so any error favours dense attention."""
    choices = {"PyTorch's fused kernel": (SDPBackend.FLASH_ATTENTION, True)}
    if device.type == "cuda":
        choices = {
            "cuDNN": (SDPBackend.CUDNN_ATTENTION, False),
            "FlashAttention": (SDPBackend.FLASH_ATTENTION, False),
            "PyTorch's memory-efficient kernel": (SDPBackend.EFFICIENT_ATTENTION, True),
        }
    kernels: dict[str, AttentionFunction] = {
        name: functools.partial(_sdpa, backend, folded, keys) for name, (backend, folded) in choices.items()
    }
    return {"keysieve's dense kernel": _LibraryDense(keys), **kernels}
