"""What a shape will need, what the devices have, and the most that they held."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers.cache_utils import StaticCache, StaticLayer

from ..ops import Shape
from ..ops.handle import Handle
from ..session import Method

# For activations, graphs and the scratch memory of an index's fit.
WORKING_BYTES = {"cuda": 2 << 30, "cpu": 256 << 20}
SAMPLE_SECONDS = 0.002


def spell_bytes(size: float) -> str:
    return f"{size / (1 << 30):.1f} GiB"


@dataclass(frozen=True)
class Need:
    weights: int
    cache: int
    index: int
    working: int

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.index + self.working

    def __str__(self) -> str:
        weights, cache, index, working = map(spell_bytes, (self.weights, self.cache, self.index, self.working))
        parts = f"{weights} of weights, {cache} of KV cache, {index} of index and {working} to work in"
        return f"{spell_bytes(self.total)} ({parts})"


def estimate(skeleton: Any, device: torch.device, batch: int, capacity: int, method: Method) -> Need:
    """`skeleton` is the model on the meta device, where it takes no memory."""
    config = skeleton.config.get_text_config()
    heads = config.num_attention_heads
    kv_heads = getattr(config, "num_key_value_heads", None) or heads
    dim = getattr(config, "qk_head_dim", None) or getattr(config, "head_dim", None) or config.hidden_size // heads
    latent = getattr(config, "kv_lora_rank", None)
    token_elements = latent + config.qk_rope_head_dim if latent else 2 * kv_heads * dim
    cache = index = 0
    for number, layer in enumerate(StaticCache(config=config, max_cache_len=capacity).layers):
        if not isinstance(layer, StaticLayer):
            continue
        cache += batch * layer.max_cache_len * token_elements * skeleton.dtype.itemsize
        shape = Shape(
            device=device,
            dtype=skeleton.dtype,
            heads=heads,
            kv_heads=kv_heads,
            dim=dim,
            slots=batch,
            max_keys=layer.max_cache_len,
            layer=number,
            layer_count=config.num_hidden_layers,
        )
        index += Handle(shape, method.layers.get(number, method.params)).info.index_bytes
    weights = sum(parameter.nbytes for parameter in skeleton.parameters())
    return Need(weights, cache, index, WORKING_BYTES[device.type])


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.mem_get_info(device)[0])
    available = int(re.findall(r"MemAvailable:\s*(\d+) kB", Path("/proc/meminfo").read_text())[0]) << 10
    return min([available, *(limit - _used_bytes(device) for limit in _control_group_limits())])


def _control_group_limits() -> Iterator[int]:
    """Those of a container or a Slurm job, and of the groups above it."""
    for controller, group in re.findall(r"^\d+:(|memory):/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
        for folder in (Path(group), *Path(group).parents):
            path = Path("/sys/fs/cgroup", controller, folder, "memory.limit_in_bytes" if controller else "memory.max")
            if path.exists() and (text := path.read_text().strip()).isdigit():
                yield int(text)


def _used_bytes(device: torch.device) -> int:
    """All of a GPU's memory that is in use, or the process's resident memory."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        return int(total - free)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class Peak:
    """Asks the devices and not PyTorch, which does not see what the library allocates while it builds an index."""

    def __init__(self, devices: list[torch.device]) -> None:
        self._devices = devices
        self.bytes = 0

    def sample(self) -> None:
        self.bytes = max(self.bytes, sum(map(_used_bytes, self._devices)))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(SAMPLE_SECONDS):
                self.sample()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
