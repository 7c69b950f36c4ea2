"""Loads a causal language model, steps it, and swaps its attention function."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from . import model_files
from .decoding import Decoder
from .errors import BadInputError

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
USUAL_LENGTH = 4096
ANSWER_ROOM = 64

# (module, query, key, value, mask, **options) -> (output, weights), as transformers calls it.
AttentionFunction = Callable[..., tuple[torch.Tensor, torch.Tensor | None]]

_serial = itertools.count()


def _choose_device(name: str | None) -> torch.device:
    """For `auto`, which spreads a model over the GPUs, it is the first of them."""
    try:
        device = torch.device(name if name and name != "auto" else "cuda" if torch.cuda.is_available() else "cpu")
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise BadInputError(f"cannot use --device {name}: {error}") from error
    return device


def load(arguments: Namespace) -> tuple[Any, Any]:
    """The `model` and its tokenizer, on the `device` and in the `dtype`. Code that comes with a model is never run."""
    transformers.utils.logging.disable_progress_bar()
    device = _choose_device(arguments.device)
    options = {"dtype": DTYPES.get(arguments.dtype, torch.float32 if device.type == "cpu" else "auto")}
    if arguments.device == "auto":
        options["device_map"] = "auto"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, trust_remote_code=False)
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            arguments.model, trust_remote_code=False, output_loading_info=True, **options
        )
        if arguments.device != "auto":
            model.to(device)
    except Exception as error:  # A missing package, a damaged file and a lack of memory each have kinds of their own.
        raise BadInputError(f"cannot load the model {arguments.model}: {error}") from error
    if missing := sorted(report["missing_keys"]):
        raise BadInputError(
            f"cannot load the model {arguments.model}: its files lack {len(missing)} of its weights, "
            f"such as {missing[0]}, which would be random"
        )
    if not tokenizer("a word", add_special_tokens=False)["input_ids"]:
        raise BadInputError(f"cannot load the model {arguments.model}: it has no tokenizer files")
    return model.eval(), tokenizer


def context_limit(model: Any) -> int:
    return model_files.context_limit(model.config.get_text_config().to_dict())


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


def generate(model: Any, tokens: list[int], most: int) -> list[int]:
    """Feeds the tokens and continues greedily for up to `most`, ending before the model's end-of-text token."""
    decoder = Decoder(model)
    reply = decoder.continue_greedily(int(decoder.feed(tokens)[-1].argmax()), most)
    return [token for token in reply if token not in decoder.end_tokens]
