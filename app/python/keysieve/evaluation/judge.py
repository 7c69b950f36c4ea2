"""Runs a prompt under a method, and compares that with the model's own attention."""

import functools
from argparse import Namespace
from collections.abc import Callable, Hashable
from typing import Any

import torch
from transformers.modeling_layers import GradientCheckpointingLayer

from .. import models
from ..decoding import PrefilledPrompt
from ..plugin.switch import Switch
from ..prompts import Prompt
from ..session import Result, Session, Settings, Stage
from .divergence import compare

# A run's facts share 12 KB, so its texts are shortened where together they would take more than this.
MOST_TEXT_BYTES = 10_500
MOST_ANSWER_BYTES = 1_000

# From a tokenizer and the most tokens that the model takes.
PromptMaker = Callable[[Any, int], Prompt]


def _shorten(text: str, most_bytes: int) -> str:
    encoded = text.encode()
    if len(encoded) <= most_bytes:
        return text
    return f"{encoded[: most_bytes - 40].decode(errors='ignore')} [{len(encoded)} bytes in all]"


def _text_facts(answers: list[str], reply: str, own_reply: str) -> dict[str, str]:
    room = (MOST_TEXT_BYTES - MOST_ANSWER_BYTES) // 2
    facts = {"reply": _shorten(reply, room), "reply_dense": _shorten(own_reply, room)}
    return facts | ({"answers": _shorten(" ".join(answers), MOST_ANSWER_BYTES)} if answers else {})


class Reference:
    """A prefilled prompt, the tokens that are scored, and what the model's own attention predicts for them."""

    def __init__(self, model: Any, tokenizer: Any, switch: Switch, prompt: Prompt) -> None:
        self.prompt = prompt
        self._tokenizer = tokenizer
        room = len(prompt.continuation) or prompt.answer_tokens
        self.prefilled = PrefilledPrompt(
            model, prompt.tokens, room, lambda cache: switch.set_prompt(cache, len(prompt.tokens))
        )
        self.tokens = prompt.continuation or self.prefilled.reply(room, self._has_stopped)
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

    def free_reply(self, logits: torch.Tensor) -> list[int]:
        """The method's own greedy reply, given its logits for the reference's tokens.

        The two replies are the same up to the first token that the method would choose otherwise, so steps start there.
        """
        agreed = [mine == own for mine, own in zip(logits.argmax(-1).tolist(), self.tokens, strict=True)]
        if all(agreed):
            return self.tokens
        return self.prefilled.reply(self.prompt.answer_tokens, self._has_stopped, self.tokens[: agreed.index(False)])


class Judge:
    """A loaded model, and the reference of the last prompt that it ran."""

    def __init__(self, session: Session, name: str, device: str | None, dtype: str | None) -> None:
        self._session = session
        self._model, self._tokenizer = models.load(Namespace(model=name, device=device, dtype=dtype))
        self._switch = Switch(self._model, {"method": "dense"}, count_reads=True)
        self._stage: Stage = "workload"
        self._key: Hashable = None
        self._reference: Reference | None = None
        layers = [module for module in self._model.modules() if isinstance(module, GradientCheckpointingLayer)]
        for place, layer in enumerate(layers):
            layer.register_forward_pre_hook(functools.partial(self._report, place / len(layers)))

    def _report(self, done: float, *_: Any) -> None:
        self._session.report(self._stage, done)

    def _prepare(self, key: Hashable, make_prompt: PromptMaker) -> Reference:
        if self._reference is None or key != self._key:
            self._reference = None  # Its cache goes before the next one fills.
            self._stage = "workload"
            self._switch.configure({"method": "dense"})
            prompt = make_prompt(self._tokenizer, models.context_limit(self._model))
            self._reference, self._key = Reference(self._model, self._tokenizer, self._switch, prompt), key
        return self._reference

    def _facts(self, reference: Reference) -> dict[str, str]:
        device = self._model.device
        return {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "dtype": str(self._model.dtype).removeprefix("torch."),
            "keys": str(len(reference.prompt.tokens)),
            "scored_tokens": str(len(reference.tokens)),
            **reference.prompt.facts,
        }

    def run(self, key: Hashable, make_prompt: PromptMaker, method: Settings) -> Result:
        """Runs with the same `key` share their prompt's prefill."""
        self._switch.configure(method)  # A setting that the library refuses should not wait for a prefill.
        reference = self._prepare(key, make_prompt)
        prompt = reference.prompt
        self._stage = "step"
        self._switch.configure(method)
        logits = reference.prefilled.force(reference.tokens)
        self._switch.require_sparse()
        divergence = compare(reference.logits, logits, reference.tokens)
        result = Result(self._facts(reference), divergence.metrics | self._switch.counts())
        result.series["kl_by_token"] = {"x": list(range(1, len(logits) + 1)), "y": divergence.kl_by_token}
        if not prompt.continuation:
            reply, own_reply = reference.text_of(reference.free_reply(logits)), reference.text_of(reference.tokens)
            result.facts |= _text_facts(prompt.answers, reply, own_reply)
            if prompt.answers:
                result.metrics |= {"accuracy": prompt.score(reply), "accuracy_dense": prompt.score(own_reply)}
        return result
