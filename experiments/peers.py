#!/usr/bin/env python3
"""Times keysieve beside its peers, on the same shapes and the same GPU, and prints Markdown tables.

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
ROWS, TOP_K = 4096, 2048
ROTATION_BYTES, GRAPH_STEPS, SUSTAINED_SECONDS = 2 << 30, 32, 1.5

Step = Callable[[], object]


def cold_microseconds(steps: Sequence[Step]) -> float:
    """The median over replays of a graph that rotates over the steps, each of which has inputs of its own."""
    rotation = list(itertools.islice(itertools.cycle(steps), max(GRAPH_STEPS, len(steps))))
    steps[0]()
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
    step()
    torch.cuda.synchronize()
    start, runs = time.perf_counter(), 0
    while time.perf_counter() - start < SUSTAINED_SECONDS:
        step()
        torch.cuda.synchronize()
        runs += 1
    return (time.perf_counter() - start) * 1000 / runs


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


class Layer:
    """One decode step's inputs, and the peers that work on them."""

    def __init__(self, keys: int) -> None:
        self.q = normal(KV_HEADS, HEADS // KV_HEADS, DIM)
        self.k, self.v = normal(KV_HEADS, keys, DIM), normal(KV_HEADS, keys, DIM)
        pages = self.k.view(KV_HEADS, -1, PAGE, DIM)
        self.bounds = torch.cat([pages.amin(2), pages.amax(2)], -1)
        self.streams = torch.arange(KV_HEADS, device="cuda")[:, None]
        self.budget = int(keys * SHARE) + 1

    def attend(self, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return scaled_dot_product_attention(self.q.view(1, HEADS, 1, DIM), k[None], v[None], enable_gqa=True)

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


def attention_peers(keys: int) -> dict[str, float]:
    layers = [Layer(keys) for _ in range(max(1, min(GRAPH_STEPS, ROTATION_BYTES // (4 * KV_HEADS * keys * DIM))))]
    backends = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention": SDPBackend.FLASH_ATTENTION}
    times = {}
    for name, backend in backends.items():
        with sdpa_kernel(backend):
            times[f"PyTorch SDPA, {name}"] = cold_microseconds([layer.dense for layer in layers])
    with sdpa_kernel(min(zip(times.values(), backends.values(), strict=True), key=lambda pair: pair[0])[1]):
        times["PyTorch exact top-k"] = cold_microseconds([layer.top_k for layer in layers])
        times["PyTorch Quest"] = cold_microseconds([layer.quest for layer in layers])
    return times


def indexer_peers(keys: int) -> dict[str, float]:
    q, k, weights = normal(ROWS, HEADS, DIM), normal(keys, DIM), normal(ROWS, HEADS)
    ends = torch.arange(keys - ROWS + 1, keys + 1, device="cuda", dtype=torch.int32)
    last_keys = torch.arange(keys - ROWS, keys, device="cuda")

    def in_pytorch() -> None:
        for rows in (slice(first, first + 64) for first in range(0, ROWS, 64)):
            scores = (weights[rows, None] @ (q[rows] @ k.T).relu_())[:, 0]
            scores[:, -ROWS:].masked_fill_(last_keys >= ends[rows, None], -torch.inf)
            scores.topk(TOP_K, sorted=False)

    times = {"PyTorch, bf16": sustained_milliseconds(in_pytorch)}
    try:
        deep_gemm, flashinfer = importlib.import_module("deep_gemm"), importlib.import_module("flashinfer")
    except ImportError:
        return times
    scaled_keys = (k.to(torch.float8_e4m3fn), torch.ones(keys, device="cuda"))
    arguments = (q.to(torch.float8_e4m3fn), scaled_keys, weights.float(), torch.zeros_like(ends), ends)
    times["DeepGEMM + FlashInfer"] = sustained_milliseconds(
        lambda: flashinfer.top_k(deep_gemm.fp8_mqa_logits(*arguments), TOP_K)
    )
    return times


def print_table(program: str, source: str, methods: str, keys: str, peers: Callable[[int], dict[str, float]]) -> None:
    command = [program, "bench", source, "--backend", "cuda", "--heads", str(HEADS), "--method", methods, "--json"]
    command += ["--keys", keys, *(["--phase", "prefill"] if source == "gen:indexer" else [])]
    runs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    unit, microseconds = ("ms", 1000) if source == "gen:indexer" else ("us", 1)
    columns: dict[int, dict[str, float]] = {}
    for run in runs:
        column = columns.setdefault(run["params"]["keys"], {})
        column[f"keysieve {run['method']}"] = run["timings"]["step_us"] / microseconds
    for count, column in columns.items():
        column.update(peers(count))
        torch.cuda.empty_cache()
    print(f"\n| {runs[0]['device']}, {unit} | " + " | ".join(f"{count // 1024}K" for count in columns) + " |")
    print("|---" * (len(columns) + 1) + "|")
    for name in next(iter(columns.values())):
        print(f"| {name} | " + " | ".join(f"{column[name]:.4g}" for column in columns.values()) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/keysieve", help="the keysieve to time")
    parser.add_argument("--attention-keys", default="8K,32K,128K,512K,2M", help="multiples of 1K; empty for none")
    parser.add_argument("--indexer-keys", default="128K,512K,1M", help="at least 4K; empty for none")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    if options.attention_keys:
        print_table(options.program, "gen:needle", "binarypc,quest,topk,dense", options.attention_keys, attention_peers)
    if options.indexer_keys:
        print_table(options.program, "gen:indexer", "dosa,litetopk,indexer", options.indexer_keys, indexer_peers)


if __name__ == "__main__":
    main()
