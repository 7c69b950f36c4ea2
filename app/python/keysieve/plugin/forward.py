"""One forward pass of the decoder: where its tokens lie in the cache, and what its layers did."""

import collections
import functools
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from .demands import Demands
from .index import LayerIndex
from .route import Route, Span, find_route
from .state import CacheState, LayerState


@dataclass(frozen=True)
class Stepped:
    """A layer that took steps through the method."""

    index: LayerIndex
    route: Route
    buffers: tuple[Tensor, Tensor] | None  # its keys and values, if they are a static cache's own tensors


@dataclass
class Forward:
    """Positions count every token that the cache has seen, padding included."""

    cache: Any  # None if the model makes one during the pass, or uses none
    state: CacheState
    start: int  # the position of its first token
    given_mask: Any  # the `attention_mask` that the caller gave
    prompt_length: int | None = None  # if the pass comes from `generate`
    end: int = 0  # the position after its last token, once a layer has attended
    calls: collections.Counter[int] = field(default_factory=collections.Counter)  # to attention, by layer

    stepped: dict[int, Stepped] = field(default_factory=dict)  # by layer
    sparse_steps: int = 0
    excuse: str = ""  # why a layer that was meant to be sparse was not
    repeatable: bool = True  # whether `Steady` can make the next step
    _routes: dict[tuple[Any, ...], tuple[Route, Any]] = field(default_factory=dict)

    @property
    def prompt_end(self) -> int:
        return self.state.prompt_end or 0

    @property
    def first_step(self) -> int:
        """The position of this pass's first query after the prompt, or its end."""
        return min(max(self.prompt_end, self.start), self.end)

    @functools.cached_property
    def is_static(self) -> bool:
        return any(hasattr(layer, "max_cache_len") for layer in getattr(self.cache, "layers", ()))

    def static_buffers(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor] | None:
        """`k` and `v` if they are all of one layer of a static cache. Layers may share one."""
        layers = self.cache.layers if self.is_static else ()
        return (k, v) if any(getattr(each, "keys", None) is k and each.values is v for each in layers) else None

    def enter_layer(self, layer: int, tokens: int) -> LayerState:
        if not self.calls:
            self.end = self.start + tokens
            self.state.prompt_end = self._find_prompt_end()
        self.calls[layer] += 1
        return self.state.layers.setdefault((layer, self.calls[layer]), LayerState())

    def _find_prompt_end(self) -> int:
        if self.prompt_length is not None:
            self.state.declared = False
            return self.prompt_length
        if self.state.declared:
            return self.prompt_end
        # Nobody has said where the prompt ends. The documented rule is then that only a lone later token is a step.
        if self.start == 0 or self.end - self.start > 1:
            return self.end
        return min(self.state.prompt_end or self.start, self.start)

    def route(self, layer: int, k: Tensor, mask: Tensor | None, demands: Demands) -> Route:
        """Reading a mask waits for the device, so layers that have the same one share the result."""
        key = (id(mask), k.shape[2], k.device, demands.window, demands.chunk, demands.slides)
        if key not in self._routes:
            span = Span(self.prompt_end, self.first_step, self.end, self.given_mask, self.is_static)
            self._routes[key] = find_route(span, layer, k, mask, demands), mask  # Holding the mask keeps its id unique.
        return self._routes[key][0]
