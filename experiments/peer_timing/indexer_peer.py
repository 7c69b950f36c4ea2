"""The indexers that keysieve's is held against. Each gives its keys, and the scores that it chose them from."""

import importlib
import importlib.util
import types
from collections.abc import Callable

import torch
from torch import Tensor

from .clock import on_gpu
from .indexer_inputs import PAGE_KEYS, ChunkTensors, PagedStep

Selection = tuple[Tensor, Tensor]


def _with_padding(scores: Tensor) -> Tensor:
    """DeepGEMM pads its rows, and FlashInfer wants contiguous ones, so this views the padding as part of each row.

    The last row's padding lies outside the tensor's storage, where as_strided will not go. Nothing reads it.
    """
    if scores.is_contiguous():
        return scores
    view = {
        "shape": (len(scores), scores.stride(0)),
        "typestr": "<f4",
        "data": (scores.data_ptr(), False),
        "version": 2,
    }
    return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=view))


class DeepGemm:
    """DeepGEMM's scores and FlashInfer's top-k. That one is told each row's length, so no score needs masking."""

    name = "DeepGEMM + FlashInfer"

    def __init__(self) -> None:
        self._deep_gemm, self._flashinfer = map(importlib.import_module, ("deep_gemm", "flashinfer"))

    def _top_k(self, scores: Tensor, zeros: Tensor, lengths: Tensor, top_k: int) -> Selection:
        return self._flashinfer.top_k_ragged_transform(_with_padding(scores), zeros, lengths, top_k), scores

    def select(self, chunk: ChunkTensors, top_k: int) -> Selection:
        return self._top_k(self._deep_gemm.fp8_mqa_logits(*chunk, clean_logits=False), chunk.ks, chunk.ke, top_k)

    def plan_step(self, step: PagedStep, top_k: int) -> Callable[[], Selection]:
        """A server makes the schedule once for all its layers, so it is not part of the step."""
        calls, lengths = self._deep_gemm, step.context_lens.flatten()
        schedule = calls.get_paged_mqa_logits_metadata(step.context_lens, PAGE_KEYS, calls.get_num_sms())
        longest, zeros = step.block_table.shape[1] * PAGE_KEYS, torch.zeros_like(lengths)
        return lambda: self._top_k(calls.fp8_paged_mqa_logits(*step, schedule, longest), zeros, lengths, top_k)


class PyTorch:
    """For machines that DeepGEMM does not run on. It widens the inputs first, and that is part of its time."""

    name = "PyTorch"
    BATCH_ROWS = 64

    def select(self, chunk: ChunkTensors, top_k: int) -> Selection:
        dtype = torch.bfloat16 if on_gpu() else torch.float32
        q, k, weights = chunk.q.to(dtype), chunk.kv[0].to(dtype), chunk.weights.to(dtype)
        scores = torch.empty(len(q), len(k), dtype=dtype)
        positions = torch.arange(len(k))
        for first in range(0, len(q), self.BATCH_ROWS):
            rows = slice(first, first + self.BATCH_ROWS)
            scores[rows] = (weights[rows, None] @ (q[rows] @ k.T).relu_())[:, 0] * chunk.kv[1]
            scores[rows].masked_fill_(positions >= chunk.ke[rows, None], -torch.inf)
        best, keys = scores.topk(min(top_k, len(k)), sorted=False)
        return keys.masked_fill(best == -torch.inf, -1), scores


Peer = DeepGemm | PyTorch


def strongest_peer() -> Peer:
    is_installed = all(map(importlib.util.find_spec, ("deep_gemm", "flashinfer")))
    if on_gpu() and is_installed:
        return DeepGemm()
    if on_gpu():
        print("DeepGEMM and FlashInfer are not both installed, so the indexer's peer is plain PyTorch.")
    return PyTorch()
