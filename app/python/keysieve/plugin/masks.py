"""Reads attention masks. A method can honour padding and a window, so anything else in a mask has to be noticed."""

import torch
from torch import Tensor

from ..errors import BadInputError


def count_dropped(keys: int, tokens: int, reach: int, layer: int) -> int:
    """The first tokens that have no key. Only a layer with a window or chunks of some `reach` may lack any."""
    if keys > tokens or (keys < tokens and not reach):
        raise BadInputError(
            f"layer {layer} attends to {keys} keys for {tokens} tokens: the model compresses, adds or drops keys, which"
            " keysieve's attention cannot follow"
        )
    return tokens - keys


def as_booleans(mask: Tensor) -> Tensor:
    """True where a key is visible. A mask of floats is added to the logits."""
    return mask if mask.dtype == torch.bool else mask > torch.finfo(mask.dtype).min / 2


def visible_keys(mask: Tensor, queries: int, layer: int) -> Tensor:
    """The keys that each of the last `queries` queries sees, as booleans [batch, queries, keys]."""
    if not isinstance(mask, Tensor) or mask.dim() != 4:
        raise BadInputError(f"the mask of layer {layer} is not a tensor [batch, heads, queries, keys]")
    rows = mask[:, :, -queries:]
    visible = as_booleans(rows)
    if rows.is_floating_point() and (visible & (rows != 0)).any():
        raise BadInputError(f"the mask of layer {layer} adds a bias to the logits, which keysieve's attention lacks")
    if visible.shape[1] > 1 and not (visible == visible[:, :1]).all():
        raise BadInputError(f"the mask of layer {layer} differs from head to head, which keysieve cannot follow")
    return visible[:, 0]


def check_causal(visible: Tensor, tokens: Tensor, window: int, checked: Tensor, layer: int) -> None:
    """Refuses a mask unless each query sees just the tokens up to its own, within the window if there is one.

    `tokens` is [batch, keys] and false at padding. The last query belongs to its last key; `visible` may go on over a
    static cache's unused keys. Only the queries that `checked`, [batch, queries], marks are looked at.
    """
    queries, keys = visible.shape[1], tokens.shape[1]
    columns = torch.arange(visible.shape[2], device=visible.device)
    distance = torch.arange(keys - queries, keys, device=visible.device)[:, None] - columns
    tokens = torch.nn.functional.pad(tokens.to(visible.device), (0, visible.shape[2] - keys))
    expected = tokens[:, None] & (distance >= 0) & (distance < (window or keys))
    if ((visible != expected).any(-1) & checked.to(visible.device)).any():
        raise BadInputError(
            f"the mask of layer {layer} is not causal attention with padding and a window: the model hides or adds keys"
            " of its own choice, as with an indexer or compressed keys, which keysieve's attention cannot follow"
        )
