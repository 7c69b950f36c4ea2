"""One layer's index over one cache."""

import itertools
import time
from dataclasses import dataclass

import torch
from torch import Tensor

from .. import ops
from ..library import Params


@dataclass(frozen=True)
class Prompts:
    """The prompts of a batch, in a tensor of keys. They are padded on the left, so all end at the same place."""

    end: int
    keys: list[int]  # of each row; 0 for a row that needs no index
    queries: Tensor | None  # the last ones, [batch, heads, count, dim]
    later_queries: Tensor | None = None  # the same for the steps that have followed the prompts


@dataclass
class _Group:
    """Consecutive rows whose prompts have equal lengths, and which are fitted together."""

    rows: list[int]
    prompt_keys: int
    first_key: int
    fitted: int = 0  # the later keys that the last fit took in
    interval: int = 0  # how many more may follow before a refit; 0 for any number


class LayerIndex:
    """`k` and `v` are always [batch, kv_heads, keys, dim]. They may go on beyond the keys that are in use."""

    is_traceable = True  # whether torch.compile can follow its step

    def __init__(self, shape: ops.Shape, params: Params, sink_logits: Tensor | None, workspace: Tensor | None) -> None:
        self.params = params
        self.plan = ops.Plan(shape, params, workspace=workspace)
        self.sink_logits = None if sink_logits is None else sink_logits.to(self.plan.shape.device)
        self._prompt_keys: list[int] = []
        self._later_keys = 0  # that it holds after the prompts
        self._groups: list[_Group] = []
        self._times_refit = False
        self.refit_seconds = 0.0  # a step's share of them, once `time_one_refit` has had its effect

    @property
    def refits(self) -> bool:
        return any(group.interval for group in self._groups)

    def build(self, k: Tensor, v: Tensor, prompts: Prompts, later_keys: int) -> None:
        """Indexes the prompts, and adds so many keys after them."""
        runs = itertools.groupby(range(len(prompts.keys)), prompts.keys.__getitem__)
        self._groups = [_Group(list(rows), keys, prompts.end - keys) for keys, rows in runs if keys]
        for group in self._groups:
            self._fit(k, v, group, later_keys, prompts.queries, refit=False)
            if 0 < group.interval <= later_keys:
                self._fit(k, v, group, later_keys, prompts.later_queries, refit=True)
        self._prompt_keys = prompts.keys
        self._later_keys = later_keys

    def _fit(self, k: Tensor, v: Tensor, group: _Group, later_keys: int, queries: Tensor | None, refit: bool) -> None:
        group.fitted = later_keys if refit else 0
        count = min(group.prompt_keys + group.fitted, self.plan.queries)
        self.plan.index(
            k,
            v,
            group.prompt_keys,
            queries=None if queries is None or not count else queries[group.rows, :, -count:].to(k),
            row=group.rows[0],
            requests=len(group.rows),
            first_key=group.first_key,
            later_keys=later_keys,
            refit=refit,
        )
        group.interval = self.plan.refit_interval(group.prompt_keys + group.fitted)

    def serves(self, params: Params, prompt_keys: list[int], later_keys: int, length: int) -> bool:
        """Whether steps can start after so many later keys, and go on up to that length. An index that was
        fitted on keys beyond those knows the future, and does not serve."""
        return (
            params is self.params
            and len(prompt_keys) == len(self._prompt_keys)
            and all(keys in (0, indexed) for keys, indexed in zip(prompt_keys, self._prompt_keys, strict=True))
            and later_keys <= self._later_keys
            and all(group.fitted <= later_keys for group in self._groups)
            and length <= self.plan.shape.max_keys
        )

    def prepare(self, k: Tensor, v: Tensor, later_keys: int) -> None:
        """The host's work before the step that follows so many later keys. Every step is preceded by this call, and
        no compiled or captured graph holds it, so it is where the index is fitted again."""
        for group in self._groups:
            if group.interval and self._times_refit:
                self._time_refit(k, v, group, later_keys)
            elif 0 < group.interval <= later_keys - group.fitted:
                self._fit(k, v, group, later_keys, None, refit=True)
        self._later_keys = later_keys + 1

    def time_one_refit(self) -> None:
        """Makes the next step's refit the last, and times it. A benchmark is too short to meet its fair share."""
        self._times_refit = True

    def _time_refit(self, k: Tensor, v: Tensor, group: _Group, later_keys: int) -> None:
        if k.is_cuda:
            torch.cuda.current_stream(k.device).synchronize()
        began = time.perf_counter()
        self._fit(k, v, group, later_keys, None, refit=True)
        self.refit_seconds += (time.perf_counter() - began) / group.interval
        group.interval = 0

    def step(self, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, first_keys: Tensor, output: Tensor) -> None:
        """`q` is [batch, heads, dim]. The output of a row of length 0 is left as it is."""
        self.plan.step(q, k, v, lengths, first_keys=first_keys, sink_logits=self.sink_logits, output=output)

    def reads(self, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, first_keys: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and the bytes that each row read in the step just made."""
        keys, sizes = self.plan.reads(q, k, v, lengths, first_keys=first_keys)
        return torch.tensor(keys, dtype=torch.float64), torch.tensor(sizes, dtype=torch.float64)
