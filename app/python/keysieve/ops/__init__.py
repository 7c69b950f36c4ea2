"""The in-place operations over PyTorch tensors, registered with torch.library. docs/python.md describes them."""

from .plan import Plan
from .shape import Shape

__all__ = ["Plan", "Shape"]
