"""keysieve capture: runs prompts through a model and writes a workload for each."""

import itertools
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from . import models
from .arguments import spell_share
from .chat import encode_bare
from .errors import BadInputError, KeysieveError
from .prompts import NeedlePrompts, Prompt, text_prompt
from .recorders import AttentionRecorder, IndexerRecorder, Recorder

MODEL_FILES = ("*.json", "*.bin", "*.model", "*.jinja", "*model*.safetensors")

Job = tuple[str, Prompt, dict[str, str]]  # a file's stem, its prompt and its metadata


def plan_jobs(arguments: Namespace, model: Any, tokenizer: Any) -> list[Job]:
    lengths = models.choose_lengths(model, arguments.keys)
    if arguments.text and not arguments.task:
        return [
            (f"{place}-{path.stem}-{length}", text_prompt(tokenizer, path, length), {"text": ascii(path.name)[1:-1]})
            for (place, path), length in itertools.product(enumerate(arguments.text), lengths)
        ]
    task = arguments.task or "single"
    prompts = NeedlePrompts(tokenizer, task, arguments.text)
    return [
        (
            f"{task}-{length}-{spell_share(depth)[:-1]}",
            prompts.make(length, depth, arguments.seed),
            {"task": task, "keys": str(length), "depth": spell_share(depth), "seed": str(arguments.seed)},
        )
        for length, depth in itertools.product(lengths, arguments.depth)
    ]


def attach_recorder(arguments: Namespace, model: Any) -> Recorder:
    layer_count = model.config.get_text_config().num_hidden_layers
    layers = arguments.layer or list(range(layer_count))
    if layers[-1] >= layer_count:
        raise BadInputError(f"there is no layer {layers[-1]}: the model has {layer_count}")
    store = models.DTYPES.get(arguments.store, torch.bfloat16 if model.dtype == torch.float32 else model.dtype)
    if arguments.store == "fp8":
        store = torch.float8_e4m3fn
    recorder = (IndexerRecorder if arguments.indexer else AttentionRecorder)(layers, arguments.queries, store)
    if isinstance(recorder, IndexerRecorder):
        recorder.attach(model)
    else:
        recorder.attach(model, arguments.kv_head)
    recorder.metadata.update(model=arguments.model, layer_count=str(layer_count))
    return recorder


def choose_paths(output: str, jobs: list[Job]) -> list[Path]:
    if len(jobs) == 1 and not output.endswith("/") and not Path(output).is_dir():
        return [Path(output)]
    if output.endswith(".safetensors"):
        raise BadInputError(f"{len(jobs)} prompts need a folder, not the file {output}")
    try:
        Path(output).mkdir(exist_ok=True)
    except OSError as error:
        raise BadInputError(f"cannot make the folder {output}: {error.strerror}") from error
    return [Path(output, f"{stem}.safetensors") for stem, _, _ in jobs]


def refuse_inputs(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    for output, given in itertools.product(filter(Path.exists, outputs), filter(Path.exists, inputs)):
        if output.samefile(given):
            raise BadInputError(f"{output} is also an input, {given}, which writing it would destroy")


def token_tensors(tokenizer: Any, tokens: list[int]) -> dict[str, torch.Tensor]:
    """The ids, and each token's text in UTF-8 with a zero byte after it, so that a dive needs no tokenizer."""
    # Some tokenizers drop the space before a text's first token, so each is decoded after another.
    anchor = encode_bare(tokenizer, "a")
    skipped = len(tokenizer.decode(anchor))
    texts = {token: tokenizer.decode([*anchor, token])[skipped:].replace("\0", "") for token in set(tokens)}
    joined = bytearray("".join(f"{texts[token]}\0" for token in tokens).encode())
    return {
        "tokens": torch.tensor(tokens, dtype=torch.int32),
        "token_text": torch.frombuffer(joined, dtype=torch.uint8),
    }


def write_whole(path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, str]) -> None:
    temporary = path.with_name(f".keysieve-{os.getpid()}.part")
    try:
        temporary.touch()
        usual_mode = temporary.stat().st_mode  # safetensors makes its files private, whatever the umask
        safetensors.torch.save_file(tensors, temporary, metadata)
        temporary.chmod(usual_mode)
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise KeysieveError(f"cannot write {path}: {error}") from error
    finally:
        temporary.unlink(missing_ok=True)


def run(arguments: Namespace) -> None:
    output = Path(arguments.output)
    if arguments.queries < 1:
        raise BadInputError("--queries must be at least 1")
    if arguments.store == "fp8" and not arguments.indexer:
        raise BadInputError("--store fp8 needs --indexer")
    if not os.access(output.parent, os.W_OK) or (output.exists() and not (output.is_file() or output.is_dir())):
        raise BadInputError(f"cannot write {output}")
    inputs = [*arguments.text, *(path for pattern in MODEL_FILES for path in Path(arguments.model).glob(pattern))]
    refuse_inputs([output], inputs)
    model, tokenizer = models.load(arguments)
    jobs = plan_jobs(arguments, model, tokenizer)
    recorder = attach_recorder(arguments, model)
    paths = choose_paths(arguments.output, jobs)
    refuse_inputs(paths, inputs)
    for place, (path, (_, prompt, notes)) in enumerate(zip(paths, jobs, strict=True)):
        print(f"[{place + 1}/{len(jobs)}] {len(prompt.tokens)} tokens", file=sys.stderr)
        most = prompt.answer_tokens if arguments.new_tokens is None else arguments.new_tokens
        most = min(most, models.context_limit(model) - len(prompt.tokens) + 1)
        reply = models.generate(model, prompt.tokens, most)
        tensors = recorder.take()
        if not arguments.indexer:  # A reply's last token is fed only if the end of the text follows it.
            tensors |= token_tensors(tokenizer, prompt.tokens + reply[: max(most - 1, 0)])
        if prompt.needles and not arguments.indexer:
            tensors["needles"] = torch.tensor(prompt.needles, dtype=torch.int32)
            notes.update(answers=" ".join(prompt.answers), reply=tokenizer.decode(reply))
            if most:  # a run scores the steps that emit the answer and its end
                notes["queries"] = str(min(len(reply) + 1, most))
        write_whole(path, tensors, recorder.metadata | notes)
        print(path)
