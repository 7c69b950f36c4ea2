"""Switches a model's attention to a method, for callers that say where each cache's prompt ends."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import models
from ..errors import BadInputError
from ..library import Params, Sieve, check_params

EARLIER_QUERIES = 256
ROOM = 4096


@dataclass
class _Layer:
    queries: torch.Tensor
    sieve: Sieve | None = None
    keys: int = 0


@dataclass
class _Prompt:
    length: int
    layers: dict[int, _Layer] = field(default_factory=dict)


class Switch:
    def __init__(
        self, model: Any, params: Params, layers: Mapping[int, Params] | None = None, count_reads: bool = False
    ):
        self._layer_count = model.config.get_text_config().num_hidden_layers
        self._prompt = _Prompt(0)
        self.configure(params, layers)
        self.name = models.install_attention(model, self._attend)

    def configure(self, params: Params, layers: Mapping[int, Params] | None = None) -> None:
        """Sets the method, with whole settings of their own for some layers, and resets the counts."""
        self._params, self._exceptions = params, layers or {}
        for each in (params, *self._exceptions.values()):
            check_params(each)
        self._steps: dict[int, int] = {}
        for state in self._prompt.layers.values():
            state.sieve = None

    def set_prompt(self, cache: Any, length: int) -> None:
        """The cache's prompt has so many tokens. Its last one is the first that goes through the method."""
        self._prompt = _Prompt(length)

    def counts(self) -> dict[str, float]:
        return {"sparse_layers": len(self._steps), "sparse_steps": max(self._steps.values(), default=0)}

    def require_sparse(self) -> None:
        if not self._steps and self._params.get("method") != "dense":
            raise BadInputError("no layer of this model went through the method")

    def _attend(self, module: Any, *tensors: Any, **options: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
        q, k, v = tensors[:3]
        output, _ = models.own_attention(module, *tensors, **options)
        if options.get("sliding_window"):
            return output, None
        layer, boundary, before = module.layer_idx, self._prompt.length - 1, k.shape[2] - q.shape[2]
        own = min(max(boundary - before, 0), q.shape[2])
        state = self._prompt.layers.setdefault(layer, _Layer(q[:, :, :0]))
        state.queries = torch.cat([state.queries, q[:, :, :own]], 2)[:, :, -EARLIER_QUERIES:]
        params = self._exceptions.get(layer, self._params)
        for place in range(own, q.shape[2]):
            keys = before + place + 1
            if state.sieve is None or state.keys >= keys:
                shape = {"layer": layer, "layer_count": self._layer_count, "scale": options.get("scaling") or 0}
                state.sieve = Sieve(state.queries, k[:, :, :boundary], v[:, :, :boundary], params, room=ROOM, **shape)
                state.keys = boundary
            state.sieve.append(k[:, :, state.keys : keys], v[:, :, state.keys : keys])
            state.keys = keys
            output[:, place] = state.sieve.step(q[:, :, place : place + 1])[:, :, 0]
            if params.get("method") != "dense":
                self._steps[layer] = self._steps.get(layer, 0) + 1
        return output, None
