"""What a plan is made for."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True, kw_only=True)
class Shape:
    """One attention layer. Query head h reads KV head h // (heads // kv_heads)."""

    device: torch.device | str
    dtype: torch.dtype  # of queries, keys, values and outputs
    heads: int
    kv_heads: int
    dim: int  # of queries and keys
    max_keys: int  # of one request
    value_dim: int = 0  # of values and outputs; 0 for `dim`
    slots: int = 1  # the most requests that have an index at once, and the largest batch
    layer: int = 0  # its place in the model, for dense_layers, a basis file and budgets that vary by layer
    layer_count: int = 0
    window: int = 0  # a query sees only so many last keys; 0 for all
    scale: float = 0  # of the logits; 0 for dim ** -0.5
    softcap: float = 0  # logits become softcap * tanh(logit / softcap); 0 for none
