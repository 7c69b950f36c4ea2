"""What went through the method, and what it read."""

import collections
import statistics
from dataclasses import dataclass, field

import torch
from torch import Tensor

from . import masks


@dataclass
class _Reads:
    steps: int = 0
    keys: float = 0  # summed over steps, as the mean over requests
    bytes: float = 0  # summed over steps and requests


@dataclass
class Counts:
    sparse_layers: set[int] = field(default_factory=set)
    sparse_steps: int = 0
    index_seconds: float = 0
    excuse: str = ""  # why a layer that was meant to be sparse was not
    _reads: dict[int, _Reads] = field(default_factory=lambda: collections.defaultdict(_Reads))

    def add_reads(self, layer: int, keys: Tensor, sizes: Tensor, repeated: bool) -> None:
        """Both are [steps, batch]. A layer's `repeated` call to attention adds to the reads of the same steps."""
        reads = self._reads[layer]
        reads.steps += 0 if repeated else len(keys)
        reads.keys += 0 if repeated else float(keys.mean(1).sum())
        reads.bytes += float(sizes.sum())

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {"sparse_layers": len(self.sparse_layers), "sparse_steps": self.sparse_steps}
        if self._reads:
            metrics["keys_read"] = statistics.fmean(each.keys / each.steps for each in self._reads.values())
            metrics["bytes_read"] = statistics.fmean(each.bytes / each.steps for each in self._reads.values())
        return metrics


def dense_reads(k: Tensor, v: Tensor, mask: Tensor | None, steps: int, end: int) -> tuple[Tensor, Tensor]:
    """The keys and bytes, [steps, batch], that dense attention needs for the last steps before position `end`."""
    if mask is None:
        last = min(k.shape[2], end)
        keys = torch.arange(last - steps + 1, last + 1)[:, None]
    else:
        keys = masks.as_booleans(mask[:, 0, -steps:]).sum(-1).T.cpu()
    keys = keys.expand(steps, len(k)).to(torch.float64, copy=True)
    return keys, keys * k.shape[1] * (k.shape[3] + v.shape[3]) * k.element_size()
