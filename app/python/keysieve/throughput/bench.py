"""A model, and the runs that time it."""

import functools
import gc
import warnings
from typing import Any

import torch
import transformers

from .. import models
from ..errors import BadInputError
from ..plugin import hooks
from ..plugin.index import LayerIndex
from ..plugin.own import AttentionFunction
from ..plugin.steady import Steady
from ..plugin.switch import Switch
from ..session import KEPT_BYTES, Loading, Method, Result, Session
from ..sieve import check_params
from . import memory
from .attention import dense_kernels, no_attention
from .filling import UNTIMED_STEPS, FilledCache, Load, text_tokens
from .loop import Loop, time_in_turn

TRIAL_STEPS = 4  # for each dense kernel, to find the fastest


class Bench:
    """It loads the model for the first shape that fits, and keeps the last shape's cache for the next method."""

    def __init__(self, session: Session, loading: Loading) -> None:
        self._session, self._loading = session, loading
        self._name, self._random, device = loading.model, loading.has_random_weights, loading.device
        self._devices = [models.choose_device(device)]
        if self._devices[0].type not in memory.WORKING_BYTES:
            raise BadInputError(f"throughput times a model on the CPU or on CUDA devices, not on {device}")
        if device == "auto" and torch.cuda.device_count() > 1:
            if self._random:
                raise BadInputError("--weights random takes one device, and not --device auto")
            self._devices = [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
        self._on_gpu = self._devices[0].type == "cuda"
        self.usual_tokens = 256 if self._on_gpu else 32
        self._skeleton = self._random_model(torch.device("meta"))
        # Speed does not depend on how far RoPE was trained, so only a table of learned positions limits the length.
        self._has_rope = any("rotary" in type(module).__name__.lower() for module in self._skeleton.modules())
        self._model: Any = None
        self._tokenizer: Any = None
        self._cache: FilledCache | None = None
        self._cache_bytes = 0

    def trim(self) -> None:
        if self._cache is not None and self._cache_bytes > KEPT_BYTES:
            self._cache = None
            self._release()

    def _random_model(self, device: torch.device) -> Any:
        try:
            config = transformers.AutoConfig.from_pretrained(self._name, trust_remote_code=False)
            own = (config.dtype or torch.bfloat16) if self._on_gpu else torch.float32
            dtype = models.DTYPES.get(self._loading.dtype or "", own)
            torch.manual_seed(1)
            with device:
                model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise BadInputError(f"cannot load the model {self._name}: {error}") from error
        return model.eval()

    @torch.no_grad()
    def run(self, load: Load, method: Method) -> Result:
        for params in (method.params, *method.layers.values()):
            check_params(params)
        if not self._has_rope and load.capacity > (limit := models.context_limit(self._skeleton)):
            raise BadInputError(f"{load.keys} keys and the timed tokens are over the model's {limit} positions")
        try:
            return self._measure(self._prepare(load, method), method)
        except torch.OutOfMemoryError as error:
            self._cache = None
            raise BadInputError(f"{load.batch} x {load.keys} keys do not fit after all: {error}") from error

    def _release(self) -> None:
        gc.collect()
        if self._on_gpu:
            torch.cuda.empty_cache()

    def _prepare(self, load: Load, method: Method) -> FilledCache:
        if self._cache is not None and self._cache.load != load:
            self._cache = None
        if self._cache is not None:
            self._cache.drop_indexes()
        self._release()
        self._check_memory(load, method)
        if self._session.loaded is None:
            self._session.report("workload", 0)
            model, tokenizer = (
                (self._random_model(self._devices[0]), None) if self._random else models.load(self._loading)
            )
            self._session.loaded = model, tokenizer, Switch(model, {"method": "dense"})
        self._model, self._tokenizer, self._switch = self._session.loaded
        self._switch.setup.count_reads = False
        self._switch.configure(method.params, method.layers)
        if self._cache is None:
            cache = FilledCache(self._model, self._switch, load)
            if self._random:
                cache.fill_randomly()
            else:
                cache.prefill(text_tokens(self._tokenizer, load), lambda done: self._session.report("workload", done))
            self._cache = cache
        return self._cache

    def _check_memory(self, load: Load, method: Method) -> None:
        need = memory.estimate(self._skeleton, self._devices[0], load.batch, load.capacity, method)
        self._cache_bytes = need.cache + need.index
        held = (0 if self._session.loaded is None else need.weights) + (0 if self._cache is None else need.cache)
        available = held + sum(map(memory.free_bytes, self._devices))
        if need.total > available:
            places = ", ".join(map(str, self._devices))
            free = memory.spell_bytes(available)
            raise BadInputError(f"{load.batch} x {load.keys} keys need {need}, but only {free} is free on {places}")

    def _measure(self, cache: FilledCache, method: Method) -> Result:
        load = cache.load
        cache.rewind()
        kernel_name, kernel = self._fastest_dense(cache)
        self._release()
        dense_peak, peak = memory.Peak(self._devices), memory.Peak(self._devices)
        loops = [self._baseline(cache, kernel), self._baseline(cache, no_attention)]
        dense_peak.sample()
        with peak.watching():
            index_us, steady, indexes = self._first_step(cache, method)
        if self._on_gpu:  # There a kernel's first launch also loads it, and asking about memory holds up launches.
            del steady, indexes
            index_us, steady, indexes = self._first_step(cache, method)
        for index in indexes:
            index.time_one_refit()  # It falls in one of the loop's untimed steps.
        loops.append(self._method_loop(cache, steady))
        dense, floor, sparse = time_in_turn(loops, load.tokens, self._devices, self._report)
        peak.sample()

        refit_us = sum(index.refit_seconds for index in indexes) * 1e6
        token_us = sparse.mean_us + refit_us
        saved_us = dense.mean_us - token_us
        timings = {
            "token_us": token_us,
            "tokens_per_second": load.batch * 1e6 / token_us,
            "dense_token_us": dense.mean_us,
            "floor_token_us": floor.mean_us,
            "speedup": dense.mean_us / token_us,
            "spread": max(sparse.spread, dense.spread),
            "index_us": index_us,
        }
        if refit_us > 0:
            timings["refit_us"] = refit_us
        if saved_us > 0:
            timings["break_even"] = index_us / saved_us
        metrics = {"peak_bytes": peak.bytes, "dense_peak_bytes": dense_peak.bytes, **self._switch.counts()}
        loop = "CUDA graph" if loops[-1].in_graph else "plain, against a CUDA graph" if loops[0].in_graph else "plain"
        facts = self._facts(load) | {"dense_kernel": kernel_name, "loop": loop}
        return Result(facts, metrics, timings, layer_count=self._switch.layer_count)

    def _facts(self, load: Load) -> dict[str, str]:
        device = self._devices[0]
        facts = {
            "device": torch.cuda.get_device_name(device) if self._on_gpu else device.type,
            "dtype": str(self._model.dtype).removeprefix("torch."),
            "timed_tokens": str(load.tokens),
        }
        if self._random:
            return facts | {"data": "generated"}
        return facts | {"text": ascii(load.text.name)[1:-1] if load.text else "generated sentences"}

    def _report(self, done: float) -> None:
        self._session.report("measure", done)

    def _baseline(self, cache: FilledCache, attend: AttentionFunction) -> Loop:
        """Its steps are taken back, so the sequence moves on by the method's alone."""
        step = functools.partial(cache.step_with, attend, cache.masks())
        return Loop(self._devices, step, before=_nothing, after=cache.take_back)

    def _method_loop(self, cache: FilledCache, steady: Steady | None) -> Loop:
        if steady is None or not steady.holds_for(UNTIMED_STEPS + cache.load.tokens):
            return Loop(self._devices, cache.step, before=_nothing, after=_nothing, may_capture=False)
        step = functools.partial(cache.step_with, steady.attend, cache.masks())
        return Loop(self._devices, step, before=steady.advance, after=_nothing)

    def _fastest_dense(self, cache: FilledCache) -> tuple[str, AttentionFunction]:
        kernels = dense_kernels(self._devices[0], cache.load.keys + 1)
        loops = {}
        for name, kernel in kernels.items():
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # PyTorch lists its reasons before it refuses a shape.
                    loops[name] = self._baseline(cache, kernel)
            except RuntimeError as error:
                # Our own kernel comes first and takes any shape, so a failure there is the model's.
                if not loops or isinstance(error, torch.OutOfMemoryError):
                    raise
                cache.rewind()
        trials = time_in_turn(list(loops.values()), TRIAL_STEPS, self._devices, lambda _: self._report(0))
        fastest = min(zip((trial.median_us for trial in trials), loops, strict=True))[1]
        return fastest, kernels[fastest]

    def _first_step(self, cache: FilledCache, method: Method) -> tuple[float, Steady | None, list[LayerIndex]]:
        """Builds the indexes and counts what a step reads. Returns their time, the steps that can follow, and them."""
        self._session.report("index", 0)
        self._switch.configure(method.params, method.layers)
        cache.rewind()
        self._switch.setup.count_reads = True
        with hooks.generating(cache.load.keys) as generation:
            generation.announce(None)
            cache.step()
        self._switch.setup.count_reads = False
        self._switch.require_sparse()
        steady = self._switch.steady_after(generation.last) if generation.last else None
        indexes = [each.index for each in generation.last.stepped.values()] if generation.last else []
        return self._switch.setup.counts.index_seconds * 1e6, steady, indexes


def _nothing() -> None:
    pass
