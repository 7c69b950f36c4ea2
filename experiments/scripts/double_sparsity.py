"""Double Sparsity (Yang et al., 2024) as a keysieve script: it ranks keys on a few channels, each kept in 4 bits.

It departs from its authors' evaluation code in three ways. The channels are calibrated on the prompt and not offline.
They are chosen for each KV head, so that one set of labels serves its whole group. The query is not quantised.
"""

import torch
from torch import Tensor

CHANNELS = 16
LEVELS = 15  # of a 4-bit label, above zero
BYTES_PER_KEY = CHANNELS // 2  # This leaves out the range of each key's labels, which favours the method.


def index(k: Tensor, v: Tensor, queries: Tensor) -> Tensor:
    """The channels, [kv_heads, 1, CHANNELS], with the largest mean of |q k|."""
    weights = k.abs().mean(1)
    if queries.numel():
        weights = weights * queries.abs().mean((1, 2))
    return weights.topk(min(CHANNELS, k.shape[2])).indices[:, None]


def scores(q: Tensor, k: Tensor, channels: Tensor) -> Tensor:
    labels = k.take_along_dim(channels, 2)
    low, high = labels.aminmax(dim=2, keepdim=True)
    step = ((high - low) / LEVELS).clamp(min=torch.finfo(k.dtype).tiny)
    rounded = low + ((labels - low) / step).round() * step
    return q.take_along_dim(channels, 2) @ rounded.mT
