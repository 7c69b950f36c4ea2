"""The one decoding loop that times every kind of attention."""

import functools
import itertools
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import torch

Action = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    steps_us: list[float]

    @property
    def mean_us(self) -> float:
        """The mean, so that work that only some steps do has its share."""
        return statistics.fmean(self.steps_us)

    @property
    def median_us(self) -> float:
        return statistics.median(self.steps_us)

    @property
    def spread(self) -> float:
        if len(self.steps_us) < 2:
            return 0
        low, median, high = statistics.quantiles(self.steps_us, n=4, method="inclusive")
        return (high - low) / median


class Loop:
    """One way to decode. Making it takes three untimed steps, and captures `step` in a CUDA graph if that can be done.

    `before` is the host's work ahead of each step, which is timed with it but stays out of the graph. `after` is not
    timed.
    """

    def __init__(
        self, devices: list[torch.device], step: Action, before: Action, after: Action, may_capture: bool = True
    ) -> None:
        self._step, self._before, self.after = step, before, after
        self.run()
        after()
        waits = _waits_for_gpu(self.run, devices)
        after()
        self.in_graph = may_capture and not waits and [device.type for device in devices] == ["cuda"]
        if self.in_graph:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.device(devices[0]), torch.cuda.graph(graph, stream=_capture_stream(devices[0])):
                step()
            self._step = graph.replay
            self._captured = step  # The graph reads tensors, such as masks, that only the step holds.
        self.run()
        after()

    def run(self) -> None:
        self._before()
        self._step()


def time_in_turn(
    loops: list[Loop], count: int, devices: list[torch.device], report: Callable[[float], None]
) -> list[Timing]:
    """Times `count` steps of each loop. They take turns, so a change of clock or load affects them all alike."""
    clock = _EventClock(devices[0]) if all(loop.in_graph for loop in loops) else _HostClock(devices)
    for done in range(count):
        report(done / count)
        for loop in loops:
            clock.mark()
            loop.run()
            clock.mark()
            loop.after()
    steps_us = clock.intervals_us()[::2]
    return [Timing(steps_us[place :: len(loops)]) for place in range(len(loops))]


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """cuBLAS keeps a workspace for each stream, which is made here so that it belongs to no graph."""
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        matrix = torch.ones((16, 16), device=device)
        torch.addmm(matrix[0], matrix @ matrix, matrix)
    stream.synchronize()
    return stream


def _waits_for_gpu(step: Action, devices: list[torch.device]) -> bool:
    """Makes a step. Some models read results on the host, to route to experts or to choose RoPE's frequencies."""
    if devices[0].type != "cuda":
        step()
        return False
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return any("called a synchronizing" in str(warning.message) for warning in caught)


class _EventClock:
    """It leaves the host free to run ahead of the GPU, as it does in `generate`."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device)
        self._events: list[torch.cuda.Event] = []

    def mark(self) -> None:
        self._events.append(self._stream.record_event(torch.cuda.Event(enable_timing=True)))

    def intervals_us(self) -> list[float]:
        self._stream.synchronize()
        return [earlier.elapsed_time(later) * 1e3 for earlier, later in itertools.pairwise(self._events)]


class _HostClock:
    def __init__(self, devices: list[torch.device]) -> None:
        self._gpus = [device for device in devices if device.type == "cuda"]
        self._times: list[float] = []

    def mark(self) -> None:
        for gpu in self._gpus:
            torch.cuda.synchronize(gpu)
        self._times.append(time.perf_counter())

    def intervals_us(self) -> list[float]:
        return [(later - earlier) * 1e6 for earlier, later in itertools.pairwise(self._times)]
