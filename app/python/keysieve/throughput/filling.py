"""A static cache that holds a batch of prompts, real or random, and can be taken back to their end."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import StaticCache, StaticLayer
from transformers.masking_utils import create_masks_for_generate

from ..errors import BadInputError
from ..plugin import hooks
from ..plugin.own import AttentionFunction
from ..plugin.state import REMEMBERED_QUERIES, state_of
from ..plugin.switch import Switch
from ..prompts import generated_sentences, read_text
from .attention import no_attention
from .fusion import Fusion

UNTIMED_STEPS = 8  # are allowed for before the timed ones
PREFILL_TOKENS = 2048  # in one pass, over the whole batch


@dataclasses.dataclass(frozen=True)
class Load:
    batch: int
    keys: int  # of each prompt
    tokens: int  # that are timed
    text: Path | None = None

    @property
    def capacity(self) -> int:
        """It is rounded up, so that every head's keys start on an aligned address."""
        return -(-(self.keys + UNTIMED_STEPS + self.tokens) // 16) * 16


def text_tokens(tokenizer: Any, load: Load) -> Tensor:
    """[batch, keys]. The rows follow each other through the text, which is repeated if it is too short."""
    wanted = load.batch * load.keys
    if load.text:
        text = read_text(load.text)
    else:
        text = " ".join(itertools.islice(generated_sentences(random.Random(1)), wanted // 4 + 1))
    tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
    if not len(tokens):
        raise BadInputError(f"{load.text} holds no text")
    return tokens.repeat(wanted // len(tokens) + 1)[:wanted].view(load.batch, load.keys)


class FilledCache:
    def __init__(self, model: Any, switch: Switch, load: Load) -> None:
        self.load = load
        self._model, self._switch = model, switch
        self._keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        self._cache = StaticCache(config=model.config.get_text_config(), max_cache_len=load.capacity)
        self._layers = [layer for layer in self._cache.layers if isinstance(layer, StaticLayer)]
        switch.set_prompt(self._cache, load.keys + 1)
        self._first_tokens = torch.zeros((load.batch, 1), dtype=torch.long, device=model.device)
        self._tokens = self._first_tokens.clone()
        self._last_tokens = self._first_tokens.clone()
        self._positions = torch.zeros_like(self._tokens)
        self._fused = Fusion(model).applied if model.device.type == "cuda" else contextlib.nullcontext

    def _feed(self, tokens: Tensor, positions: Tensor, masks: Any = None) -> Tensor:
        """The likeliest next tokens, [batch, 1]."""
        inputs = {"position_ids": positions, "attention_mask": masks, self._keyword: self._cache}
        logits: Tensor = self._model(tokens, use_cache=True, logits_to_keep=1, **inputs).logits
        return logits[:, -1:].argmax(-1)

    def _feed_prompt(self, tokens: Tensor, start: int) -> None:
        positions = torch.arange(start, start + tokens.shape[1], device=self._model.device).expand_as(tokens)
        self._first_tokens.copy_(self._feed(tokens.to(self._model.device), positions))

    def prefill(self, tokens: Tensor, report: Callable[[float], None]) -> None:
        chunk = max(PREFILL_TOKENS // self.load.batch, 1)
        for start in range(0, self.load.keys, chunk):
            report(start / self.load.keys)
            self._feed_prompt(tokens[:, start : start + chunk], start)

    def fill_randomly(self) -> None:
        """The last tokens do go through the model, without attention, for the methods that learn from their queries."""
        torch.manual_seed(1)
        count = min(self.load.keys, REMEMBERED_QUERIES)
        tokens = torch.randint(self._model.config.get_text_config().vocab_size, (self.load.batch, count))
        usual, self._switch.setup.own = self._switch.setup.own, no_attention
        try:
            self._feed_prompt(tokens[:, :1], 0)  # Each layer of the cache learns its shape from its first keys.
            self._set_length(self.load.keys - count)
            self._feed_prompt(tokens, self.load.keys - count)
        finally:
            self._switch.setup.own = usual
        for layer in self._layers:
            if layer.is_initialized:
                layer.keys.normal_()
                layer.values.normal_()

    def _set_length(self, length: int) -> None:
        for layer in self._layers:
            layer.cumulative_length.fill_(length)
            if layer.is_sliding:
                layer.cumulative_length_int = length

    def drop_indexes(self) -> None:
        state_of(self._cache).drop_indexes()

    def rewind(self) -> None:
        """Windows and recurrent states keep what the last steps left in them, which makes no step faster or slower."""
        self._set_length(self.load.keys)
        self._tokens.copy_(self._first_tokens)
        self._positions.fill_(self.load.keys)

    def masks(self) -> Any:
        """The masks of the next step. `generate` too makes them outside its compiled step."""
        embeddings = torch.empty((self.load.batch, 1, 0), dtype=self._model.dtype, device=self._model.device)
        return create_masks_for_generate(self._model.config, embeddings, None, self._cache, self._positions)

    def step(self, masks: Any = None) -> None:
        """One greedy token for each request. It uses the same tensors each time, so a CUDA graph can repeat it."""
        self._last_tokens.copy_(self._tokens)
        with self._fused():
            self._tokens.copy_(self._feed(self._tokens, self._positions, masks))
        self._positions.add_(1)

    def step_with(self, attend: AttentionFunction, masks: Any) -> None:
        with hooks.attending_with(attend), self._writing_single_keys():
            self.step(masks)

    def take_back(self) -> None:
        """Undoes `step_with`, so that the next step is for the same token."""
        self._tokens.copy_(self._last_tokens)
        self._positions.sub_(1)
        for layer in self._layers:
            if layer.is_initialized:
                layer.cumulative_length.sub_(1)

    @contextlib.contextmanager
    def _writing_single_keys(self) -> Iterator[None]:
        """transformers writes any number of keys, with three kernels more than one key needs. It also shifts a full
        window at each step, in a way that no graph can hold. Attention does not depend on the order of keys, so for
        the while a window's new key overwrites its oldest."""
        layers = [layer for layer in self._layers if layer.is_sliding or type(layer) is StaticLayer]
        for layer in layers:
            layer.update = functools.partial(_write_key, layer)
        try:
            yield
            if written := [layer.cumulative_length for layer in layers if layer.is_initialized]:
                torch._foreach_add_(written, 1)
        finally:
            for layer in layers:
                del layer.update


def _write_key(layer: Any, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    length = layer.cumulative_length.view(1)
    place = length % layer.max_cache_len if layer.is_sliding else length
    layer.keys.index_copy_(2, place, k)
    layer.values.index_copy_(2, place, v)
    return layer.keys, layer.values
