"""Tells a model's attention what transformers does not: the cache, the padding, and where `generate`'s prompt ends.

The hooks go on a model once, and serve whichever listener its attention implementation names at the time.
"""

import contextlib
import functools
import inspect
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import Cache
from transformers.generation import utils as generation_utils

from ..errors import BadInputError
from .forward import Forward
from .own import AttentionFunction
from .state import CacheState, length_of, state_of
from .steady import Steady


class Listener:
    """The owner of an attention implementation. Its function finds the pass in `current_forward`."""

    is_dense = True

    def finish(self, forward: Forward) -> None:
        """Called after each ordinary pass."""

    def steady_after(self, forward: Forward) -> Steady | None:
        """The steps after that pass, if they can be compiled."""
        return None


@dataclass
class Generation:
    """One call of `generate`, or of a loop like it."""

    prompt_length: int
    next_masks: list[Any] = field(default_factory=list)  # holds the padding mask of the pass that it is about to make
    last: Forward | None = None
    steady: Steady | None = None
    is_compiled: bool = False

    def announce(self, padding_mask: Tensor | None) -> None:
        """Says that the next pass is the loop's own."""
        self.next_masks = [padding_mask]

    def steady_for(self, inputs: dict[str, Any]) -> Steady | None:
        """The steady steps that the next pass continues, if it does."""
        steady = self.steady
        fits = steady and not self.last and steady.cache is _find_cache(inputs.values()) and steady.holds_for(1)
        return steady if fits else None


class _Now(threading.local):
    """What this thread is in the middle of."""

    def __init__(self) -> None:
        self.generation: Generation | None = None
        self.forward: Forward | None = None
        self.attend: AttentionFunction | None = None  # replaces all else in a step that is compiled or captured
        self.unread_masks: dict[int, Any] | None = None  # by length, while a steady step's inputs are being prepared


now = _Now()
outside_graphs = torch.compiler.disable(
    reason="SparseAttention compiles only generate's steps on a static cache; keysieve.ops compiles anywhere"
)
_listeners: dict[str, Listener] = {}  # by the name of the attention implementation


@dataclass
class _Installed:
    handles: list[Any]
    shadowed: dict[str, Any]  # the attributes that the model itself had under the wrapped names
    names: set[str] = field(default_factory=set)


def current_forward() -> Forward:
    if now.forward is None:
        raise BadInputError("keysieve's attention ran outside a call of the model's decoder, or after it was removed")
    return now.forward


@contextlib.contextmanager
def generating(prompt_length: int) -> Iterator[Generation]:
    outer, now.generation = now.generation, Generation(prompt_length)
    try:
        yield now.generation
    finally:
        now.generation = outer


@contextlib.contextmanager
def attending_with(function: AttentionFunction) -> Iterator[None]:
    now.attend = function
    try:
        yield
    finally:
        now.attend = None


def _listener_of(module: Any) -> Listener | None:
    return _listeners.get(module.config.get_text_config()._attn_implementation)


