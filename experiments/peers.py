#!/usr/bin/env python3
"""Times keysieve beside its peers, on the same shapes and the same GPU or cores, and prints Markdown tables.

The peers are PyTorch's SDPA, exact top-k, Quest and the indexer written in PyTorch, and DeepGEMM with FlashInfer's
top-k if both are installed. They run on Gaussian inputs.
"""

import argparse
import importlib
import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

HEADS, KV_HEADS, DIM, PAGE, SHARE = 32, 8, 128, 16, 0.02
TOP_K = 2048
USUAL_KEYS = {"cuda": ("8K,32K,128K,512K,2M", "128K,512K,1M"), "cpu": ("8K,32K,128K", "128K")}
ROTATION_BYTES, GRAPH_STEPS, SUSTAINED_SECONDS = 2 << 30, 32, 1.5

Step = Callable[[], object]


def on_gpu() -> bool:
    return bool(torch.get_default_device().type == "cuda")


def wall_seconds(step: Step) -> float:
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
    """The mean over continuous work, during which the card throttles on power."""
    wall_seconds(step)
    samples: list[float] = []
    while sum(samples) < SUSTAINED_SECONDS:
        samples.append(wall_seconds(step))
    return statistics.mean(samples) * 1000


class Layer:
    """One decode step's inputs, and the peers that work on them."""

    def __init__(self, keys: int, dtype: torch.dtype) -> None:
        self.q = torch.randn(KV_HEADS, HEADS // KV_HEADS, DIM, dtype=dtype)
        self.k, self.v = torch.randn(2, KV_HEADS, keys, DIM, dtype=dtype)
        pages = self.k.view(KV_HEADS, -1, PAGE, DIM)
        self.bounds = torch.cat([pages.amin(2), pages.amax(2)], -1)
        self.streams = torch.arange(KV_HEADS)[:, None]
        self.budget = int(keys * SHARE) + 1

    def attend(self, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        # On a CPU it is faster to pass a group's heads as the queries of one head.
        q = self.q.view(1, HEADS, 1, DIM) if k.is_cuda else self.q[None]
        return scaled_dot_product_attention(q, k[None], v[None], enable_gqa=True)

    def dense(self) -> torch.Tensor:
        return self.attend(self.k, self.v)

    def top_k(self) -> torch.Tensor:
        chosen = (self.q @ self.k.mT).amax(1).topk(self.budget, sorted=False).indices
        return self.attend(self.k[self.streams, chosen], self.v[self.streams, chosen])

    def quest(self) -> torch.Tensor:
        parts = torch.cat([self.q.clamp(max=0), self.q.clamp(min=0)], -1)
        chosen = (parts @ self.bounds.mT).amax(1).topk(-(-self.budget // PAGE), sorted=False).indices
        k, v = (rows.view(KV_HEADS, -1, PAGE, DIM)[self.streams, chosen].flatten(1, 2) for rows in (self.k, self.v))
        return self.attend(k, v)


def make_layers(keys: int, dtype: torch.dtype) -> list[Layer]:
    copies = ROTATION_BYTES // (2 * dtype.itemsize * KV_HEADS * keys * DIM)
    return [Layer(keys, dtype) for _ in range(max(1, min(GRAPH_STEPS, copies)))]


def attention_peers(keys: int, _queries: int) -> dict[str, float]:
    backends = {"FlashAttention": SDPBackend.FLASH_ATTENTION}
    times = {}
    if on_gpu():
        backends["cuDNN"] = SDPBackend.CUDNN_ATTENTION
    else:
        times["PyTorch SDPA, fp32"] = cold_microseconds([layer.dense for layer in make_layers(keys, torch.float32)])
    layers = make_layers(keys, torch.bfloat16)
    for name, backend in backends.items():
        with sdpa_kernel(backend):
            times[f"PyTorch SDPA, {name}"] = cold_microseconds([layer.dense for layer in layers])
    with sdpa_kernel(backends[min(backends, key=lambda name: times[f"PyTorch SDPA, {name}"])]):
        times["PyTorch exact top-k"] = cold_microseconds([layer.top_k for layer in layers])
        times["PyTorch Quest"] = cold_microseconds([layer.quest for layer in layers])
    return times


def indexer_peers(keys: int, queries: int) -> dict[str, float]:
    dtype = torch.bfloat16 if on_gpu() else torch.float32
    q, k, weights = (
        torch.randn(shape, dtype=dtype) for shape in ((queries, HEADS, DIM), (keys, DIM), (queries, HEADS))
    )
    ends = torch.arange(keys - queries + 1, keys + 1, dtype=torch.int32)
    last_keys = torch.arange(keys - queries, keys)

    def in_pytorch() -> None:
        for rows in (slice(first, first + 64) for first in range(0, queries, 64)):
            scores = (weights[rows, None] @ (q[rows] @ k.T).relu_())[:, 0]
            scores[:, -queries:].masked_fill_(last_keys >= ends[rows, None], -torch.inf)
            scores.topk(TOP_K, sorted=False)

    times = {"PyTorch": sustained_milliseconds(in_pytorch)}
    if not on_gpu():
        return times
    try:
        deep_gemm, flashinfer = importlib.import_module("deep_gemm"), importlib.import_module("flashinfer")
    except ImportError:
        return times
    scaled_keys = (k.to(torch.float8_e4m3fn), torch.ones(keys))
    arguments = (q.to(torch.float8_e4m3fn), scaled_keys, weights.float(), torch.zeros_like(ends), ends)
    times["DeepGEMM + FlashInfer"] = sustained_milliseconds(
        lambda: flashinfer.top_k(deep_gemm.fp8_mqa_logits(*arguments), TOP_K)
    )
    return times


def spell_keys(count: int) -> str:
    return f"{count >> 10}K" if count % (1 << 20) else f"{count >> 20}M"


def print_table(
    program: str, source: str, methods: str, keys: str, peers: Callable[[int, int], dict[str, float]]
) -> None:
    backend = "cuda" if on_gpu() else "cpu"
    command = [program, "bench", source, "--backend", backend, "--heads", str(HEADS), "--method", methods, "--json"]
    command += ["--keys", keys, *(["--phase", "prefill"] if source == "gen:indexer" else [])]
    runs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    unit, microseconds = ("ms", 1000) if source == "gen:indexer" else ("us", 1)
    columns: dict[int, dict[str, float]] = {}
    for run in runs:
        column = columns.setdefault(run["params"]["keys"], {})
        column[f"keysieve {run['method']}"] = run["timings"]["step_us"] / microseconds
    for count, column in columns.items():
        column.update(peers(count, runs[0]["params"]["queries"]))
        torch.cuda.empty_cache()
    print(f"\n| {runs[0]['device']}, {unit} | " + " | ".join(map(spell_keys, columns)) + " |")
    print("|---" * (len(columns) + 1) + "|")
    for name in next(iter(columns.values())):
        print(
            f"| {name} | "
            + " | ".join(
                f"{column[name]:,.{0 if column[name] >= 100 else 1 if column[name] >= 10 else 2}f}"
                for column in columns.values()
            )
            + " |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/keysieve", help="the keysieve to time")
    parser.add_argument("--backend", choices=USUAL_KEYS, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--attention-keys", help="a list of multiples of 1K; empty for none")
    parser.add_argument("--indexer-keys", help="a list from 4K up; empty for none")
    options = parser.parse_args()
    if options.backend == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.set_default_device(options.backend)
    given = (options.attention_keys, options.indexer_keys)
    attention, indexer = (
        usual if keys is None else keys for keys, usual in zip(given, USUAL_KEYS[options.backend], strict=True)
    )
    if attention:
        print_table(options.program, "gen:needle", "binarypc,quest,topk,dense", attention, attention_peers)
    if indexer:
        print_table(options.program, "gen:indexer", "dosa,litetopk,indexer", indexer, indexer_peers)


if __name__ == "__main__":
    main()
