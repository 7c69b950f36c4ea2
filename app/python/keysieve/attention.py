"""keysieve's methods as a transformers attention implementation."""

from dataclasses import dataclass
from typing import Any

import torch

from . import models
from .errors import BadInputError
from .library import Params, Sieve, check_params

EARLIER_QUERIES = 256
ROOM = 1024  # after so many new tokens the index is built again


@dataclass
class _LayerState:
    queries: torch.Tensor  # the last ones of the prompt
    prompt_keys: int
    sieve: Sieve | None = None
    keys: int = 0  # in the sieve
    capacity: int = 0


class SparseAttention:
    """Switches a model to a method: SparseAttention(model, method="binarypc", budget="2%").

    Prompts still run through the model's own attention, and so do layers with a sliding window. Each later token
    attends through keysieve. It takes one sequence at a time, with the default dynamic cache.
    """

    def __init__(self, model: Any, **params: str | int | float) -> None:
        self._layers: dict[int, _LayerState] = {}
        self._layer_count = model.config.get_text_config().num_hidden_layers
        self.configure(**params)
        self.name = models.install_attention(model, self._attend)

    def configure(self, **params: str | int | float) -> None:
        """Changes the method or its parameters. The next token builds a new index from the model's cache."""
        check_params(params)
        self._params: Params = params
        for state in self._layers.values():
            state.sieve = None

    def _attend(self, module: Any, *tensors: Any, **options: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
        q, k, v, mask = tensors[:4]
        layer, keys = module.layer_idx, k.shape[2]
        if q.shape[2] > 1 or keys == 1 or options.get("sliding_window"):
            self._layers[layer] = _LayerState(q[:, :, -EARLIER_QUERIES:].clone(), keys)
            return models.own_attention(module, *tensors, **options)
        models.refuse_unsupported(options)
        if q.shape[0] > 1 or (mask is not None and not (mask if mask.dtype == torch.bool else mask == 0).all()):
            raise BadInputError("sparse attention takes one sequence, without padding, beams or a static cache")
        state = self._layers.setdefault(layer, _LayerState(q[:, :, :0], 0))
        if state.sieve is None or state.keys != keys - 1 or keys > state.capacity:
            state.sieve = Sieve(
                state.queries if state.prompt_keys == keys - 1 else state.queries[:, :, :0],
                k[:, :, :-1],
                v[:, :, :-1],
                self._params,
                room=ROOM,
                layer=layer,
                layer_count=self._layer_count,
                scale=options.get("scaling") or 0,
                softcap=options.get("softcap") or 0,
            )
            state.capacity = keys - 1 + ROOM
        state.sieve.append(k[:, :, -1:], v[:, :, -1:])
        state.keys = keys
        return state.sieve.step(q).transpose(1, 2), None
