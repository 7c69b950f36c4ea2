"""Loads a causal language model, steps it, and swaps its attention function."""

import inspect
import itertools
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from .errors import BadInputError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
USUAL_LENGTH = 4096
ANSWER_ROOM = 64

# (module, query, key, value, mask, **options) -> (output, weights), as transformers calls it.
AttentionFunction = Callable[..., tuple[torch.Tensor, torch.Tensor | None]]

_serial = itertools.count()


def load(arguments: Namespace) -> tuple[Any, Any]:
    """The model and its tokenizer. Code that comes with a model is never run."""
    transformers.utils.logging.disable_progress_bar()
    try:
        device = torch.device(arguments.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise BadInputError(f"cannot use --device {arguments.device}: {error}") from error
    dtype = DTYPES.get(arguments.dtype, torch.float32 if device.type == "cpu" else "auto")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, trust_remote_code=False)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            arguments.model, dtype=dtype, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise BadInputError(f"cannot load the model {arguments.model}: {error}") from error
    return model.to(device).eval(), tokenizer


def context_limit(model: Any) -> int:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize


def choose_lengths(model: Any, given: list[int] | None) -> list[int]:
    limit = context_limit(model)
    lengths = given or [min(USUAL_LENGTH, max(limit - ANSWER_ROOM, limit // 2))]
    if min(lengths) < 1 or max(lengths) > limit:
        raise BadInputError(f"--keys must be from 1 to {limit}, the most that this model takes")
    return lengths


def own_attention(module: Any, *tensors: Any, **options: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The model's usual attention: PyTorch's fused kernel, or the model's plain code where logits are capped."""
    if _caps_logits(module.config):
        eager: AttentionFunction = sys.modules[type(module).__module__].eager_attention_forward
        return eager(module, *tensors, **options)
    return sdpa_attention_forward(module, *tensors, **options)


def _caps_logits(config: Any) -> bool:
    return bool(getattr(config.get_text_config(), "attn_logit_softcapping", None))


def refuse_unsupported(options: dict[str, Any]) -> None:
    for name, meaning in (("s_aux", "learned attention sinks"), ("position_bias", "a bias on its logits")):
        if options.get(name) is not None:
            raise BadInputError(f"this model has {meaning}, which keysieve's attention lacks")


def install_attention(model: Any, function: AttentionFunction) -> str:
    """Registers the function with transformers, switches the model to it and returns its name."""
    name = f"keysieve_{next(_serial)}"
    transformers.AttentionInterface.register(name, function)
    transformers.AttentionMaskInterface.register(name, eager_mask if _caps_logits(model.config) else sdpa_mask)
    model.set_attn_implementation(name)
    if model.config.get_text_config()._attn_implementation != name:
        raise BadInputError(f"{type(model).__name__} does not use transformers' attention interface")
    return name


@torch.no_grad()
def forward(model: Any, tokens: list[int], cache: Any = None) -> tuple[int, Any]:
    """The likeliest next token, and the cache."""
    inputs = torch.tensor([tokens], device=model.device)
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"  # renamed in 5.x
    result = model(inputs, use_cache=True, logits_to_keep=1, **{name: cache})
    return int(result.logits[0, -1].argmax()), result["cache" if "cache" in result else "past_key_values"]


def generate(model: Any, tokens: list[int], cache: Any, most: int) -> list[int]:
    """Feeds the tokens and continues greedily for up to `most`, ending before the model's end-of-text token."""
    token, cache = forward(model, tokens, cache)
    stops = model.generation_config.eos_token_id
    stops = stops if isinstance(stops, list) else [stops]
    reply: list[int] = []
    while len(reply) < most and token not in stops:
        reply.append(token)
        if len(reply) < most:
            token, cache = forward(model, [token], cache)
    return reply
