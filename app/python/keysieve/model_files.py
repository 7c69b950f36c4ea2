"""What a model's files say before it is loaded. This module needs no PyTorch, so that bad flags are refused at once."""

import functools
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import BadInputError

# These kinds of RoPE scaling multiply the length that a model was trained on by their factor.
STRETCHING_ROPES = ("linear", "dynamic", "yarn")


@functools.cache
def _downloaded_config(name: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(name, "config.json"))
    except Exception as error:  # The hub's client raises many unrelated kinds.
        raise BadInputError(f"cannot load the model {name}: it is no folder, and the hub says: {error}") from error


def read_config(name: str) -> dict[str, Any]:
    """The config.json of a folder, or of a model on the hub."""
    path = Path(name, "config.json") if Path(name).exists() else _downloaded_config(name)
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise BadInputError(f"cannot load the model {name}: {error}") from error


def version(name: str) -> str:
    """A text that changes with the model: its commit on the hub, or the sizes and times of a folder's files."""
    if not Path(name).is_dir():
        return _downloaded_config(name).parent.name
    kinds = (".json", ".safetensors", ".bin", ".model", ".jinja")
    states = {
        path.name: path.stat() for path in sorted(Path(name).iterdir()) if path.suffix in kinds and path.is_file()
    }
    return repr([(file, state.st_size, state.st_mtime_ns) for file, state in states.items()])


def rope_parameters(config: Mapping[str, Any]) -> dict[str, Any]:
    """The model's RoPE scaling, always with its `rope_type`."""
    text = config.get("text_config") or config
    rope = text.get("rope_parameters") or text.get("rope_scaling") or {}
    return {"rope_type": rope.get("type", "default"), **rope}


def context_limit(config: Mapping[str, Any]) -> int:
    """The most tokens that a prompt and its reply may have together."""
    text = config.get("text_config") or config
    stated = text.get("max_position_embeddings") or text.get("n_positions")
    if not stated:
        return sys.maxsize
    rope = rope_parameters(config)
    if rope["rope_type"] not in STRETCHING_ROPES:
        return int(stated)
    trained = rope.get("original_max_position_embeddings") or stated
    return int(max(stated, trained * (rope.get("factor") or 1)))
