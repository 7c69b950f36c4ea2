"""One layer's index over one cache."""

import itertools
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


class LayerIndex:
    """`k` and `v` are always [batch, kv_heads, keys, dim]. They may go on beyond the keys that are in use."""

    def __init__(self, shape: ops.Shape, params: Params, sink_logits: Tensor | None, workspace: Tensor | None) -> None:
        self.params = params
        self.plan = ops.Plan(shape, params, workspace=workspace)
        self.sink_logits = None if sink_logits is None else sink_logits.to(self.plan.shape.device)
        self._prompt_keys: list[int] = []
        self._later_keys = 0  # that it holds after the prompts

    def build(self, k: Tensor, v: Tensor, prompts: Prompts, later_keys: int) -> None:
        """Indexes the prompts, and adds so many keys after them."""
        for keys, group in itertools.groupby(range(len(prompts.keys)), prompts.keys.__getitem__):
            rows = list(group)
            if not keys:
                continue
            count = min(keys, self.plan.queries)
            queries = None if prompts.queries is None or not count else prompts.queries[rows, :, -count:].to(k)
            first_key = prompts.end - keys
            self.plan.index(
                k, v, keys, queries=queries, row=rows[0], requests=len(rows), first_key=first_key, later_keys=later_keys
            )
        self._prompt_keys = prompts.keys
        self._later_keys = later_keys

    def serves(self, params: Params, prompt_keys: list[int], later_keys: int, length: int) -> bool:
        """Whether steps can start after so many later keys, and go on up to that length."""
        return (
            params is self.params
            and len(prompt_keys) == len(self._prompt_keys)
            and all(keys in (0, indexed) for keys, indexed in zip(prompt_keys, self._prompt_keys, strict=True))
            and later_keys <= self._later_keys
            and length <= self.plan.shape.max_keys
        )

    def prepare(self, k: Tensor, v: Tensor, later_keys: int) -> None:
        """The host's work before the step that follows so many later keys. Every step is preceded by this call, and
        no compiled or captured graph holds it, so it is where a method may build its index again."""
        self._later_keys = later_keys + 1

    def step(self, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, first_keys: Tensor, output: Tensor) -> None:
        """`q` is [batch, heads, dim]. The output of a row of length 0 is left as it is."""
        self.plan.step(q, k, v, lengths, first_keys=first_keys, sink_logits=self.sink_logits, output=output)

    def reads(self, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, first_keys: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and the bytes that each row read in the step just made."""
        keys, sizes = self.plan.reads(q, k, v, lengths, first_keys=first_keys)
        return torch.tensor(keys, dtype=torch.float64), torch.tensor(sizes, dtype=torch.float64)
