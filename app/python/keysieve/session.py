"""What a task gets from the long-lived child: a way to report progress, and a place to keep a model between runs."""

import gc
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

Held = TypeVar("Held")
Stage = Literal["workload", "index", "plan", "step", "measure"]

# Names and values as the command line spells them, such as {"keys": "4096"}.
Settings = dict[str, str]


class Cancelled(BaseException):
    """The program no longer wants this run. It is no Exception, so that no library's handler swallows it."""


@dataclass
class Result:
    """One run. The names of numbers and series are rows of engine/base/metric.c."""

    facts: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    timings: dict[str, float] = field(default_factory=dict)
    series: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # each has an "x" and a "y"


class Session:
    def __init__(self, report: Callable[[Stage, float], None]) -> None:
        self.report = report  # takes the share of a stage that is done, and raises Cancelled
        self._key: Hashable = None
        self._held: Any = None

    def hold(self, key: Hashable, make: Callable[[], Held]) -> Held:
        """What `make` returned for this key. One thing is held at a time, and it goes before the next is made."""
        if self._held is None or key != self._key:
            self._held = None
            gc.collect()
            self._held, self._key = make(), key
        held: Held = self._held
        return held
