"""keysieve's methods as a transformers attention implementation."""

import os
from collections.abc import Mapping
from typing import Any

from .library import Params
from .plugin.plan_file import read_plan
from .plugin.switch import Switch

PlanPath = str | os.PathLike[str]


class SparseAttention:
    """Switches a model to a method: SparseAttention(model, method="binarypc", budget="2%"), or plan=FILE.

    Prompts still run through the model's own attention. Each later token attends through keysieve, in place on the
    model's cache and on its layer's device. As a context manager it removes itself at the end.
    """

    def __init__(self, model: Any, *, plan: PlanPath | None = None, **params: str | int | float) -> None:
        self._switch = Switch(model, *_settings(plan, params))
        self.name = self._switch.name

    def configure(self, *, plan: PlanPath | None = None, **params: str | int | float) -> None:
        """Changes the method or its parameters. The next token builds a new index from the model's cache."""
        self._switch.configure(*_settings(plan, params))

    def remove(self) -> None:
        """Gives the model its own attention back."""
        self._switch.remove()

    def __enter__(self) -> "SparseAttention":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _settings(plan: PlanPath | None, params: Params) -> tuple[Params, Mapping[int, Params]]:
    return (params, {}) if plan is None else read_plan(plan, params)
