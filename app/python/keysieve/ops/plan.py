"""Sparse decode attention for one layer, over the caller's own KV cache."""

import ctypes

import torch
from torch import Tensor

from .. import library
from ..library import Params, address, check
from . import attention
from .handle import Handle, static_zeros
from .shape import Shape


class Plan:
    """A method for one layer, with the memory of its index. `params` are the command line's, as {"budget": "2%"}.

    `k` and `v` are [pages, kv_heads, page_keys, dim], with any strides but the last. `page_table` is int32
    [rows, pages of a row]. Without it each row is one page, as in a cache [batch, kv_heads, capacity, dim].

    Plans whose steps never overlap in time may share a workspace: pass another's, and it is used if it is large enough.
    """

    def __init__(self, shape: Shape, params: Params, *, workspace: Tensor | None = None) -> None:
        self._handle = Handle(shape, params)
        self._name = self._handle.name
        info, device = self._handle.info, self._handle.device
        self.shape = self._handle.shape
        self.capturable = bool(info.capturable)  # whether a CUDA graph can hold a step
        self.lists: int = info.lists  # of chosen keys for each request; 0 if the method attends to every key
        self.list_length: int = info.list_length
        self.queries: int = info.queries  # the most of a prompt's last queries that the method learns from
        self.index_bytes: int = info.index_bytes
        self._index = self._handle.allocate_index()
        if workspace is None or workspace.device != device or len(workspace) < info.workspace_bytes:
            workspace = static_zeros(info.workspace_bytes, torch.uint8, device)
        self._handle.array("workspace", workspace, torch.uint8, None)
        self.workspace = workspace

    def index(
        self,
        k: Tensor,
        v: Tensor,
        prompt_keys: int,
        *,
        queries: Tensor | None = None,
        row: int = 0,
        slot: int | None = None,
        requests: int = 1,
        first_key: int = 0,
        later_keys: int = 0,
        page_table: Tensor | None = None,
        refit: bool = False,
    ) -> None:
        """Builds the index of the request in that row, or of several with equal lengths in consecutive rows and slots.

        The row holds `first_key` tokens of padding, the prompt, and `later_keys` that are added as steps would have
        added them. `queries` is [requests, heads, count, dim], at the prompt's last keys. The slot is by default the
        row.

        With `refit`, an index that exists is fitted again in place, on the later keys too, and keeps its budget.
        `queries` are then at the last of all keys, and by default those of the latest steps.
        """
        slot = row if slot is None else slot
        lengths = first_key, prompt_keys, later_keys
        attention.index(self._name, k, v, page_table, queries, row, slot, requests, *lengths, refit, self._index)

    def refit_interval(self, fitted_keys: int) -> int:
        """How many new keys may follow a fit on so many before a refit is due; 0 if the method never needs one."""
        return int(library.load().keysieve_plan_refit_interval(self._handle.pointer, fitted_keys))

    def step(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        lengths: Tensor,
        *,
        first_keys: Tensor | None = None,
        slots: Tensor | None = None,
        page_table: Tensor | None = None,
        sink_logits: Tensor | None = None,
        new_keys: int = 1,
        output: Tensor | None = None,
        log_sums: Tensor | None = None,
        indices: Tensor | None = None,
    ) -> Tensor:
        """Adds each request's `new_keys` last keys to its index, and attends from the position of the last.

        `q` is [requests, heads, dim], and the result [requests, heads, value_dim]. `lengths`, `first_keys` and `slots`
        are int32 [requests]. A length leaves the padding out. A request of length 0 is skipped, and its output is not
        written. `sink_logits` is fp32 [heads]. If given, `log_sums` (fp32 [requests, heads]) receives the log of each
        softmax's denominator, and `indices` (int32 [requests, lists, list_length]) the chosen keys and then -1.
        """
        if output is None:
            output = q.new_empty((*q.shape[:-1], self.shape.value_dim))
        step = attention.step if self.capturable else attention.waiting_step
        batch = lengths, first_keys, slots, sink_logits, new_keys
        step(self._name, q, k, v, page_table, *batch, self._index, self.workspace, output, log_sums, indices)
        return output

    def reads(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        lengths: Tensor,
        *,
        first_keys: Tensor | None = None,
        slots: Tensor | None = None,
        page_table: Tensor | None = None,
        indices: Tensor | None = None,
    ) -> tuple[list[float], list[float]]:
        """For each request of the step just made with these arguments: the distinct KV rows that a KV head read, and
        all the bytes, the index's included. This waits for the device, and cannot be compiled."""
        handle = self._handle
        q = q.contiguous()
        unused_output = q.new_empty((*q.shape[:-1], self.shape.value_dim))
        cache = ctypes.byref(handle.cache(k, v, page_table, len(q)))
        batch = ctypes.byref(handle.batch(q, lengths, first_keys, slots, unused_output, indices))
        keys, sizes = (ctypes.c_double * len(q))(), (ctypes.c_double * len(q))()
        workspace = address(self.workspace)
        check(library.load().keysieve_plan_reads(handle.pointer, cache, batch, workspace, handle.stream(), keys, sizes))
        return list(keys), list(sizes)
