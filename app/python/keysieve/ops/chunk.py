"""Checks the tensors of DeepGEMM's two indexer calls, and turns them into the library's struct."""

import dataclasses

import torch
from torch import Tensor

from ..errors import BadInputError
from ..library import DTYPES, address
from . import structs

INDEXER_DTYPES = (*DTYPES, torch.float8_e4m3fn)  # in the order of keysieve_ops.h
SCALE_BYTES, ALIGNMENT = 4, 16


@dataclasses.dataclass
class Chunk:
    q: Tensor  # [rows, heads, dim]
    struct: structs.Chunk
    arrays: list[Tensor]  # that the struct points into


def _check(name: str, tensor: Tensor, device: torch.device, dtype: torch.dtype, *sizes: int | None) -> None:
    """None stands for any size."""
    if tensor.device != device or tensor.dtype != dtype:
        raise BadInputError(f"{name} is {tensor.dtype} on {tensor.device}, where {dtype} on {device} belongs")
    if tensor.dim() != len(sizes) or any(
        size not in (None, has) for size, has in zip(sizes, tensor.shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in sizes)
        raise BadInputError(f"{name} has the shape {list(tensor.shape)}, where [{wanted}] belongs")


def _aligned(tensor: Tensor) -> Tensor:
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % ALIGNMENT else tensor


def _chunk(arrays: dict[str, Tensor], **numbers: int) -> Chunk:
    addresses = {name: address(tensor) for name, tensor in arrays.items()}
    return Chunk(arrays["q"], structs.Chunk(rows=arrays["q"].shape[0], **addresses, **numbers), [*arrays.values()])


def prefill_chunk(
    q: Tensor, k: Tensor, k_scale: Tensor, weights: Tensor, ks: Tensor, ke: Tensor, row_keys: int
) -> Chunk:
    device = q.device
    if q.dtype not in INDEXER_DTYPES:
        raise BadInputError(f"q is {q.dtype}, and an indexer takes float8_e4m3fn, bfloat16, float16 or float32")
    _check("q", q, device, q.dtype, None, None, None)
    rows, heads, dim = q.shape
    _check("k", k, device, q.dtype, None, dim)
    _check("k_scale", k_scale, device, torch.float32, k.shape[0])
    _check("weights", weights, device, torch.float32, rows, heads)
    _check("ks", ks, device, torch.int32, rows)
    _check("ke", ke, device, torch.int32, rows)
    vectors = {"q": _aligned(q), "k": _aligned(k), "weights": _aligned(weights)}
    others = {"k_scale": k_scale.contiguous(), "starts": ks.contiguous(), "ends": ke.contiguous()}
    return _chunk(vectors | others, keys=k.shape[0], row_keys=row_keys)


def paged_chunk(q: Tensor, kv_cache: Tensor, weights: Tensor, context_lens: Tensor, block_table: Tensor) -> Chunk:
    device = q.device
    _check("q", q, device, torch.float8_e4m3fn, None, None, None, None)
    requests, tokens, heads, dim = q.shape
    _check("kv_cache", kv_cache, device, torch.uint8, None, None, 1, dim + SCALE_BYTES)
    _check("weights", weights, device, torch.float32, requests * tokens, heads)
    _check("block_table", block_table, device, torch.int32, requests, None)
    if context_lens.dim() == 1 and tokens == 1:
        context_lens = context_lens[:, None]
    _check("context_lens", context_lens, device, torch.int32, requests, tokens)
    if kv_cache.stride(1) != dim + SCALE_BYTES or kv_cache.stride(3) != 1:
        raise BadInputError("each block of kv_cache must be contiguous")
    vectors = {"q": _aligned(q).flatten(0, 1), "k": kv_cache, "weights": _aligned(weights)}
    others = {"ends": context_lens.contiguous(), "page_table": block_table.contiguous()}
    return _chunk(
        vectors | others,
        table_stride=block_table.shape[1],
        pages=kv_cache.shape[0],
        page_keys=kv_cache.shape[1],
        page_stride=kv_cache.stride(0),
        request_rows=tokens,
    )
