"""Sparse attention for transformers models. docs/python.md describes the public names."""

from .errors import BadInputError, KeysieveError

__all__ = ["BadInputError", "KeysieveError"]
