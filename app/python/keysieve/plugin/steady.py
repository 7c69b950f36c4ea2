"""Decode steps on a static cache that need nothing from the host, so that they can be compiled or captured."""

import math
from typing import Any

import torch
from torch import Tensor

from ..ops.handle import static_zeros
from .counts import Counts
from .forward import Forward
from .own import AttentionFunction


class Steady:
    """Repeats an ordinary step for the tokens that follow it. That step built the indexes and checked the masks."""

    def __init__(self, last: Forward, own: AttentionFunction, counts: Counts) -> None:
        self.cache = last.cache
        self._own, self._counts = own, counts
        self._position, self._prompt_end = last.end, last.prompt_end
        # If every layer steps through its index no mask is read, so those of one step can stand in for all later ones.
        self.unread_masks: dict[int, Any] | None = {} if last.calls.keys() == last.stepped.keys() else None
        self._is_sparse = last.sparse_steps > 0
        self._last_position = min((each.route.last_in_place for each in last.stepped.values()), default=math.inf)
        self._indexes = {layer: each.index for layer, each in last.stepped.items()}
        self._buffers = {layer: each.buffers for layer, each in last.stepped.items() if each.buffers}
        # All layers of a device share one pair of lengths and first keys.
        routes = {each.route.lengths.device: each.route for each in last.stepped.values()}
        self._rows = {
            device: (_static_copy(route.lengths[-1]), _static_copy(route.first_keys))
            for device, route in routes.items()
        }

    @staticmethod
    def can_follow(last: Forward) -> bool:
        return last.is_static and last.repeatable and bool(last.calls)

    def holds_for(self, steps: int) -> bool:
        """Whether so many more steps end before a window or a chunk changes what a layer does."""
        return self._position + steps - 1 <= self._last_position

    def advance(self) -> None:
        """The host's work before each step."""
        for layer, index in self._indexes.items():
            index.prepare(*self._buffers[layer], self._position - self._prompt_end)
        for lengths, _ in self._rows.values():
            lengths.add_(1)
        self._position += 1
        self._counts.sparse_steps += self._is_sparse

    def attend(
        self, module: Any, q: Tensor, k: Tensor, v: Tensor, attention_mask: Tensor | None, **options: Any
    ) -> tuple[Tensor, Tensor | None]:
        if module.layer_idx not in self._indexes:
            return self._own(module, q, k, v, attention_mask, **options)
        output = k.new_empty((*q.shape[:2], v.shape[3]))
        self._indexes[module.layer_idx].step(q[:, :, 0].to(k.dtype), k, v, *self._rows[k.device], output)
        return output[:, None].to(q.dtype), None


def _static_copy(tensor: Tensor) -> Tensor:
    return static_zeros(len(tensor), torch.int32, tensor.device).copy_(tensor)
