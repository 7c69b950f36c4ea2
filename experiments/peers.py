#!/usr/bin/env python3
"""Times keysieve beside its peers, on the same GPU or cores, and prints Markdown tables.

Attention's peers are SDPA, exact top-k and Quest in PyTorch. The indexer's is DeepGEMM with FlashInfer's top-k if both
are installed, and otherwise PyTorch. It gets the very tensors that keysieve gets, and their keys are compared. All data
is generated. With --batch, --prompt or --preset it prints only the tables that are asked for.
"""

import argparse
import os
import sys
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).resolve().parents[1] / "app/python"))

from peer_timing import attention, indexer
from peer_timing.indexer_inputs import chunk_rows
from peer_timing.indexer_peer import DeepGemm, strongest_peer
from peer_timing.presets import PRESETS, Model

USUAL = {
    "cuda": {"attention_keys": "8K,32K,128K,512K,2M", "indexer_keys": "128K,512K,1M"},
    "cpu": {"attention_keys": "8K,32K,128K", "indexer_keys": "128K"},
}
UNITS = {"K": 1 << 10, "M": 1 << 20}


def counts(text: str) -> list[int]:
    words = text.upper().replace(",", " ").split()
    return [int(word[:-1]) * UNITS[word[-1]] if word[-1] in UNITS else int(word) for word in words]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--program", default="build/keysieve", help="the keysieve to time")
    add("--backend", choices=USUAL, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--attention-keys", help="times attention's step at these multiples of 1K; empty for none")
    add("--indexer-keys", help="times the indexer's chunk at these lengths, from 4K up; empty for none")
    add("--batch", type=counts, help="times its paged step over 1M keys in all, for so many requests; needs DeepGEMM")
    add("--prompt", help="times every chunk of a prompt of so many tokens, a multiple of 4K")
    add("--heads", type=counts, default=[32], help="of the indexer (32)")
    add("--preset", nargs="+", choices=PRESETS, help="--prompt (128K) goes through all of these models' indexers")
    return parser


def read_options() -> argparse.Namespace:
    parser = make_parser()
    options = parser.parse_args()
    if options.backend == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.set_default_device(options.backend)
    names_tables = options.batch or options.prompt or options.preset
    options.is_usual = not names_tables and options.attention_keys is None and options.indexer_keys is None
    for name, usual in USUAL[options.backend].items():
        if getattr(options, name) is None and not names_tables:
            setattr(options, name, usual)
    if options.is_usual and options.backend == "cuda":
        options.prompt = "1M"
    try:
        options.indexer_keys = counts(options.indexer_keys or "")
        options.prompt = counts(options.prompt or ("128K" if options.preset else ""))
    except ValueError:
        parser.error("--indexer-keys and --prompt take counts, such as 128K,1M")
    if any(count < chunk_rows() for count in options.indexer_keys):
        parser.error(f"a chunk has {chunk_rows()} queries, and needs as many keys")
    if any(count < 1 or count % chunk_rows() for count in options.prompt):
        parser.error(f"a prompt is whole chunks of {chunk_rows()} tokens")
    if any(count not in [1 << power for power in range(9)] for count in options.batch or []):
        parser.error("--batch takes powers of two up to 256")
    return options


def main() -> None:
    options = read_options()
    program = os.environ["KEYSIEVE_PROGRAM"] = options.program  # The package loads the library beside it.
    if options.attention_keys:
        attention.compare_steps(program, options.attention_keys)
    if not (options.indexer_keys or options.batch or options.prompt):
        return
    peer = strongest_peer()
    if options.indexer_keys:
        indexer.compare_chunks(program, peer, options.heads, options.indexer_keys)
    if isinstance(peer, DeepGemm) and (options.batch or options.is_usual):
        indexer.compare_steps(program, peer, options.heads, options.batch or [1, 8])
    elif options.batch:
        sys.exit("--batch needs a GPU, DeepGEMM and FlashInfer")
    presets = {name: PRESETS[name] for name in options.preset or []}
    for tokens in options.prompt:
        indexer.compare_prompts(program, peer, presets or {f"{n} heads": Model(n) for n in options.heads}, tokens)


if __name__ == "__main__":
    main()
