"""A model's own attention, and how to put another function in its place."""

import functools
import itertools
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from ..errors import BadInputError

# (module, query, key, value, attention_mask, **options) -> (output, weights), as transformers calls it.
AttentionFunction = Callable[..., tuple[Tensor, Tensor | None]]

_serial = itertools.count()
_replaced: dict[str, str] = {}  # the model's own implementation, by the name of ours that took its place


class OwnAttention:
    """PyTorch's fused kernel, or the model's plain code if it runs on that or needs what the kernel lacks."""

    def __init__(self, model: Any) -> None:
        config = model.config.get_text_config()
        self.implementation: str = _replaced.get(config._attn_implementation, config._attn_implementation)
        caps_logits = bool(getattr(config, "attn_logit_softcapping", None))
        self._plain = self.implementation == "eager" or caps_logits or not model._supports_sdpa

    def __call__(
        self, module: Any, q: Tensor, k: Tensor, v: Tensor, attention_mask: Tensor | None, **options: Any
    ) -> tuple[Tensor, Tensor | None]:
        if options.get("block_indices") is not None:
            raise BadInputError(
                "this model chooses blocks of keys itself (block_indices), which keysieve cannot follow"
            )
        mask = fold_indices(attention_mask, options, k.shape[2], q.dtype if self._plain else torch.bool)
        if self._plain:
            plain: AttentionFunction = sys.modules[type(module).__module__].eager_attention_forward
            return plain(module, q, k, v, mask, **options)
        return sdpa_attention_forward(module, q, k, v, mask, **options)

    def replace(self, model: Any, function: AttentionFunction, around_mask: Callable[..., Any] | None = None) -> str:
        """Registers the function with transformers, switches the model to it and returns its name. `around_mask` is
        called for each mask, with the function that makes one and its arguments."""
        name = f"keysieve_{next(_serial)}"
        transformers.AttentionInterface.register(name, function)
        make_mask = eager_mask if self._plain else sdpa_mask
        transformers.AttentionMaskInterface.register(
            name, functools.partial(around_mask, make_mask) if around_mask else make_mask
        )
        model.set_attn_implementation(name)
        if model.config.get_text_config()._attn_implementation != name:
            raise BadInputError(f"{type(model).__name__} does not use transformers' attention interface")
        _replaced[name] = self.implementation
        return name


def fold_indices(mask: Tensor | None, options: dict[str, Any], keys: int, dtype: torch.dtype) -> Tensor | None:
    """Hides the keys that the model's indexer did not choose. Such a model does this itself only for the
    implementations that it knows, and hands the others `indices`, [batch, queries, chosen], with -1 for none."""
    indices = options.get("indices")
    if indices is None:
        return mask
    chosen = indices.new_zeros((*indices.shape[:2], 1 + keys), dtype=torch.bool)
    chosen = chosen.scatter(-1, indices.long() + 1, True)[:, None, :, 1:]
    if mask is None:
        mask = torch.zeros((), dtype=dtype, device=indices.device) if dtype.is_floating_point else chosen
    return mask & chosen if mask.dtype == torch.bool else torch.where(chosen, mask, torch.finfo(mask.dtype).min)
