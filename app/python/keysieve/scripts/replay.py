"""Answers the program's request "script": all the steps of one request of a recorded layer.

The request's `file` holds these arrays, one after another, in fp32 and then int32:

    k [kv_heads, keys, dim], v [kv_heads, keys, value_dim], the earlier queries [kv_heads, group, earlier, dim],
    the steps' queries [steps, kv_heads, group, dim], and how many keys each step has [steps]

It is overwritten with the lists [steps, lists, width] in int32 and, from a script that attends, the outputs
[steps, kv_heads, group, value_dim] in fp32. The reply gives that `width`.

engine/replay/script_replay.c is the other side.
"""

import math
from pathlib import Path
from typing import Any

import numpy
import torch

from ..session import Session
from . import script as scripts
from .request import Choice, Rules, ScriptedRequest


def _read_arrays(path: Path, sizes: dict[str, int]) -> tuple[list[torch.Tensor], list[int]]:
    kv_heads, group, keys, dim = sizes["kv_heads"], sizes["group"], sizes["keys"], sizes["dim"]
    shapes = (
        (kv_heads, keys, dim),
        (kv_heads, keys, sizes["value_dim"]),
        (kv_heads, group, sizes["earlier"], dim),
        (sizes["steps"], kv_heads, group, dim),
    )
    with path.open("rb") as file:
        arrays = [torch.from_numpy(numpy.fromfile(file, numpy.float32, math.prod(each))).view(each) for each in shapes]
        return arrays, numpy.fromfile(file, numpy.int32, sizes["steps"]).tolist()


def answer(request: dict[str, Any], session: Session) -> dict[str, Any]:
    script = scripts.load(request["script"])
    if "file" not in request:
        return {"bytes_per_key": script.bytes_per_key, "attends": script.attends}
    path, scale = Path(request["file"]), request["scale"]
    (k, v, earlier, queries), ends = _read_arrays(path, request["sizes"])
    scripted = ScriptedRequest(script, Rules(**request["rules"]), request["sizes"]["prompt_keys"], earlier * scale)
    choices: list[Choice] = []
    for q, end in zip(queries * scale, ends, strict=True):
        session.report("step", len(choices) / len(ends))
        choices.append(scripted.step(q, k[:, :end], v[:, :end]))
    width = max(choice.keys.shape[1] for choice in choices)
    with path.open("wb") as file:
        for choice in choices:
            padded = torch.nn.functional.pad(choice.keys, (0, width - choice.keys.shape[1]), value=-1)
            file.write(padded.int().numpy().tobytes())
        file.writelines(choice.output.numpy().tobytes() for choice in choices if choice.output is not None)
    return {"width": width}
