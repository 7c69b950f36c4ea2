"""keysieve.h, with PyTorch tensors for its arrays."""

import ctypes
import weakref
from typing import NoReturn

import torch

from . import library
from .errors import BadInputError
from .library import DTYPES, Params, address, check


class _Layer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("dtype", "batch", "heads", "kv_heads", "dim", "layer", "layers", "window")),
        *((name, ctypes.c_float) for name in ("scale", "softcap")),
    )


def _create(layer: _Layer, params: Params) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    check(library.load().keysieve_create(ctypes.byref(layer), library.param_array(params), ctypes.byref(handle)))
    return handle


def check_params(params: Params) -> None:
    """Raises what a layer would for these parameters. It opens no GPU unless they ask for one."""
    library.load().keysieve_destroy(_create(_Layer(0, 1, 1, 1, 1), {"backend": "cpu", **params}))


class Sieve:
    """Sparse attention for the decode steps of one layer, built from a prompt.

    `q` is the prompt's last queries, [batch, heads, count, dim], and the count may be 0. `k` and `v` are
    [batch, kv_heads, keys, dim], and `room` more keys can be appended. `params` are the command line's, such as
    {"method": "binarypc", "budget": "2%"}. It keeps a copy of the keys and values; `ops.Plan` works in place.
    """

    def __init__(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        params: Params,
        *,
        room: int = 1024,
        layer: int = 0,
        layer_count: int = 0,
        scale: float = 0,
        softcap: float = 0,
        window: int = 0,
    ) -> None:
        if q.dim() != 4 or k.dim() != 4 or k.dtype not in DTYPES:
            raise BadInputError("q and k must have four axes, and be fp32, fp16 or bf16")
        batch, kv_heads, keys, dim = k.shape
        self._dtype, self._shape, self._heads = k.dtype, k.shape, q.shape[1]
        self._device = library.device_for(params, k.device) if k.is_cuda else torch.device("cpu")
        shape = _Layer(DTYPES.index(k.dtype), batch, self._heads, kv_heads, dim, layer, layer_count, window)
        shape.scale, shape.softcap = scale, softcap
        with torch.cuda.device_of(k):  # The library takes the current GPU.
            self._handle = _create(shape, params)
        weakref.finalize(self, library.load().keysieve_destroy, self._handle)
        count = q.shape[2]
        q, k, v = self._place(q, self._heads, count), self._place(k, kv_heads, keys), self._place(v, kv_heads, keys)
        check(library.load().keysieve_index(self._handle, address(k), address(v), keys, room, address(q), count))

    def __reduce__(self) -> NoReturn:
        raise BadInputError("a Sieve cannot be copied or pickled, because its index lives in the library")

    def _place(self, tensor: torch.Tensor, heads: int, tokens: int) -> torch.Tensor:
        """The tensor as the library reads it, with all work on it finished."""
        wanted = (self._shape[0], heads, tokens, self._shape[3])
        if tensor.shape != wanted:
            raise BadInputError(f"a tensor has the shape {tuple(tensor.shape)} where {wanted} belongs")
        placed = tensor.to(self._device, self._dtype).contiguous()
        if placed.is_cuda:
            torch.cuda.synchronize(self._device)
        return placed

    def append(self, k: torch.Tensor, v: torch.Tensor) -> None:
        keys = k.shape[-2]
        k, v = self._place(k, self._shape[1], keys), self._place(v, self._shape[1], keys)
        check(library.load().keysieve_append(self._handle, address(k), address(v), keys))

    def step(self, q: torch.Tensor) -> torch.Tensor:
        """Attends from the position of the last key. `q` and the result are [batch, heads, 1, dim]."""
        placed = self._place(q, self._heads, 1)
        output = torch.empty_like(placed, dtype=torch.float32)
        check(library.load().keysieve_step(self._handle, address(placed), address(output)))
        return output.to(q.device, q.dtype)
