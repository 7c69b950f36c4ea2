"""The tensors of gen:indexer, which keysieve and its peers are both given."""

import functools
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from .clock import on_gpu

PAGE_KEYS = 64


class ChunkTensors(NamedTuple):
    """The arguments that fp8_mqa_logits and indexer_topk share."""

    q: Tensor
    kv: tuple[Tensor, Tensor]
    weights: Tensor
    ks: Tensor
    ke: Tensor


class PagedStep(NamedTuple):
    """The arguments that fp8_paged_mqa_logits and indexer_topk_paged share."""

    q: Tensor
    kv_cache: Tensor
    weights: Tensor
    context_lens: Tensor
    block_table: Tensor


def chunk_rows() -> int:
    return 4096 if on_gpu() else 128


@functools.cache
def _generate(program: str, heads: int, keys: int, seed: int) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "indexer.safetensors")
        sizes = {"--heads": heads, "--keys": keys, "--queries": 2 * chunk_rows(), "--seed": seed}
        words = [str(word) for pair in sizes.items() for word in pair]
        subprocess.run([program, "generate", "gen:indexer", *words, "-o", path], check=True, stdout=subprocess.DEVNULL)
        return safetensors.torch.load(path.read_bytes())


class IndexerLayer:
    """A layer's keys, and two chunks of queries: one to time and one to tune on.

    A generated query does not depend on its position, so every chunk of a prompt can have the same ones. With `pool`,
    so many tokens make one key.
    """

    def __init__(self, program: str, heads: int, keys: int, seed: int = 1, pool: int = 1) -> None:
        tensors = _generate(program, heads, max(keys, 2 * chunk_rows()), seed)
        device = torch.get_default_device()
        self.k, self.k_scale = (tensors[name][:keys].to(device, copy=True) for name in ("k", "k_scale"))
        self.q, self.weights = (tensors[name].to(device) for name in ("q", "weights"))
        self.pool = pool

    def chunk(self, tokens: int, *, for_tuning: bool = False) -> ChunkTensors:
        """The causal chunk that ends after so many tokens."""
        count, keys = chunk_rows(), tokens // self.pool
        rows = slice(count, None) if for_tuning else slice(count)
        ends = torch.arange(tokens - count + 1, tokens + 1, dtype=torch.int32) // self.pool
        return ChunkTensors(
            self.q[rows], (self.k[:keys], self.k_scale[:keys]), self.weights[rows], torch.zeros_like(ends), ends
        )

    def paged_step(self, requests: int) -> PagedStep:
        """Divides the keys among the requests, in a new cache of shuffled pages."""
        pages = len(self.k) // PAGE_KEYS
        in_order = torch.cat([part.view(torch.uint8).view(pages, -1) for part in (self.k, self.k_scale)], 1)
        table = torch.randperm(pages)
        cache = torch.empty_like(in_order).index_copy_(0, table, in_order).view(pages, PAGE_KEYS, 1, -1)
        lengths = torch.full((requests, 1), len(self.k) // requests, dtype=torch.int32)
        return PagedStep(
            self.q[:requests, None], cache, self.weights[:requests], lengths, table.int().view(requests, -1)
        )
