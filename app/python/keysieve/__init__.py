"""Sparse attention for transformers models. docs/library.md describes the public names."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import BadInputError, KeysieveError

if TYPE_CHECKING:
    from .attention import SparseAttention
    from .library import Sieve

__all__ = ["BadInputError", "KeysieveError", "Sieve", "SparseAttention"]

_HOMES = {"Sieve": ".library", "SparseAttention": ".attention"}


def __getattr__(name: str) -> Any:
    """Imports PyTorch only when it is needed, so that the commands can say that it is missing."""
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
