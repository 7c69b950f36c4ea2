"""What keysieve knows about one KV cache. It is kept on the cache, so it lives, dies and is copied with it."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import Cache, CacheLayerMixin

from ..errors import BadInputError
from .index import LayerIndex

REMEMBERED_QUERIES = 256
_ATTRIBUTE = "_keysieve"


@dataclass(frozen=True)
class LastQueries:
    queries: Tensor | None = None  # [batch, heads, count, dim]
    end: int = 0  # the position after the last of them

    def before(self, position: int) -> Tensor | None:
        """Those that end just there."""
        if self.queries is None or not 0 <= self.end - position < self.queries.shape[2]:
            return None
        return self.queries[:, :, : self.queries.shape[2] - (self.end - position)]

    def extended(self, q: Tensor, position: int) -> "LastQueries":
        """With more queries, from that position on."""
        earlier = self.before(position)
        pieces = [] if earlier is None or len(earlier) != len(q) else [earlier]
        joined = torch.cat([*pieces, q[:, :, -REMEMBERED_QUERIES:].detach()], 2)
        return LastQueries(joined[:, :, -REMEMBERED_QUERIES:], position + q.shape[2])

    def moved(self, move: Callable[[Tensor], Tensor]) -> "LastQueries":
        return self if self.queries is None else LastQueries(move(self.queries), self.end)


@dataclass
class LayerState:
    """Of one call to attention. Tensors are never written in place, so copies of the state may share them."""

    prompt: LastQueries = LastQueries()
    steps: LastQueries = LastQueries()  # kept only for an index that refits, in case it has to be built again
    kept: tuple[Tensor, Tensor] | None = None  # keys and values that a sliding cache is about to drop
    index: LayerIndex | None = None

    def extend_prompt(self, q: Tensor, position: int) -> None:
        """Notes the queries of more prompt, from that position on. The index is then out of date."""
        self.prompt = self.prompt.extended(q, position)
        self.steps = LastQueries()
        self.kept = None
        self.index = None

    def keep_window(self, k: Tensor, v: Tensor, dropped: int) -> tuple[Tensor, Tensor]:
        """The keys and values since the index's first, of which `k` and `v` lack so many; if negative, they have more.

        An index counts keys from a fixed start, but a full sliding cache drops its oldest key at each step.
        """
        if dropped <= 0:
            self.kept = k[:, :, -dropped:].clone(), v[:, :, -dropped:].clone()
        elif self.kept is None or self.kept[0].shape[2] < dropped:
            raise BadInputError("the sliding cache has already dropped keys that the prompt's index needs")
        else:
            older_k, older_v = (tensor[:, :, :dropped] for tensor in self.kept)
            self.kept = torch.cat([older_k, k], 2), torch.cat([older_v, v], 2)
        return self.kept

    def moved(self, move: Callable[[Tensor], Tensor]) -> "LayerState":
        """The state for a cache whose rows were moved in that way. Its next step builds the index again."""
        kept = None if self.kept is None else (move(self.kept[0]), move(self.kept[1]))
        return LayerState(self.prompt.moved(move), self.steps.moved(move), kept)


@dataclass
class CacheState:
    # Queries before this position use the model's own attention, and the rest the method.
    prompt_end: int | None = None
    declared: bool = False  # whether the caller has fixed that position
    was_sparse: bool = False  # whether any step has gone through a sparse method
    layers: dict[tuple[int, int], LayerState] = field(default_factory=dict)  # by layer, and by call within the layer

    def __deepcopy__(self, memo: dict[int, Any]) -> "CacheState":
        twin = dataclasses.replace(self)
        twin.drop_indexes()
        return twin

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A saved cache holds None instead, so that it loads without keysieve."""
        return type(None), ()

    def move_rows(self, move: Callable[[Tensor], Tensor]) -> None:
        self.layers = {key: layer.moved(move) for key, layer in self.layers.items()}

    def drop_indexes(self) -> None:
        self.move_rows(lambda tensor: tensor)

    def attach(self, cache: Cache) -> None:
        _follow_moved_rows()
        setattr(cache, _ATTRIBUTE, self)


def state_of(cache: Cache) -> CacheState:
    state: CacheState | None = getattr(cache, _ATTRIBUTE, None)
    if state is None:
        state = CacheState()
        state.attach(cache)
    return state


def length_of(cache: Cache) -> int:
    """The tokens that the cache has seen, padding included. Recurrent layers need not count them."""
    layers = (layer for layer in cache.layers if isinstance(layer, CacheLayerMixin) and layer.is_initialized)
    return next((int(layer.get_seq_length()) for layer in layers), 0)


def _select_rows(rows: Any, tensor: Tensor) -> Tensor:
    return tensor[torch.as_tensor(rows).to(tensor.device)]


def _repeat_rows(repeats: int, tensor: Tensor) -> Tensor:
    return tensor.repeat_interleave(repeats, 0)


@functools.cache
def _follow_moved_rows() -> None:
    """Beam search and batch managers move a cache's rows, and transformers has no hook for that. So these methods of
    its class are wrapped, once. They do nothing more for a cache that keysieve has not seen."""
    _follow("reorder_cache", _select_rows)
    _follow("batch_select_indices", _select_rows)
    _follow("batch_repeat_interleave", _repeat_rows)


def _follow(name: str, move: Callable[[Any, Tensor], Tensor]) -> None:
    original = getattr(Cache, name)

    @functools.wraps(original)
    def method(cache: Cache, *args: Any, **kwargs: Any) -> None:
        original(cache, *args, **kwargs)
        if state := getattr(cache, _ATTRIBUTE, None):
            state.move_rows(functools.partial(move, *args, *kwargs.values()))

    setattr(Cache, name, method)
