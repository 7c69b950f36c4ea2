"""The one decoding loop that times every kind of attention."""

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
    in_graph: bool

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


def time_steps(before: Action, step: Action, count: int, devices: list[torch.device], may_capture: bool) -> Timing:
    """Times `count` steps after three untimed ones. `before` is the host's work ahead of each, which is timed with it
    but stays out of the graph."""
    before()
    step()
    before()
    in_graph = not _waits_for_gpu(step, devices) and may_capture and [each.type for each in devices] == ["cuda"]
    if not in_graph:
        before()
        step()
        return Timing(_time_on_host(before, step, count, devices), in_graph)
    with torch.cuda.device(devices[0]):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        before()
        graph.replay()
        return Timing(_time_on_gpu(before, graph.replay, count), in_graph)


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


def _time_on_gpu(before: Action, step: Action, count: int) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    events[0].record()
    for event in events[1:]:
        before()
        step()
        event.record()
    events[-1].synchronize()
    return [earlier.elapsed_time(later) * 1e3 for earlier, later in itertools.pairwise(events)]


def _time_on_host(before: Action, step: Action, count: int, devices: list[torch.device]) -> list[float]:
    def now() -> float:
        for device in devices:
            if device.type == "cuda":
                torch.cuda.synchronize(device)
        return time.perf_counter()

    times = [now()]
    for _ in range(count):
        before()
        step()
        times.append(now())
    return [(later - earlier) * 1e6 for earlier, later in itertools.pairwise(times)]
