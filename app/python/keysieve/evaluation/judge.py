"""Runs a prompt under a method, and compares that with the model's own attention."""

import contextlib
import functools
import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers.modeling_layers import GradientCheckpointingLayer

from .. import models
from ..capture import token_tensors, write_whole
from ..decoding import Decoder, PrefilledPrompt
from ..plugin.state import REMEMBERED_QUERIES
from ..plugin.switch import Switch
from ..prompts import Prompt, is_graded
from ..recorders import AttentionRecorder
from ..session import KEPT_BYTES, Cancelled, Loading, Method, Result, Session, Stage
from .divergence import compare

# A run's facts share 12 KB, so its texts are shortened where together they would take more than this.
MOST_TEXT_BYTES = 10_500
MOST_ANSWER_BYTES = 1_000
MOST_REPLY_BYTES = (MOST_TEXT_BYTES - MOST_ANSWER_BYTES) // 2
MOST_REFERENCES = 32


@dataclass(frozen=True)
class PromptSource:
    key: Hashable  # Runs with the same one share their prompt's prefill.
    make: Callable[[Any, int], Prompt]  # from a tokenizer and the most tokens that the model takes


def _shorten(text: str, most_bytes: int) -> str:
    encoded = text.encode()
    if len(encoded) <= most_bytes:
        return text
    return f"{encoded[: most_bytes - 40].decode(errors='ignore')} [{len(encoded)} bytes in all]"


class Reference:
    """A prefilled prompt, the tokens that are scored, and what the model's own attention predicts for them."""

    def __init__(self, model: Any, tokenizer: Any, switch: Switch, prompt: Prompt) -> None:
        self.prompt = prompt
        self._tokenizer = tokenizer
        new_tokens = len(prompt.continuation) or prompt.answer_tokens
        self.prefilled = PrefilledPrompt(
            model, prompt.tokens, new_tokens, lambda cache: switch.set_prompt(cache, len(prompt.tokens))
        )
        self.tokens = prompt.continuation or self.prefilled.reply(new_tokens, self._has_stopped)
        # The reply's own steps gave these logits too, but a pass of the same shape as the method's rounds as it does.
        self.logits = self.prefilled.force(self.tokens)

    def _decode(self, reply: list[int]) -> tuple[str, int | None]:
        """The reply's text, and where the first of the prompt's stops lies in it. Blank lines at its start are none."""
        spoken = [token for token in reply if token not in self.prefilled.decoder.end_tokens]
        text = str(self._tokenizer.decode(spoken))
        start = len(text) - len(text.lstrip())
        places = [text.index(stop, start) for stop in self.prompt.stops if stop in text[start:]]
        return text, min(places, default=None)

    def _has_stopped(self, reply: list[int]) -> bool:
        return bool(self.prompt.stops) and self._decode(reply)[1] is not None

    def text_of(self, reply: list[int]) -> str:
        text, end = self._decode(reply)
        return text[:end]

    def add_text(self, result: Result, fact: str, tokens: list[int]) -> str:
        """Stores the tokens' text as a fact, and as a series the byte at which each token ends in it."""
        text = self.text_of(tokens)
        result.facts[fact] = _shorten(text, MOST_REPLY_BYTES)
        starts = (self._decode(tokens[: count + 1])[0] for count in range(len(tokens)))
        ends = [float(len(os.path.commonprefix([start, text]).encode())) for start in starts]
        result.series[f"{fact}_ends"] = {"x": list(range(1, len(ends) + 1)), "y": ends}
        return text

    def size(self) -> int:
        """The bytes of its logits, keys and values."""
        layers = self.prefilled.decoder.cache.layers
        cached = [getattr(layer, name, None) for layer in layers for name in ("keys", "values")]
        return sum(tensor.nbytes for tensor in (self.logits, *cached) if isinstance(tensor, torch.Tensor))

    def free_reply(self, logits: torch.Tensor) -> list[int]:
        """The method's own greedy reply, given its logits for the reference's tokens.

        The two replies are the same up to the first token that the method would choose otherwise, so steps start there.
        """
        agreed = [mine == own for mine, own in zip(logits.argmax(-1).tolist(), self.tokens, strict=True)]
        if all(agreed):
            return self.tokens
        return self.prefilled.reply(self.prompt.answer_tokens, self._has_stopped, self.tokens[: agreed.index(False)])


