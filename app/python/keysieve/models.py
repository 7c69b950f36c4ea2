"""Loads a causal language model, and steps it."""

from argparse import Namespace
from typing import Any

import torch
import transformers

from . import model_files
from .decoding import Decoder
from .errors import BadInputError
from .session import Loading

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
USUAL_LENGTH = 4096
RESERVED_ANSWER_TOKENS = 64


def choose_device(name: str | None) -> torch.device:
    """For `auto`, which spreads a model over the GPUs, it is the first of them."""
    try:
        device = torch.device(name if name and name != "auto" else "cuda" if torch.cuda.is_available() else "cpu")
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise BadInputError(f"cannot use --device {name}: {error}") from error
    return device


def load(arguments: Namespace | Loading) -> tuple[Any, Any]:
    """The `model` and its tokenizer, on the `device` and in the `dtype`. Code that comes with a model is never run."""
    transformers.utils.logging.disable_progress_bar()
    device = choose_device(arguments.device)
    options = {"dtype": DTYPES.get(arguments.dtype or "", torch.float32 if device.type == "cpu" else "auto")}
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
    lengths = given or [min(USUAL_LENGTH, max(limit - RESERVED_ANSWER_TOKENS, limit // 2))]
    if min(lengths) < 1 or max(lengths) > limit:
        raise BadInputError(f"--keys must be from 1 to {limit}, the most that this model takes")
    return lengths


def generate(model: Any, tokens: list[int], most: int) -> list[int]:
    """Feeds the tokens and continues greedily for up to `most`, ending before the model's end-of-text token."""
    decoder = Decoder(model)
    reply = decoder.continue_greedily(int(decoder.feed(tokens)[-1].argmax()), most)
    return [token for token in reply if token not in decoder.end_tokens]
