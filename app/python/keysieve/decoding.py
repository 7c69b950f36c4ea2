"""Feeds one sequence to a model, as transformers' greedy `generate` does, and takes its cache back to the prompt."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from .model_files import rope_parameters


class Decoder:
    """One sequence and its cache. `on_new_cache` sees each cache that the decoder makes, while it is empty."""

    def __init__(self, model: Any, on_new_cache: Callable[[Any], None] = lambda _: None) -> None:
        self._model = model
        self._config = model.config.get_text_config().to_dict()
        self._on_new_cache = on_new_cache
        parameters = inspect.signature(model.forward).parameters
        self._cache_keyword = "cache" if "cache" in parameters else "past_key_values"  # It was renamed within 5.x.
        ends = model.generation_config.eos_token_id
        self.end_tokens = set(ends if isinstance(ends, list) else [ends])
        self.restart()

    def restart(self) -> None:
        self.tokens: list[int] = []  # those that were fed
        self.cache = DynamicCache(config=self._model.config)
        self._on_new_cache(self.cache)

    def rope_changes_within(self, first: int, last: int) -> bool:
        """Whether RoPE's frequencies depend on the sequence's length, somewhere between these two lengths."""
        rope = rope_parameters(self._config)
        if rope["rope_type"] == "longrope":
            return bool(first <= rope["original_max_position_embeddings"] < last)
        return bool(rope["rope_type"] == "dynamic" and last > self._config["max_position_embeddings"])

    def _model_drops_cache(self, tokens: list[int]) -> bool:
        """Phi-3 computes all its keys again when LongRoPE switches frequencies, and only `generate` tells it to."""
        if not self.tokens or not self.rope_changes_within(len(self.tokens), len(self.tokens) + len(tokens)):
            return False
        whole = torch.tensor([self.tokens + tokens], device=self._model.device)
        inputs = self._model.prepare_inputs_for_generation(whole, **{self._cache_keyword: self.cache})
        return inputs.get(self._cache_keyword) is None

    @torch.no_grad()
    def feed(self, tokens: list[int], kept: int = 1) -> torch.Tensor:
        """The logits that follow each of the last `kept` tokens, [kept, vocabulary]."""
        if self._model_drops_cache(tokens):
            tokens = self.tokens + tokens
            self.restart()
        device, start = self._model.device, len(self.tokens)
        result = self._model(
            torch.tensor([tokens], device=device),
            position_ids=torch.arange(start, start + len(tokens), device=device)[None],
            use_cache=True,
            logits_to_keep=kept,
            **{self._cache_keyword: self.cache},
        )
        self.tokens += tokens
        return result.logits[0, -kept:]

    def continue_greedily(
        self, token: int, most: int, is_finished: Callable[[list[int]], bool] = lambda _: False
    ) -> list[int]:
        """Up to `most` tokens, of which `token` is the first. An end-of-text token is the last, and is never fed."""
        reply = [token][:most]
        while len(reply) < most and reply[-1] not in self.end_tokens and not is_finished(reply):
            reply.append(int(self.feed(reply[-1:])[-1].argmax()))
        return reply


def _copy_state(layer: Any) -> dict[str, Any]:
    """A cache layer's attributes. Keys and values are shared, as they are replaced and never written to."""
    return {name: value if name in ("keys", "values") else copy.deepcopy(value) for name, value in vars(layer).items()}


def _loose_tensors(model: Any) -> dict[tuple[Any, str], torch.Tensor]:
    """The tensors that are attributes of a module, but neither its parameters nor its buffers."""
    return {
        (module, name): value
        for module in model.modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    }


class PrefilledPrompt:
    """A prompt that is prefilled once, up to its last token, and continued many times by up to `new_tokens` tokens."""

    def __init__(self, model: Any, tokens: list[int], new_tokens: int, on_new_cache: Callable[[Any], None]) -> None:
        self._model = model
        self._tokens = tokens
        self.decoder = Decoder(model, on_new_cache=on_new_cache)
        self._rope_changes = self.decoder.rope_changes_within(len(tokens) - 1, len(tokens) + new_tokens)
        self._shares_prefill = len(tokens) > 1 and not self._rope_changes
        before = _loose_tensors(model)
        if self._shares_prefill:
            self.decoder.feed(tokens[:-1])
        # RecurrentGemma keeps its recurrent state in its modules, and not in the cache.
        self._module_states = {
            place: tensor.clone() for place, tensor in _loose_tensors(model).items() if tensor is not before.get(place)
        }
        layers = self.decoder.cache.layers
        only_attends = all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)
        # Whether one pass over several tokens gives the logits that a step for each would.
        self.takes_one_pass = self._shares_prefill and only_attends and not self._module_states
        # A layer that holds every key is cropped. One with a window or a recurrent state needs a copy.
        self._states = [None if type(layer) is DynamicLayer else _copy_state(layer) for layer in layers]

    def _forget_longest_sequence(self) -> None:
        """Dynamic RoPE keeps the frequencies of the longest sequence that it has seen, until it sees a short one."""
        if self._rope_changes:
            Decoder(self._model).feed(self._tokens[:1])

    def _rewind(self) -> list[int]:
        """Takes the cache back, and returns the tokens of the prompt that it then lacks."""
        if not self._shares_prefill:
            self._forget_longest_sequence()
            self.decoder.restart()
            return self._tokens
        self.decoder.tokens = self._tokens[:-1]
        for (module, name), tensor in self._module_states.items():
            setattr(module, name, tensor.clone())
        for layer, state in zip(self.decoder.cache.layers, self._states, strict=False):
            if state is not None:
                vars(layer).update(state)
                vars(layer).update(_copy_state(layer))
            elif (excess := layer.get_seq_length() - len(self.decoder.tokens)) > 0:
                layer.crop(-excess)
        return self._tokens[-1:]

    def force(self, tokens: list[int]) -> torch.Tensor:
        """The logits that predict each of the tokens from the prompt and those before it. The last is not fed."""
        pending = self._rewind()
        if self.takes_one_pass:
            return self.decoder.feed(pending + tokens[:-1], kept=len(tokens))
        return torch.cat([self.decoder.feed(each) for each in (pending, *([token] for token in tokens[:-1]))])

    def reply(self, most: int, is_finished: Callable[[list[int]], bool], known: list[int] | None = None) -> list[int]:
        """The greedy reply, whose first tokens may be `known` already."""
        known = known or []
        first = int(self.force([*known, 0])[-1].argmax())
        return known + self.decoder.continue_greedily(first, most - len(known), lambda rest: is_finished(known + rest))
