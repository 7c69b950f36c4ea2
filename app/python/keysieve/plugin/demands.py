"""Reads what a layer asks of attention from the arguments of its call. What keysieve cannot do is refused by name."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import BadInputError

# `indices` is honoured as part of the mask.
HONOURED = {"scaling", "softcap", "sliding_window", "s_aux", "indices", "is_causal"}

# Models pass these on to attention with their other keywords, but they do not change its result.
BYSTANDERS = {
    "cache",
    "cache_position",
    "labels",
    "logits_to_keep",
    "mm_token_type_ids",
    "num_items_in_batch",
    "output_hidden_states",
    "output_router_logits",
    "past_key_values",
    "position_embeddings",
    "position_ids",
    "return_dict",
    "token_type_ids",
    "use_cache",
}

MEANINGS = {
    "cu_seq_lens_k": "packed sequences",
    "cu_seq_lens_q": "packed sequences",
    "dropout": "dropout, as in training",
    "output_attentions": "its attention weights",
    "position_bias": "a bias on its logits",
    "sinks": "sinks that vary by token",
}


@dataclass(frozen=True)
class Demands:
    scale: float
    softcap: float
    window: int  # a query sees only so many last keys; 0 for all
    chunk: int  # a query sees only the keys of its own chunk, which has so many; 0 for all
    sink_logits: Tensor | None
    # Whether the method runs within the window, because the model has no layer that sees every key. Otherwise a layer
    # with a window or chunks reads little as it is, and takes the method only while they hide none of a request's keys.
    slides: bool


def read_demands(module: Any, config: Any, dim: int, options: dict[str, Any]) -> Demands:
    """`config` is that of the text model, and `dim` that of a query."""
    layer = module.layer_idx
    for name, value in options.items():
        is_off = value is None or (isinstance(value, int | float) and not value)
        if not is_off and name not in HONOURED and name not in BYSTANDERS:
            meaning = MEANINGS.get(name, "something that is unknown here")
            raise BadInputError(f"layer {layer} asks for {meaning} ({name}), which keysieve's attention lacks")
    if options.get("is_causal") is False:
        raise BadInputError(f"layer {layer} is not causal (is_causal), so it has no decode steps")
    kinds = getattr(config, "layer_types", None) or ()
    kind = kinds[layer] if layer < len(kinds) else None
    window = options.get("sliding_window", config.sliding_window if kind == "sliding_attention" else None)
    sinks = options.get("s_aux")
    return Demands(
        scale=float(options.get("scaling") or dim**-0.5),
        softcap=float(options.get("softcap") or 0),
        window=window or 0,
        chunk=config.attention_chunk_size if kind == "chunked_attention" else 0,
        sink_logits=None if sinks is None else sinks.detach().to(torch.float32).flatten(),
        slides=bool(window) and "full_attention" not in kinds,
    )


def is_self_attention(module: Any) -> bool:
    """Whether the module is one of a decoder's own layers, and not cross-attention or part of an image encoder."""
    return getattr(module, "is_causal", True) and getattr(module, "layer_idx", None) is not None
