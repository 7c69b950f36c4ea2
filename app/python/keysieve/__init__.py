"""Sparse attention for transformers models. docs/reference/library.md lists the public names."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import BadInputError, KeysieveError

if TYPE_CHECKING:
    from . import ops
    from .attention import SparseAttention
    from .indexer import DosaIndexer
    from .sieve import Sieve

__all__ = ["BadInputError", "DosaIndexer", "KeysieveError", "Sieve", "SparseAttention", "ops"]

_HOMES = {"DosaIndexer": ".indexer", "Sieve": ".sieve", "SparseAttention": ".attention"}


def __getattr__(name: str) -> Any:
    """Imports PyTorch only when it is needed, so that the commands can say that it is missing."""
    if name == "ops":
        return importlib.import_module(".ops", __name__)
    if name not in _HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