def _before_decoder(decoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if now.attend is None:
        _begin_forward(decoder, args, kwargs)


def _after_decoder(decoder: Any, args: tuple[Any, ...], output: Any) -> None:
    if now.attend is None:
        _end_forward(decoder, output)


def _find_cache(values: Any) -> Cache | None:
    return next((value for value in values if isinstance(value, Cache)), None)


@outside_graphs
def _begin_forward(decoder: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not _listener_of(decoder):
        return
    if args:
        kwargs = dict(zip(inspect.signature(decoder.forward).parameters, args, strict=False)) | kwargs
    cache = _find_cache(kwargs.values())
    state, start = (CacheState(), 0) if cache is None else (state_of(cache), length_of(cache))
    now.forward = Forward(cache, state, start, kwargs.get("attention_mask"))
    # A logits processor may make passes of its own, as for guidance. Those are not announced.
    if now.generation and now.generation.next_masks:
        now.forward.given_mask = now.generation.next_masks.pop()
        now.forward.prompt_length = now.generation.prompt_length
        now.generation.last = now.forward


@outside_graphs
def _end_forward(decoder: Any, output: Any) -> None:
    """This also runs, with no output, after a pass that raised."""
    forward, now.forward = now.forward, None
    listener = _listener_of(decoder)
    if forward is None or output is None or not listener:
        return
    if (
        forward.cache is None
        and (made := _find_cache(output.values() if isinstance(output, dict) else output)) is not None
    ):
        forward.state.attach(made)
    listener.finish(forward)


def _prompt_length(args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """With a cache from an earlier turn, the mask covers the whole conversation, and the tokens may not."""
    candidates = *(kwargs.get(name) for name in ("attention_mask", "inputs_embeds", "input_ids", "inputs")), *args[:1]
    return next((each.shape[1] for each in candidates if isinstance(each, Tensor) and each.dim() > 1), 1)


def _generate(model: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with generating(_prompt_length(args, kwargs)):
        return original(*args, **kwargs)


def _prepare_inputs(model: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    listener = _listener_of(model)
    if now.generation and listener:
        if kwargs.get("use_cache") is False and not listener.is_dense:
            raise BadInputError(
                "without a cache every token counts as prompt, so nothing would be sparse; pass use_cache=True"
            )
        now.generation.announce(kwargs.get("attention_mask"))
        if steady := now.generation.steady_for(kwargs):
            now.unread_masks = steady.unread_masks
    try:
        return original(*args, **kwargs)
    finally:
        now.unread_masks = None


def make_mask(make: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`generate` waits for each step's mask, which takes it a dozen kernels to make."""
    if now.unread_masks is None:
        return make(*args, **kwargs)
    if kwargs["kv_length"] not in now.unread_masks:
        now.unread_masks[kwargs["kv_length"]] = make(*args, **kwargs)
    return now.unread_masks[kwargs["kv_length"]]


@functools.cache
def _defer_stop_checks() -> None:
    """`generate` waits for each token to learn whether to stop, and the GPU then idles while the next step is prepared.

    It can learn that one step late instead. Newer releases do so for compiled steps on CUDA, but 5.17 only on "mps". So
    there the check is wrapped, once. It changes only for a compiled generation that keysieve takes part in.
    """
    check: Any = getattr(generation_utils, "DeferredStopCheck", None)
    if check is None or "is_compiled" in inspect.signature(check.is_supported).parameters:
        return
    is_supported = check.is_supported

    def is_supported_here(device: torch.device, *args: Any, **kwargs: Any) -> bool:
        is_ours = device.type == "cuda" and now.generation is not None and now.generation.is_compiled
        return is_supported(torch.device("mps") if is_ours else device, *args, **kwargs)

    check.is_supported = staticmethod(is_supported_here)


def _get_compiled_call(model: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[..., Any]:
    """`generate` asks for this on a static cache. Only steady steps then run compiled. A chunk of the prompt, or a step
    that has to build an index, is an ordinary pass."""
    compiled: Callable[..., Any] = original(*args, **kwargs)
    generation, listener = now.generation, _listener_of(model)
    if generation is None or listener is None:
        return compiled
    generation.is_compiled = True
    _defer_stop_checks()

    def call(**inputs: Any) -> Any:
        if generation.last:
            generation.steady, generation.last = listener.steady_after(generation.last), None
        steady = generation.steady_for(inputs)
        if steady is None:
            return model(**inputs)
        steady.advance()
        generation.next_masks.clear()
        with attending_with(steady.attend):
            return compiled(**inputs)

    return call


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "generate": _generate,
    "prepare_inputs_for_generation": _prepare_inputs,
    "get_compiled_call": _get_compiled_call,
}


def _wrap(model: Any, name: str) -> None:
    """The wrapper is a bound method, so that a deep copy of the model gets its own."""
    shadowed = vars(model).get(name)

    @functools.wraps(getattr(type(model), name))  # transformers reads these signatures.
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        original = shadowed or functools.partial(getattr(type(self), name), self)
        return _WRAPPERS[name](self, original, *args, **kwargs)

    setattr(model, name, types.MethodType(method, model))


def install(model: Any, name: str, listener: Listener) -> None:
    if not hasattr(model, "_keysieve_hooks"):
        decoder = model.get_decoder()
        if not isinstance(decoder, PreTrainedModel):  # Some models give that name to their output layer.
            decoder = model.base_model
        handles = [
            decoder.register_forward_pre_hook(_before_decoder, with_kwargs=True),
            decoder.register_forward_hook(_after_decoder, always_call=True),
        ]
        wrapped = {method: vars(model).get(method) for method in _WRAPPERS if hasattr(type(model), method)}
        model._keysieve_hooks = _Installed(handles, wrapped)
        for method in wrapped:
            _wrap(model, method)
    model._keysieve_hooks.names.add(name)
    _listeners[name] = listener


def remove(model: Any, name: str) -> None:
    installed: _Installed = model._keysieve_hooks
    installed.names.remove(name)
    del _listeners[name]
    if installed.names:
        return
    for handle in installed.handles:
        handle.remove()
    for method, shadowed in installed.shadowed.items():
        delattr(model, method)
        if shadowed:
            setattr(model, method, shadowed)
    del model._keysieve_hooks
