"""Finds and loads libkeysieve, and speaks its conventions for parameters and errors."""

import ctypes
import functools
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from .errors import BadInputError, KeysieveError

SONAME = "libkeysieve.so.0"
DTYPES = (torch.float32, torch.float16, torch.bfloat16)  # in the order of keysieve.h

Params = Mapping[str, str | int | float]


def _beside(program: str | None) -> Iterator[Path]:
    """The library that was built or installed with that program."""
    if program:
        for pattern in (SONAME, f"../lib*/{SONAME}", f"../lib/*/{SONAME}"):
            yield from Path(program).resolve().parent.glob(pattern)


def _locate() -> str:
    if chosen := os.environ.get("KEYSIEVE_LIBRARY"):
        return chosen
    found = [
        *_beside(os.environ.get("KEYSIEVE_PROGRAM")),  # The program sets this when it starts Python.
        *Path(__file__).parent.glob(f"lib/{SONAME}"),
        *_beside(shutil.which("keysieve")),
    ]
    return str(found[0]) if found else SONAME


@functools.cache
def load() -> ctypes.CDLL:
    """Pass it a pointer as a ctypes object or None. It takes a bare Python number for a C int."""
    try:
        library = ctypes.CDLL(_locate())
    except OSError as error:
        raise KeysieveError(f"{error}; install this package with pip, or set KEYSIEVE_LIBRARY") from error
    library.keysieve_error.restype = ctypes.c_char_p
    return library


def check(status: int) -> None:
    if status:
        kind = BadInputError if status == BadInputError.status else KeysieveError
        raise kind(load().keysieve_error().decode(errors="replace"))


def address(tensor: torch.Tensor | None) -> ctypes.c_void_p:
    return ctypes.c_void_p(None if tensor is None else tensor.data_ptr())


def spell_params(params: Params) -> dict[str, str]:
    """The names and values as the command line has them."""
    return {name.replace("_", "-"): str(value) for name, value in params.items()}


def param_array(params: Params) -> "ctypes.Array[ctypes.c_char_p]":
    words = [os.fsencode(word) for pair in spell_params(params).items() for word in pair]
    return (ctypes.c_char_p * (len(words) + 1))(*words, None)


def is_dense(params: Params) -> bool:
    return str(params.get("method")).strip().lower() == "dense"


def device_for(params: Params, tensors_device: torch.device) -> torch.device:
    """Where a method runs: on the GPU that holds its tensors, unless `backend` asks for the other kind of device."""
    backend = str(params.get("backend", "auto")).strip().lower()
    if tensors_device.type == "cuda" and backend.startswith(("auto", "cuda")):
        return tensors_device
    return torch.device("cuda:0" if backend.startswith("cuda") else "cpu")
