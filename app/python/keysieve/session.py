"""What a task gets from the long-lived child: a way to report progress, and a place to keep a model between runs."""

import gc
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from . import model_files

KEPT_BYTES = 1 << 30  # of caches that are kept only in case a later run wants them

Kept = TypeVar("Kept", bound="Part")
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
    layer_count: int = 0  # of the model, so that the program can name what a method's file holds for other layers


@dataclass(frozen=True)
class Method:
    """The model's parameters, and all those of each layer that has its own."""

    params: Settings
    layers: dict[int, Settings] = field(default_factory=dict)


@dataclass(frozen=True)
class Loading:
    """Which model is loaded, and how."""

    model: str
    device: str | None
    dtype: str | None
    has_random_weights: bool = False


class Part(Protocol):
    """A user of the session's model, such as the judge of its predictions."""

    def trim(self) -> None:
        """Frees whatever it keeps beyond KEPT_BYTES, because another part is about to work."""


class Session:
    """It holds one model at a time, which all its parts share."""

    def __init__(self, report: Callable[[Stage, float], None]) -> None:
        self.report = report  # takes the share of a stage that is done, and raises Cancelled
        self.loaded: Any = None  # the model with its tokenizer and its switch, once a part has loaded it
        self._key: Hashable = None
        self._parts: dict[Callable[..., Part], Any] = {}

    def part(self, kind: Callable[["Session", Loading], Kept], settings: Settings) -> Kept:
        """The part of this kind for the settings' model. Another model goes, with its parts, before this one loads."""
        name = settings["source"].removeprefix("model:")
        loading = Loading(name, settings.get("device"), settings.get("dtype"), settings.get("weights") == "random")
        if (key := (loading, model_files.version(name))) != self._key:
            self._key, self.loaded, self._parts = key, None, {}
            gc.collect()
        for other in self._parts.keys() - {kind}:
            self._parts[other].trim()
        if kind not in self._parts:
            self._parts[kind] = kind(self, loading)
        part: Kept = self._parts[kind]
        return part
