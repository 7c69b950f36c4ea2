"""Fuses a model's small operations, as any serving engine does.

In transformers a norm takes eight kernels and RoPE ten, and on a GPU those cost a fifth of a decode step. Compiling the
whole model would take minutes for each kind of attention, so only norms, RoPE and MLPs are compiled, once for all
layers.
"""

import contextlib
import sys
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

ROPE_FUNCTIONS = ("apply_rotary_pos_emb", "apply_rotary_emb")


class Fusion:
    """It serves one shape of inputs."""

    def __init__(self, model: Any) -> None:
        torch.compiler.reset()  # PyTorch stops compiling a function once it has seen a few shapes.
        self._replacements: list[tuple[Any, str, Any]] = []
        parts = [module for module in model.modules() if _is_norm_or_mlp(module)]
        kinds: set[Any] = {type(part) for part in parts}
        forwards = {kind: torch.compile(kind.forward, dynamic=False) for kind in kinds}
        for part in parts:
            self._replacements.append((part, "forward", types.MethodType(forwards[type(part)], part)))
        source = sys.modules[type(model).__module__]
        for name in ROPE_FUNCTIONS:
            if function := getattr(source, name, None):
                self._replacements.append((source, name, torch.compile(function, dynamic=False)))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for owner, name, replacement in self._replacements:
                stack.enter_context(mock.patch.object(owner, name, replacement))
            yield


def _is_norm_or_mlp(module: Any) -> bool:
    """Not a mixture of experts, whose routing reads results on the host, nor a module that a hook moves."""
    name = type(module).__name__
    is_plain_mlp = name.endswith("MLP") and hasattr(module, "down_proj")
    return (name.endswith("RMSNorm") or is_plain_mlp) and "forward" not in vars(module)
