"""Plan files: a setting for a whole model, with exceptions by layer. docs/reference/formats.md gives the format."""

import json
import os
from pathlib import Path
from typing import Any

from ..errors import BadInputError
from ..library import Params, spell_params

FORMAT = "keysieve-plan"
VERSION = 1


def read_plan(path: str | os.PathLike[str], overrides: Params | None = None) -> tuple[Params, dict[int, Params]]:
    """The model's parameters, and the whole parameters of each layer that is an exception.

    `overrides` replace the model's. A layer inherits the model's parameters unless it names another method.
    """
    try:
        plan = json.loads(Path(path).read_text(encoding="utf-8-sig"), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise BadInputError(f"cannot read the plan {path}: {error.strerror}") from error
    except ValueError as error:
        raise BadInputError(f"the plan {path} is not valid JSON: {error}") from error
    if not isinstance(plan, dict) or plan.get("format") != FORMAT:
        raise BadInputError(f'{path} is not a plan: it lacks "format": "{FORMAT}"')
    if plan.get("version") != VERSION:
        raise BadInputError(f"the plan {path} has version {plan.get('version')!r}, and this keysieve reads {VERSION}")
    if unknown := sorted(plan.keys() - {"format", "version", "params", "layers"}):
        raise BadInputError(f'the plan {path} has an unknown field "{unknown[0]}"')
    params = _read_params(plan.get("params", {}), f'"params" of {path}') | spell_params(overrides or {})
    if "script" in params and "script" not in (overrides or {}):
        raise BadInputError(f"the plan {path} would run {params['script']}; to allow that, name it with script= too")
    layers = plan.get("layers", {})
    if not isinstance(layers, dict) or not all(name.isdecimal() for name in layers):
        raise BadInputError(f'"layers" of {path} must be an object whose names are layer numbers')
    return params, {
        int(name): _inherit(params, _read_params(own, f"layer {name} of {path}")) for name, own in layers.items()
    }


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f'"{repeated[0]}" is given twice')
    return dict(pairs)


def _read_params(params: Any, place: str) -> dict[str, str]:
    if not isinstance(params, dict) or not all(type(value) in (str, int, float) for value in params.values()):
        raise BadInputError(f"{place} must be an object of strings and numbers")
    return spell_params(params)


def _method_of(params: dict[str, str]) -> str:
    return params.get("method", "binarypc").strip().lower().replace("_", "-")


def _inherit(params: dict[str, str], own: dict[str, str]) -> Params:
    if "script" in own:
        raise BadInputError('"script" is for the whole model, and not for one layer')
    if _method_of(params | own) != _method_of(params):
        params = {name: value for name, value in params.items() if name == "backend"}
    return params | own