class Judge:
    """A loaded model, and the references of the last prompts that it ran."""

    def __init__(self, session: Session, loading: Loading) -> None:
        if session.loaded is None:
            model, tokenizer = models.load(loading)
            session.loaded = model, tokenizer, Switch(model, {"method": "dense"})
        self._session = session
        self._name = loading.model
        self._model, self._tokenizer, self._switch = session.loaded
        self._references: dict[Hashable, Reference] = {}  # the least recently used first

    def trim(self) -> None:
        references = self._references
        while len(references) > MOST_REFERENCES or sum(each.size() for each in references.values()) > KEPT_BYTES:
            del references[next(iter(references))]

    @contextlib.contextmanager
    def _reporting(self, stage: Stage) -> Iterator[None]:
        """Reports progress before each layer, which is also where a run is cancelled."""
        layers = [module for module in self._model.modules() if isinstance(module, GradientCheckpointingLayer)]
        with contextlib.ExitStack() as hooks:
            for place, layer in enumerate(layers):
                report = functools.partial(lambda done, *_: self._session.report(stage, done), place / len(layers))
                hooks.enter_context(layer.register_forward_pre_hook(report))
            yield

    def _prepare(self, source: PromptSource) -> Reference:
        reference = self._references.pop(source.key, None)
        if reference is None:
            self.trim()
            self._switch.configure({"method": "dense"})
            prompt = source.make(self._tokenizer, models.context_limit(self._model))
            with self._reporting("workload"):
                reference = Reference(self._model, self._tokenizer, self._switch, prompt)
        self._references[source.key] = reference
        return reference

    def _facts(self, reference: Reference) -> dict[str, str]:
        device = self._model.device
        return {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "dtype": str(self._model.dtype).removeprefix("torch."),
            "keys": str(len(reference.prompt.tokens)),
            "scored_tokens": str(len(reference.tokens)),
            **reference.prompt.facts,
        }

    def run(self, source: PromptSource, method: Method) -> Result:
        # A setting that the library refuses should not wait for a prefill.
        self._switch.configure(method.params, method.layers)
        reference = self._prepare(source)
        self._switch.configure(method.params, method.layers)
        self._switch.setup.count_reads = True
        with self._reporting("step"):
            logits = reference.prefilled.force(reference.tokens)
            self._switch.require_sparse()
            divergence = compare(reference.logits, logits, reference.tokens)
            metrics = divergence.metrics | self._switch.counts()
            result = Result(self._facts(reference), metrics, layer_count=self._switch.layer_count)
            result.series["kl_by_token"] = {"x": list(range(1, len(logits) + 1)), "y": divergence.kl_by_token}
            if reference.prompt.continuation:
                reference.add_text(result, "continuation", reference.tokens)
            else:
                _add_replies(result, reference, reference.free_reply(logits))
        return result

    def capture(self, source: PromptSource, most_tokens: int, path: Path) -> dict[str, int]:
        """Writes a workload whose evaluated queries are those that predict the first scored tokens."""
        reference = self._prepare(source)
        scored = reference.tokens[:most_tokens]
        tokens = reference.prompt.tokens + scored[:-1]
        layer_count = self._switch.layer_count
        recorder = AttentionRecorder(list(range(layer_count)), REMEMBERED_QUERIES + len(scored), self._model.dtype)
        with recorder.attached(self._model), self._reporting("workload"):
            Decoder(self._model).feed(tokens)
        tensors = recorder.take() | token_tensors(self._tokenizer, tokens)
        notes = {"model": ascii(self._name)[1:-1], "layer_count": str(layer_count), "queries": str(len(scored))}
        write_whole(path, tensors, recorder.metadata | notes)
        try:
            self._session.report("workload", 1)
        except Cancelled:  # The program gave up while the file was written, and so could not remove it.
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                path.parent.rmdir()
            raise
        return {"prompt_keys": len(reference.prompt.tokens) - 1}


def _add_replies(result: Result, reference: Reference, tokens: list[int]) -> None:
    prompt = reference.prompt
    reply = reference.add_text(result, "reply", tokens)
    own_reply = reference.add_text(result, "reply_dense", reference.tokens)
    differing = (place for place, (mine, own) in enumerate(zip(tokens, reference.tokens, strict=False)) if mine != own)
    if (place := next(differing, None)) is not None:
        result.facts["first_difference"] = str(place + 1)
    if prompt.answers:
        result.facts["answers"] = _shorten(" ".join(prompt.answers), MOST_ANSWER_BYTES)
        result.facts["scoring"] = "graded" if is_graded(prompt.scorer, prompt.answers) else "binary"
        result.metrics |= {"accuracy": prompt.score(reply), "accuracy_dense": prompt.score(own_reply)}
