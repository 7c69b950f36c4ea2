"""The structs of keysieve_ops.h."""

import ctypes
from ctypes import c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from ..errors import BadInputError

HOST = -1


def _members(kind: type, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(ctypes.Structure):
    """A struct that opens with its own size."""

    _fields_ = _members(c_size_t, "size")

    def __init__(self, **members: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **members)
        for name, value in members.items():
            if isinstance(value, int) and getattr(self, name) != value:  # ctypes cuts a number short in silence.
                raise BadInputError(f"{name} is {value}, which does not fit in 32 bits")


class Shape(Sized):
    _fields_ = [
        *_members(c_int, "device dtype heads kv_heads dim value_dim slots max_keys layer layer_count window"),
        *_members(c_float, "scale softcap"),
    ]


class PlanInfo(Sized):
    _fields_ = [
        *_members(c_size_t, "index_bytes workspace_bytes"),
        *_members(c_int, "capturable lists list_length queries"),
    ]


class Strides(ctypes.Structure):
    _fields_ = _members(c_int64, "page head token")


class Cache(Sized):
    _fields_ = [
        *_members(c_void_p, "k v"),
        *_members(Strides, "k_strides v_strides"),
        *_members(c_int, "pages page_keys"),
        *_members(c_void_p, "page_table"),
        *_members(c_int, "table_stride"),
    ]


class Request(Sized):
    _fields_ = [
        *_members(c_int, "row slot first_key prompt_keys later_keys"),
        *_members(c_void_p, "queries"),
        *_members(c_int, "query_count requests"),
    ]


class Batch(Sized):
    _fields_ = [
        *_members(c_int, "requests"),
        *_members(c_void_p, "lengths first_keys slots"),
        *_members(c_int, "new_keys"),
        *_members(c_void_p, "q"),
        *_members(c_int64, "q_stride"),
        *_members(c_void_p, "sink_logits output log_sums indices"),
    ]


class IndexerShape(Sized):
    _fields_ = _members(c_int, "device dtype heads dim top_k")


class Chunk(Sized):
    _fields_ = [
        *_members(c_int, "rows"),
        *_members(c_void_p, "q weights ends k indices"),
        *_members(c_int, "keys"),
        *_members(c_void_p, "k_scale starts"),
        *_members(c_int, "row_keys"),
        *_members(c_void_p, "page_table"),
        *_members(c_int, "table_stride pages page_keys"),
        *_members(c_int64, "page_stride"),
        *_members(c_int, "request_rows"),
    ]


class ChunkInfo(Sized):
    _fields_ = [*_members(c_size_t, "workspace_bytes"), *_members(c_int, "wants_tuning retained")]
