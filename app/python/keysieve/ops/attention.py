"""torch.ops.keysieve.index and step. Each writes its results into tensors that it is given, and returns nothing."""

import ctypes

import torch
from torch import Tensor

from .. import library
from ..errors import BadInputError
from ..library import address, check
from . import handle, structs

# Inductor keeps an op with this tag out of its CUDA graphs.
_WAITS = (torch.Tag.cudagraph_unsafe,)


@torch.library.custom_op("keysieve::index", mutates_args=("index",), tags=_WAITS)
def index(
    plan: str,
    k: Tensor,
    v: Tensor,
    page_table: Tensor | None,
    queries: Tensor | None,
    row: int,
    slot: int,
    requests: int,
    first_key: int,
    prompt_keys: int,
    later_keys: int,
    is_refit: bool,
    index: Tensor,
) -> None:
    found = handle.find(plan, index)
    shape = found.shape
    _refuse_capture(found, "indexing")
    queries = None if queries is None else queries.contiguous()
    request = structs.Request(
        row=row,
        slot=slot,
        requests=requests,
        first_key=first_key,
        prompt_keys=prompt_keys,
        later_keys=later_keys,
        queries=found.array("queries", queries, shape.dtype, requests, shape.heads, None, shape.dim),
        query_count=0 if queries is None else queries.shape[2],
    )
    cache = found.cache(k, v, page_table, row + requests)
    fit = library.load().keysieve_plan_refit if is_refit else library.load().keysieve_plan_index
    check(fit(found.pointer, ctypes.byref(cache), ctypes.byref(request), address(index), found.stream()))


def _step(
    plan: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    page_table: Tensor | None,
    lengths: Tensor,
    first_keys: Tensor | None,
    slots: Tensor | None,
    sink_logits: Tensor | None,
    new_keys: int,
    index: Tensor,
    workspace: Tensor,
    output: Tensor,
    log_sums: Tensor | None,
    indices: Tensor | None,
) -> None:
    found = handle.find(plan, index)
    info, heads = found.info, found.shape.heads
    if not info.capturable:
        _refuse_capture(found, "a step of this method")
    q = q.contiguous()
    batch = found.batch(q, lengths, first_keys, slots, output, indices)
    batch.new_keys = new_keys
    batch.sink_logits = found.array("sink_logits", sink_logits, torch.float32, heads)
    batch.log_sums = found.array("log_sums", log_sums, torch.float32, len(q), heads)
    cache = found.cache(k, v, page_table, len(q))
    memory = address(index), address(workspace)
    check(
        library.load().keysieve_plan_step(
            found.pointer, ctypes.byref(cache), ctypes.byref(batch), *memory, found.stream()
        )
    )


def _refuse_capture(found: handle.Handle, what: str) -> None:
    if found.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        raise BadInputError(f"{what} waits for the GPU, so a CUDA graph cannot hold it")


_WRITTEN = ("index", "workspace", "output", "log_sums", "indices")
step = torch.library.custom_op("keysieve::step", _step, mutates_args=_WRITTEN)
waiting_step = torch.library.custom_op("keysieve::waiting_step", _step, mutates_args=_WRITTEN, tags=_WAITS)
