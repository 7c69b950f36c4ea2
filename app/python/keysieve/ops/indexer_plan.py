"""One layer's indexer inside the library: its method, and what tuning has learnt of it."""

import ctypes
import itertools
import threading
import weakref
from typing import NoReturn

import torch
from torch import Tensor

from .. import library
from ..errors import BadInputError
from ..library import Params, address, check
from . import structs
from .chunk import INDEXER_DTYPES, Chunk, prefill_chunk

# An op takes only tensors and plain values, so it finds its plan by name.
_plans: "weakref.WeakValueDictionary[str, IndexerPlan]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def find(name: str) -> "IndexerPlan":
    if (plan := _plans.get(name)) is None:
        raise BadInputError("this IndexerPlan is gone; keep it for as long as its operations run")
    return plan


def _stream(device: torch.device) -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None)


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


class IndexerPlan:
    """Keeps one layer's tuning for indexer_topk. `params` are the command line's, as {"method": "litetopk"}.

    The first chunk that is large enough to gain from a bound tunes the plan, and that one call waits for the device. A
    call that a CUDA graph captures never tunes. No tuning changes the result.
    """

    def __init__(self, params: Params | None = None) -> None:
        self._params = dict(params or {})
        self._indexers: dict[tuple[object, ...], ctypes.c_void_p] = {}  # one for each device and shape of a head
        self._lock = threading.Lock()
        self._name = str(next(_numbers))
        _plans[self._name] = self
        self.retained: int | None = None  # the heads that the last call's bound evaluated; all of them without one

    def __reduce__(self) -> NoReturn:
        raise BadInputError("an IndexerPlan cannot be copied or pickled, because it lives in the library")

    def tune(self, q: Tensor, kv: tuple[Tensor, Tensor], weights: Tensor, ks: Tensor, ke: Tensor, top_k: int) -> None:
        """Tunes now on this chunk, in place of any earlier tuning. The arguments are those of indexer_topk."""
        chunk = prefill_chunk(q, *kv, weights, ks, ke, 0)
        if _is_capturing(q.device):
            raise BadInputError("tuning waits for the GPU, so a CUDA graph cannot hold it")
        with self._lock:
            indexer = self._open(chunk.q, top_k)
            check(library.load().keysieve_indexer_tune(indexer, ctypes.byref(chunk.struct), _stream(q.device)))

    def _open(self, q: Tensor, top_k: int) -> ctypes.c_void_p:
        _, heads, dim = q.shape
        key = q.device, q.dtype, heads, dim, top_k
        if key not in self._indexers:
            if q.device.type not in ("cpu", "cuda"):
                raise BadInputError(f"an indexer runs on the CPU or a CUDA device, not on {q.device}")
            device = q.device.index if q.is_cuda else structs.HOST
            dtype = INDEXER_DTYPES.index(q.dtype)
            shape = structs.IndexerShape(device=device, dtype=dtype, heads=heads, dim=dim, top_k=top_k)
            indexer, params = ctypes.c_void_p(), library.param_array(self._params)
            check(library.load().keysieve_indexer_plan(ctypes.byref(shape), params, ctypes.byref(indexer)))
            weakref.finalize(self, library.load().keysieve_indexer_destroy, indexer)
            self._indexers[key] = indexer
        return self._indexers[key]

    def _select(self, chunk: Chunk, top_k: int) -> Tensor:
        calls, device, struct = library.load(), chunk.q.device, ctypes.byref(chunk.struct)
        info, stream = structs.ChunkInfo(), _stream(device)
        with self._lock:
            indexer = self._open(chunk.q, top_k)
            indices = torch.empty(chunk.struct.rows, top_k, dtype=torch.int32, device=device)
            if any(array.numel() == 0 for array in chunk.arrays):  # There are no rows, or no keys.
                return indices.fill_(-1)
            chunk.struct.indices = indices.data_ptr()
            check(calls.keysieve_indexer_describe(indexer, struct, ctypes.byref(info)))
            if info.wants_tuning and not _is_capturing(device):
                check(calls.keysieve_indexer_tune(indexer, struct, stream))
                check(calls.keysieve_indexer_describe(indexer, struct, ctypes.byref(info)))
            # The workspace holds nothing between calls, so PyTorch's allocator lends it to this stream or graph.
            workspace = torch.empty(info.workspace_bytes, dtype=torch.uint8, device=device)
            size = ctypes.c_size_t(info.workspace_bytes)
            check(calls.keysieve_indexer_topk(indexer, struct, address(workspace), size, stream))
            self.retained = info.retained
        return indices
