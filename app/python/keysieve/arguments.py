"""The flags of the commands that run a model. This module loads without PyTorch, so that help is instant."""

import argparse
import functools
import math
import re
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item", int, Fraction)
MOST_LISTED = 4096
TASKS = ("single", "multikey", "multivalue")


def decimal(text: str) -> Fraction:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text):
        raise ValueError(text)
    return Fraction(text)


def count(text: str) -> int:
    """Reads 2048, 2K or 1M."""
    unit = {"K": 1 << 10, "M": 1 << 20}.get(text[-1:].upper())
    value = decimal(text[:-1]) * unit if unit else Fraction(int(text))
    if value < 0 or value.denominator != 1:
        raise ValueError(text)
    return math.floor(value)


def share(text: str) -> Fraction:
    """Reads 50% or 0.5."""
    value = decimal(text[:-1]) / 100 if text.endswith("%") else decimal(text)
    if not 0 <= value <= 1:
        raise ValueError(text)
    return value


def spell_share(value: Fraction) -> str:
    return f"{float(value * 100):.7f}".rstrip("0").rstrip(".") + "%"


def expand_range(text: str, read: Callable[[str], Item], usual_step: Item) -> list[Item]:
    """Reads 1..8, 0%..100%:25% or 1K..64K:x2, as the program's other commands do."""
    span, _, step = text.partition(":")
    value, last = map(read, span.split(".."))
    factor, gap = (count(step[1:]), 0) if step.startswith("x") else (1, read(step) if step else usual_step)
    values: list[Item] = []
    while value <= last and len(values) <= MOST_LISTED:
        values.append(value)
        value = value * factor + gap
    if not 0 < len(values) <= MOST_LISTED:
        raise ValueError(text)
    return values


def list_of(read: Callable[[str], Item], usual_step: Item) -> Callable[[str], list[Item]]:
    """A reader of values and ranges between commas. It sorts them and drops repeats."""

    def read_list(text: str) -> list[Item]:
        parts = [expand_range(part, read, usual_step) if ".." in part else [read(part)] for part in text.split(",")]
        return sorted({value for part in parts for value in part})

    read_list.__name__ = f"list of {read.__name__}s"  # argparse names the type by this
    return read_list


counts, shares = list_of(count, 1), list_of(share, Fraction(1, 100))


def add_capture_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face name or a folder")
    add("--text", type=Path, action="append", default=[], metavar="FILE", help="UTF-8 text; may be repeated")
    add("--device", help="a PyTorch device, or auto for all the GPUs (cuda if there is one)")
    add("--dtype", choices=("fp32", "fp16", "bf16"), help="to run the model in (fp32 on the CPU, else its own)")
    add("-o", "--output", required=True, metavar="PATH", help="a file for one prompt, or a folder for several")
    add("--task", choices=TASKS, help="hides needles; without it, --text is recorded as it is (single)")
    add("--keys", type=counts, metavar="A,B", help="prompt lengths in tokens (4K, or what the model takes)")
    add("--depth", type=shares, default="50%", metavar="A,B", help="needle depths (%(default)s)")
    add("--seed", type=count, default=1, help="seed of the needles and the filler (%(default)s)")
    add("--layer", type=counts, metavar="3,5..7", help="layers to record (all)")
    add("--kv-head", type=counts, metavar="0,2", help="KV heads to record, with their query heads (all)")
    add("--queries", type=count, default=256, help="last prompt queries to record (%(default)s)")
    add("--new-tokens", type=count, help="most tokens to generate (what the answer needs; 0 without needles)")
    store_help = "type in the file (the model's, but bf16 for fp32); fp8 rotates and rounds an indexer as serving does"
    add("--store", choices=("fp32", "fp16", "bf16", "fp8"), help=store_help)
    add("--indexer", action="store_true", help="records the indexer of a DeepSeek-V3.2 or GLM style model")


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workloads", type=Path, nargs="+", metavar="WORKLOAD", help="files or folders from 'keysieve capture'")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the file to write, for --hash-weights")
    add("--layer", type=counts, metavar="3,5..7", help="layers to train (all)")
    add("--steps", type=count, default=500, help="gradient steps for each layer (%(default)s)")
    add("--hold-out", type=count, default=64, help="last queries and keys to leave for scoring (%(default)s)")
    add("--seed", type=count, default=1, help="seed of the weights and the batches (%(default)s)")


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="keysieve")
    # The next new flag would make an abbreviation ambiguous, and so break a script.
    add_command = functools.partial(parser.add_subparsers(dest="command", required=True).add_parser, allow_abbrev=False)
    add_capture_flags(add_command("capture", description="Records a model's queries, keys and values."))
    add_command("serve", description="Answers the program's requests for runs of a model.")
    setup = add_command("setup", description="Makes a Python environment for models, unless there is one.")
    setup.add_argument("--check", action="store_true", help="installs nothing, and fails if something is missing")
    add_training_flags(add_command("train-spotlight", description="Trains the hash of --method spotlight."))
    return parser.parse_args(words)
