"""A decode step of attention: keysieve bench beside SDPA, exact top-k and Quest in PyTorch, on Gaussian inputs."""

import json
import subprocess

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .clock import GRAPH_STEPS, ROTATION_BYTES, cold_microseconds, on_gpu, print_table, spell_keys

HEADS, KV_HEADS, DIM, PAGE, SHARE = 32, 8, 128, 16, 0.02


class AttentionLayer:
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


def make_layers(keys: int, dtype: torch.dtype) -> list[AttentionLayer]:
    copies = ROTATION_BYTES // (2 * dtype.itemsize * KV_HEADS * keys * DIM)
    return [AttentionLayer(keys, dtype) for _ in range(max(1, min(GRAPH_STEPS, copies)))]


def attention_peers(keys: int) -> dict[str, float]:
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


def compare_steps(program: str, keys: str) -> None:
    command = [program, "bench", "gen:needle", "--backend", "cuda" if on_gpu() else "cpu", "--heads", str(HEADS)]
    command += ["--method", "binarypc,quest,topk,dense", "--keys", keys, "--json"]
    runs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    columns: dict[int, dict[str, float]] = {}
    for run in runs:
        columns.setdefault(run["params"]["keys"], {})[f"keysieve {run['method']}"] = float(run["timings"]["step_us"])
    for count, column in columns.items():
        column.update(attention_peers(count))
        torch.cuda.empty_cache()
    print_table(f"{runs[0]['device']}, us", {spell_keys(count): column for count, column in columns.items()})
