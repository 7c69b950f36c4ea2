"""keysieve train-spotlight: learns each query head's hash for --method spotlight.

y = x + silu(x W1 + b1) and code = sign(y + y W2 + b2). Training replaces the sign by 64x / (1 + 64|x|), and asks that
each of a query's true top 2% agree with it on more bits than each other key does.
"""

import os
import re
import sys
from argparse import Namespace
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from .capture import refuse_inputs, write_whole
from .errors import BadInputError

SHARPNESS, MARGIN, TOP_SHARE = 64, 3, 0.02
QUERIES, KEYS, RIVALS = 32, 2048, 256  # of one step

Example = tuple[Tensor, Tensor]  # queries [heads, count, dim] and keys [kv_heads, count, dim]


def find_layers(path: Path) -> dict[int, str]:
    """The prefix of each layer's tensors."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            names, layout = set(file.keys()), (file.metadata() or {}).get("layout")
    except (OSError, safetensors.SafetensorError) as error:
        raise BadInputError(f"cannot read {path}: {error}") from error
    found = [match for name in names if (match := re.fullmatch(r"(layers\.(\d+)\.|)q", name))]
    layers = {int(match[2] or 0): match[1] for match in found if f"{match[1]}k" in names}
    if not layers or layout != "heads-first":
        raise BadInputError(f"{path} is not an attention workload from 'keysieve capture' or 'keysieve generate'")
    return layers


def read_example(path: Path, prefix: str, held_out: int) -> Example:
    with safetensors.safe_open(path, "pt") as file:
        q, k = (file.get_tensor(prefix + name) for name in "qk")
    if q.dim() == 4:
        q, k = q[0], k[0]
    if q.dim() != 3 or k.dim() != 3 or q.shape[2] != k.shape[2] or len(q) % max(len(k), 1):
        raise BadInputError(f"the queries and keys of {path} do not fit each other")
    if min(q.shape[1], k.shape[1] - 1) <= held_out:
        raise BadInputError(f"{path} has nothing left to train on; lower --hold-out")
    return q[:, : q.shape[1] - held_out], k[:, : k.shape[1] - held_out]


def soft_codes(weights: dict[str, Tensor], x: Tensor) -> Tensor:
    y = x + torch.nn.functional.silu(x @ weights["w1"] + weights["b1"][:, None])
    z = SHARPNESS * (y + y @ weights["w2"] + weights["b2"][:, None])
    return z / (1 + z.abs())


def ranking_loss(weights: dict[str, Tensor], example: Example, device: torch.device) -> Tensor:
    q, k = (
        rows[:, torch.randperm(rows.shape[1])[:most]].to(device, torch.float32)
        for rows, most in zip(example, (QUERIES, KEYS), strict=True)
    )
    k = k.repeat_interleave(len(q) // len(k), 0)
    agreement = (soft_codes(weights, q) @ soft_codes(weights, k).mT).gather(2, (q @ k.mT).argsort(2, descending=True))
    top = max(1, round(TOP_SHARE * k.shape[1]))
    rivals = agreement[:, :, top + torch.randperm(k.shape[1] - top)[:RIVALS]]
    return -torch.nn.functional.logsigmoid(agreement[..., :top, None] - rivals[..., None, :] - MARGIN).mean()


def train(examples: list[Example], steps: int, device: torch.device) -> dict[str, Tensor]:
    heads, _, dim = examples[0][0].shape
    if any((len(q), q.shape[2]) != (heads, dim) for q, _ in examples):
        raise BadInputError("the workloads differ in their heads or dimension")
    weights = {f"w{i}": torch.randn(heads, dim, dim) * 0.1 / dim**0.5 for i in (1, 2)}
    weights |= {f"b{i}": torch.zeros(heads, dim) for i in (1, 2)}
    weights = {name: tensor.to(device).requires_grad_() for name, tensor in weights.items()}
    optimiser = torch.optim.Adam(weights.values(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, max(steps, 1))
    for step in range(steps):
        optimiser.zero_grad()
        torch.autograd.backward(ranking_loss(weights, examples[step % len(examples)], device))
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimiser.step()
        schedule.step()
    return {name: tensor.detach().cpu() for name, tensor in weights.items()}


def run(arguments: Namespace) -> None:
    if not os.access(arguments.output.parent, os.W_OK) or arguments.output.is_dir():
        raise BadInputError(f"cannot write {arguments.output}")
    paths = [
        path
        for given in arguments.workloads
        for path in (sorted(given.glob("*.safetensors")) or [given] if given.is_dir() else [given])
    ]
    refuse_inputs([arguments.output], paths)
    prefixes = {path: find_layers(path) for path in paths}
    layers = arguments.layer or sorted(prefixes[paths[0]])
    for path, found in prefixes.items():
        if missing := set(layers) - set(found):
            raise BadInputError(f"{path} has no layer {min(missing)}")
    torch.manual_seed(arguments.seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    tensors: dict[str, Tensor] = {}
    for place, layer in enumerate(layers):
        print(f"[{place + 1}/{len(layers)}] layer {layer}", file=sys.stderr)
        examples = [read_example(path, prefixes[path][layer], arguments.hold_out) for path in paths]
        tensors |= {f"layers.{layer}.{name}": part for name, part in train(examples, arguments.steps, device).items()}
    write_whole(arguments.output, tensors, {"format": "keysieve-spotlight", "version": "1"})
