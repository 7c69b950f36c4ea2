"""Works out, from the masks, which steps of which requests go through the method, and with what keys."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import BadInputError
from . import masks
from .demands import Demands


@dataclass(frozen=True)
class Span:
    """The steps of one forward pass. Positions count every token that the cache has seen, padding included."""

    prompt_end: int
    first_step: int
    end: int
    given_mask: Any  # the `attention_mask` that the model's caller gave
    is_static: bool  # whether the cache hands over its unused keys too


@dataclass(frozen=True)
class Route:
    dropped: int  # the position of the first key that the cache handed over
    base: int  # the position of the first key that the method is given
    prompt_keys: list[int]  # of each row, from there on; 0 for a row that uses the model's own attention throughout
    first_keys: Tensor  # int32 [batch]: the padding before them, once any gaps are closed
    lengths: Tensor  # int32 [steps, batch]; 0 where a step uses the model's own attention
    steps: int  # how many steps, from the first, take any row through the method
    complete: bool  # whether every step takes every row through it
    order: Tensor | None  # [batch, keys]: the keys with the padding first, if any padding follows a token
    last_in_place: float  # the last position at which a cache with this layer's window or chunks has moved no key

    def close_gaps(self, tensor: Tensor) -> Tensor:
        """Moves each row's padding to its front, as after two turns of unequal lengths. It makes a copy to do so."""
        return tensor if self.order is None else tensor.take_along_dim(self.order[:, None, :, None], 2)


def find_route(span: Span, layer: int, k: Tensor, mask: Tensor | None, demands: Demands) -> Route:
    batch, steps = len(k), span.end - span.first_step
    reach = demands.window or demands.chunk
    dropped = masks.count_dropped(min(k.shape[2], span.end) if span.is_static else k.shape[2], span.end, reach, layer)
    visible = None if mask is None else masks.visible_keys(mask, steps, layer).expand(batch, steps, -1)
    tokens = _find_tokens(span, batch, visible, dropped)
    starts, prompts = tokens.byte().argmax(1), tokens[:, : span.prompt_end].sum(1)
    has_gaps = bool((starts + prompts != span.prompt_end).any())
    if has_gaps and demands.slides and span.end > reach:
        raise BadInputError("padding after a request's first token cannot be combined with a sliding window")

    positions = torch.arange(span.first_step, span.end)[:, None]
    taken = (prompts > 0).expand(steps, batch)
    if reach and not demands.slides:
        taken = taken & (positions < starts + reach)
    if visible is not None:
        masks.check_causal(visible, tokens[:, dropped:], demands.window, taken.T, layer)

    base = max(span.prompt_end + 1 - reach, 0) if demands.slides else dropped
    prompts = prompts.clamp(max=span.prompt_end - base) * taken[0]
    return Route(
        dropped=dropped,
        base=base,
        prompt_keys=prompts.tolist(),
        first_keys=(span.prompt_end - base - prompts).clamp(min=0).to(k.device, torch.int32),
        lengths=(taken * (prompts + positions + 1 - span.prompt_end)).to(k.device, torch.int32),
        steps=int(taken.any(1).sum()),
        complete=bool(taken.all()),
        order=tokens[:, base:].byte().argsort(stable=True).to(k.device) if has_gaps else None,
        last_in_place=reach - 2 if reach else math.inf,
    )


def _find_tokens(span: Span, batch: int, visible: Tensor | None, dropped: int) -> Tensor:
    """Booleans [batch, positions] on the host, which are false at padding."""
    given = span.given_mask
    if isinstance(given, Tensor) and given.dim() == 2:
        tokens = torch.nn.functional.pad(given.bool(), (0, span.end - given.shape[1])).cpu()
    elif given is not None and visible is not None:
        # The caller built the whole mask. Whatever no query sees is then as good as padding.
        seen = visible.any(1)[:, : span.end - dropped].cpu()
        tokens = torch.cat([seen[:, :1].expand(-1, dropped), seen], 1)
    else:
        return torch.ones(batch, span.end, dtype=torch.bool)
    if not tokens[:, max(span.prompt_end, dropped) :].all():
        raise BadInputError("the attention mask hides a token after the prompt, where keysieve takes no padding")
    return tokens
