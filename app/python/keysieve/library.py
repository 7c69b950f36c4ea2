"""libkeysieve, with PyTorch tensors for its arrays."""

import ctypes
import functools
import os
import shutil
import weakref
from collections.abc import Mapping
from pathlib import Path

import torch

from .errors import BadInputError, KeysieveError

SONAME = "libkeysieve.so.0"
DTYPES = (torch.float32, torch.float16, torch.bfloat16)  # in the order of keysieve.h

Params = Mapping[str, str | int | float]


class _Layer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("dtype", "batch", "heads", "kv_heads", "dim", "layer", "layers", "window")),
        *((name, ctypes.c_float) for name in ("scale", "softcap")),
    )


def _locate() -> str:
    """$KEYSIEVE_LIBRARY, or the library that came with the keysieve program, or else the system's."""
    if chosen := os.environ.get("KEYSIEVE_LIBRARY"):
        return chosen
    if program := os.environ.get("KEYSIEVE_PROGRAM") or shutil.which("keysieve"):
        folder = Path(program).resolve().parent
        for pattern in (SONAME, f"../lib*/{SONAME}", f"../lib/*/{SONAME}"):
            for found in folder.glob(pattern):
                return str(found)
    return SONAME


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(_locate())
    except OSError as error:
        raise KeysieveError(f"{error}; put the keysieve program on PATH, or set KEYSIEVE_LIBRARY") from error
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    library.keysieve_create.argtypes = [pointer] * 3
    library.keysieve_index.argtypes = [pointer, pointer, pointer, integer, integer, pointer, integer]
    library.keysieve_append.argtypes = [pointer, pointer, pointer, integer]
    library.keysieve_step.argtypes = [pointer] * 3
    library.keysieve_destroy.argtypes = [pointer]
    library.keysieve_error.restype = ctypes.c_char_p
    return library


def _check(status: int) -> None:
    if status:
        kind = BadInputError if status == BadInputError.status else KeysieveError
        raise kind(_library().keysieve_error().decode(errors="replace"))


def _create(layer: _Layer, params: Params) -> ctypes.c_void_p:
    words = [os.fsencode(word) for name, value in params.items() for word in (name.replace("_", "-"), str(value))]
    handle = ctypes.c_void_p()
    array = (ctypes.c_char_p * (len(words) + 1))(*words, None)
    _check(_library().keysieve_create(ctypes.byref(layer), array, ctypes.byref(handle)))
    return handle


def check_params(params: Params) -> None:
    """Raises what a Sieve would for these parameters."""
    _library().keysieve_destroy(_create(_Layer(0, 1, 1, 1, 1), params))


class Sieve:
    """Sparse attention for the decode steps of one layer, built from a prompt.

    `q` is the prompt's last queries, [batch, heads, count, dim], and the count may be 0. `k` and `v` are
    [batch, kv_heads, keys, dim], and `room` more keys can be appended. `params` are the command line's, such as
    {"method": "binarypc", "budget": "2%"}. Tensors on the first GPU stay there if the back end is "cuda".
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
        self._device = torch.device("cuda:0" if k.is_cuda and params.get("backend") == "cuda" else "cpu")
        shape = _Layer(DTYPES.index(k.dtype), batch, self._heads, kv_heads, dim, layer, layer_count, window)
        shape.scale, shape.softcap = scale, softcap
        self._handle = _create(shape, params)
        weakref.finalize(self, _library().keysieve_destroy, self._handle)
        count = q.shape[2]
        q, k, v = self._place(q, self._heads, count), self._place(k, kv_heads, keys), self._place(v, kv_heads, keys)
        _check(_library().keysieve_index(self._handle, k.data_ptr(), v.data_ptr(), keys, room, q.data_ptr(), count))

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
        _check(_library().keysieve_append(self._handle, k.data_ptr(), v.data_ptr(), keys))

    def step(self, q: torch.Tensor) -> torch.Tensor:
        """Attends from the position of the last key. `q` and the result are [batch, heads, 1, dim]."""
        placed = self._place(q, self._heads, 1)
        output = torch.empty_like(placed, dtype=torch.float32)
        _check(_library().keysieve_step(self._handle, placed.data_ptr(), output.data_ptr()))
        return output.to(q.device, q.dtype)
