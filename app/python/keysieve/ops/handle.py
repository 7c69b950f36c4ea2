"""A plan inside the library. It checks tensors against the plan's shape, and turns them into the library's structs."""

import ctypes
import dataclasses
import hashlib
import weakref
from typing import NoReturn

import torch
from torch import Tensor

from .. import library
from ..errors import BadInputError
from ..library import DTYPES, Params, address, check
from . import structs
from .shape import Shape

# An op takes only tensors and plain values, so it finds its plan by the address of its index. The index also ends
# with that address, for when a compiler hands the op a copy.
ADDRESS_BYTES = 8
_handles: "weakref.WeakValueDictionary[int, Handle]" = weakref.WeakValueDictionary()


def static_zeros(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor that a compiled step may write in place, also inside inductor's CUDA graphs."""
    with torch.inference_mode(False):  # It may be written outside the mode in which it was made.
        tensor = torch.zeros(size, dtype=dtype, device=device)
    torch._dynamo.mark_static_address(tensor)
    return tensor


def find(name: str, index: Tensor) -> "Handle":
    handle = _handles.get(index.data_ptr()) or _handles.get(int.from_bytes(index[-ADDRESS_BYTES:].tolist(), "little"))
    if handle is None or handle.name != name:
        raise BadInputError("this index belongs to no such plan; keep a Plan for as long as its operations run")
    handle.array("index", index, torch.uint8, handle.info.index_bytes + ADDRESS_BYTES)
    return handle


class Handle:
    def __init__(self, shape: Shape, params: Params) -> None:
        self.device = torch.empty(0, device=shape.device).device  # This gives a bare "cuda" its number.
        if self.device.type not in ("cpu", "cuda") or shape.dtype not in DTYPES:
            raise BadInputError(
                f"a plan takes fp32, fp16 or bf16 on the CPU or a CUDA device, not {shape.dtype} on {self.device}"
            )
        self.shape = dataclasses.replace(shape, device=self.device, value_dim=shape.value_dim or shape.dim)
        members = dataclasses.asdict(self.shape)
        members["device"] = self.device.index if self.device.type == "cuda" else structs.HOST
        members["dtype"] = DTYPES.index(shape.dtype)
        self.pointer = ctypes.c_void_p()
        self.info = structs.PlanInfo()
        outputs = ctypes.byref(self.pointer), ctypes.byref(self.info)
        check(
            library.load().keysieve_plan(ctypes.byref(structs.Shape(**members)), library.param_array(params), *outputs)
        )
        weakref.finalize(self, library.load().keysieve_plan_destroy, self.pointer)
        # A compiled graph holds this name as a constant. So it serves the next prompt's plans if they are alike, and is
        # compiled again if they are not.
        self.name = hashlib.sha256(
            repr((self.shape, sorted(library.spell_params(params).items()))).encode()
        ).hexdigest()

    def __reduce__(self) -> NoReturn:
        raise BadInputError("a Plan cannot be copied or pickled, because it lives in the library")

    def allocate_index(self) -> Tensor:
        self._index = static_zeros(self.info.index_bytes + ADDRESS_BYTES, torch.uint8, self.device)
        start = self._index.data_ptr()
        self._index[-ADDRESS_BYTES:] = torch.tensor(list(start.to_bytes(ADDRESS_BYTES, "little")), dtype=torch.uint8)
        _handles[start] = self
        return self._index

    def stream(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(
            torch.cuda.current_stream(self.device).cuda_stream if self.device.type == "cuda" else None
        )

    def array(self, name: str, tensor: Tensor | None, dtype: torch.dtype, *sizes: int | None) -> ctypes.c_void_p:
        """The address of a contiguous tensor of those sizes, where None is any size."""
        if tensor is not None:
            self._check(name, tensor, dtype, sizes)
            if not tensor.is_contiguous():
                raise BadInputError(f"{name} must be contiguous")
        return address(tensor)

    def _check(self, name: str, tensor: Tensor, dtype: torch.dtype, sizes: tuple[int | None, ...]) -> None:
        if tensor.device != self.device or tensor.dtype != dtype:
            raise BadInputError(f"{name} is {tensor.dtype} on {tensor.device}, where {dtype} on {self.device} belongs")
        if tensor.dim() != len(sizes) or any(
            size not in (None, has) for size, has in zip(sizes, tensor.shape, strict=True)
        ):
            wanted = ", ".join("any" if size is None else str(size) for size in sizes)
            raise BadInputError(f"{name} has the shape {list(tensor.shape)}, where [{wanted}] belongs")

    def cache(self, k: Tensor, v: Tensor, page_table: Tensor | None, rows: int) -> structs.Cache:
        """`rows` is how many of the cache's rows the call reaches."""
        shape = self.shape
        self._check("k", k, shape.dtype, (None, shape.kv_heads, None, shape.dim))
        self._check("v", v, shape.dtype, (*k.shape[:3], shape.value_dim))
        if any(each.stride(3) != 1 and each.shape[3] > 1 for each in (k, v)):
            raise BadInputError("the last axis of k and of v must be contiguous")
        table = self.array("page_table", page_table, torch.int32, None, None)
        if rows > (present := len(k if page_table is None else page_table)):
            raise BadInputError(f"the call needs {rows} rows of the cache, which has {present}")
        return structs.Cache(
            k=address(k),
            v=address(v),
            k_strides=structs.Strides(*k.stride()[:3]),
            v_strides=structs.Strides(*v.stride()[:3]),
            pages=k.shape[0],
            page_keys=k.shape[2],
            page_table=table,
            table_stride=0 if page_table is None else page_table.shape[1],
        )

    def batch(
        self,
        q: Tensor,
        lengths: Tensor,
        first_keys: Tensor | None,
        slots: Tensor | None,
        output: Tensor,
        indices: Tensor | None,
    ) -> structs.Batch:
        shape, requests = self.shape, len(q)
        return structs.Batch(
            requests=requests,
            q=self.array("q", q, shape.dtype, requests, shape.heads, shape.dim),
            lengths=self.array("lengths", lengths, torch.int32, requests),
            first_keys=self.array("first_keys", first_keys, torch.int32, requests),
            slots=self.array("slots", slots, torch.int32, requests),
            output=self.array("output", output, shape.dtype, requests, shape.heads, shape.value_dim),
            indices=self.array("indices", indices, torch.int32, requests, self.info.lists, self.info.list_length),
        )
