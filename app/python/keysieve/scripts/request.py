"""A script at work on one request of one layer. Replays and models both go through it, so they choose alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import BadInputError
from .script import Script

# From each head's scores, [kv_heads, group, keys], to those of each list of keys.
GROUP_RULES: dict[str, Callable[[Tensor], Tensor]] = {
    "max": lambda scores: scores.amax(1),
    "sum": lambda scores: scores.sum(1),
    "head": lambda scores: scores.flatten(0, 1),
    "mass": lambda scores: scores.log_softmax(2).logsumexp(1),
}


@dataclass(frozen=True)
class Rules:
    """How keys are chosen from a script's scores, and what the layer asks of attention."""

    budget: int
    sink: int
    recent: int
    group: str
    window: int  # 0 for none
    has_plain_softmax: bool  # with neither a softcap nor learned sinks


@dataclass(frozen=True)
class Choice:
    keys: (
        Tensor  # [lists, width], padded with -1. There is a list for each KV head, or each head under the rule "head".
    )
    output: Tensor | None  # [kv_heads, group, value_dim], if the script forms its own


class ScriptedRequest:
    """All tensors are fp32. Queries have the softmax scale in them, and `queries` is [kv_heads, group, count, dim]."""

    def __init__(self, script: Script, rules: Rules, prompt_keys: int, queries: Tensor) -> None:
        if script.attends and (rules.sink or rules.recent):
            raise BadInputError(f"--sink and --recent do not apply to {script.path}, which attends by itself")
        if script.attends and not rules.has_plain_softmax:
            raise script.fault("attend cannot know of this layer's softcap or learned sinks; define scores instead")
        self._script, self._rules = script, rules
        self._prompt_keys, self._queries = prompt_keys, queries
        self._indexed_from: int | None = None
        self._index: tuple[Any, ...] = ()

    @torch.no_grad()
    def step(self, q: Tensor, k: Tensor, v: Tensor) -> Choice:
        """`q` is [kv_heads, group, dim], and `k` and `v` hold all the request's keys up to the query's own."""
        first = max(k.shape[1] - self._rules.window, 0) if self._rules.window else 0
        # A script counts keys from the first that is visible, so its index is built again when a window moves on.
        if self._script.has_index and first != self._indexed_from:
            prompt = slice(first, max(self._prompt_keys, first + 1))
            self._index = (self._script.call("index", k[:, prompt], v[:, prompt], self._queries),)
            self._indexed_from = first
        k, v = k[:, first:], v[:, first:]
        choice = self._attend(q, k, v) if self._script.attends else Choice(self._select(q, k), None)
        return Choice(torch.where(choice.keys < 0, -1, choice.keys + first), choice.output)

    def _check(self, function: str, what: str, tensor: Any, shape: tuple[int, ...]) -> Tensor:
        if not isinstance(tensor, Tensor) or tensor.shape != shape:
            found = list(tensor.shape) if isinstance(tensor, Tensor) else type(tensor).__name__
            raise self._script.fault(f"{function} gave {found} as its {what}, where {list(shape)} belongs", function)
        if tensor.isnan().any():
            raise self._script.fault(f"{function} gave NaN in its {what}", function)
        return tensor.to(self._queries)

    def _select(self, q: Tensor, k: Tensor) -> Tensor:
        rules, visible = self._rules, k.shape[1]
        scores = self._check(
            "scores", "result", self._script.call("scores", q, k, *self._index), (*q.shape[:2], visible)
        )
        joined = GROUP_RULES[rules.group](scores)
        joined = joined.nan_to_num()  # This makes a copy, and leaves infinity to the forced keys.
        joined[:, : rules.sink] = torch.inf
        joined[:, max(visible - rules.recent, 0) :] = torch.inf
        return joined.sort(descending=True, stable=True).indices[:, : rules.budget]

    def _attend(self, q: Tensor, k: Tensor, v: Tensor) -> Choice:
        kv_heads, group, _ = q.shape
        visible = k.shape[1]
        result = self._script.call("attend", q, k, v, min(self._rules.budget, visible), *self._index)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise self._script.fault("attend must return the output and the indices that it read", "attend")
        output, keys = self._check("attend", "output", result[0], (kv_heads, group, v.shape[2])), result[1]
        is_shaped = isinstance(keys, Tensor) and keys.shape[:-1] in ((kv_heads,), (kv_heads, group))
        if (
            not is_shaped
            or keys.is_floating_point()
            or keys.dtype == torch.bool
            or ((keys < -1) | (keys >= visible)).any()
        ):
            raise self._script.fault(
                f"attend must give its indices as integers [{kv_heads}, count] or [{kv_heads}, {group}, count], "
                f"from 0 to {visible - 1} or else -1",
                "attend",
            )
        keys = keys.to(q.device, torch.int64).reshape(kv_heads, -1 if keys.numel() else 1, keys.shape[-1])
        lists = keys.expand(-1, group, -1).flatten(0, 1) if self._rules.group == "head" else keys.flatten(1)
        return Choice(_distinct(lists, visible), output)


def _distinct(lists: Tensor, visible: int) -> Tensor:
    """Each list's keys once and ascending, and then -1."""
    is_read = lists.new_zeros((len(lists), 1 + visible), dtype=torch.bool).scatter(1, lists + 1, True)[:, 1:]
    width = max(int(is_read.sum(1).max()), 1)
    flags, keys = is_read.byte().sort(descending=True, stable=True)
    return torch.where(flags > 0, keys, -1)[:, :width]
