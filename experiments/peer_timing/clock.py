"""The ways in which keysieve and its peers are timed, and the table that the times go into."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

ROTATION_BYTES, GRAPH_STEPS, SUSTAINED_SECONDS = 2 << 30, 32, 1.5

Step = Callable[[], object]


def on_gpu() -> bool:
    return bool(torch.get_default_device().type == "cuda")


def wall_seconds(step: Step) -> float:
    if on_gpu():
        torch.cuda.synchronize()
    start = time.perf_counter()
    step()
    if on_gpu():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def cold_microseconds(steps: Sequence[Step]) -> float:
    """The median over a rotation of the steps, each of which has inputs of its own. A GPU replays it as a graph."""
    rotation = list(itertools.islice(itertools.cycle(steps), max(GRAPH_STEPS, len(steps))))
    steps[0]()
    if not on_gpu():
        return statistics.median(map(wall_seconds, rotation)) * 1e6
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for step in rotation:
            step()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    samples = []
    for _ in range(5):
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) * 1000 / len(rotation))
    return statistics.median(samples)


def sustained_milliseconds(step: Step) -> float:
    """The mean over continuous work, during which the card throttles on power. Steps are queued as a server would."""
    step()
    count = math.ceil(SUSTAINED_SECONDS / wall_seconds(step))

    def repeat() -> None:
        for _ in range(count):
            step()

    return wall_seconds(repeat) * 1000 / count


def spell_keys(count: int) -> str:
    return f"{count >> 10}K" if count % (1 << 20) else f"{count >> 20}M"


def _spell(value: float | str) -> str:
    if isinstance(value, float):
        return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
    return str(value)


def print_table(title: str, columns: Mapping[str, Mapping[str, float | str]]) -> None:
    print(f"\n| {title} | " + " | ".join(columns) + " |")
    print("|---" * (len(columns) + 1) + "|")
    for name in next(iter(columns.values())):
        print(f"| {name} | " + " | ".join(_spell(column[name]) for column in columns.values()) + " |", flush=True)
