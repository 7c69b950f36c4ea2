"""keysieve.ops beside the strongest indexer at hand, on the same tensors: a chunk, a decode step and a whole prompt."""

import functools
import sys
from collections.abc import Sequence

import torch
from keysieve import ops
from torch import Tensor

from .clock import Step, cold_microseconds, on_gpu, print_table, spell_keys, sustained_milliseconds, wall_seconds
from .indexer_inputs import ChunkTensors, IndexerLayer, chunk_rows
from .indexer_peer import DeepGemm, Peer, Selection
from .presets import Model

TOP_K, STEP_KEYS, STEP_COPIES, SEEDS, CHECKED_CHUNKS = 2048, 1 << 20, 4, 3, 8
Column = dict[str, float | str]


class Differences:
    """Counts the peer's keys that keysieve did not select, and finds how far from a tie the furthest of them is.

    A key's distance from the row's cutoff, both by the peer's scores, is taken as a share of the sum of the magnitudes
    of its heads' terms. Adding those up in fp32 in another order can move a score by `heads` times 2^-24 of that sum.
    """

    def __init__(self) -> None:
        self.count, self.total, self.widest = 0, 0, 0.0

    def add(self, chunk: ChunkTensors, ours: Tensor, selection: Selection) -> None:
        theirs, scores = selection
        theirs = torch.nn.functional.pad(theirs, (0, ours.shape[1] - theirs.shape[1]), value=-1)
        self.total += int((theirs >= 0).sum())
        for row in (ours.sort().values != theirs.sort().values).any(1).nonzero()[:, 0].tolist():
            missed = theirs[row][~torch.isin(theirs[row], ours[row])]
            keys = torch.cat([missed, ours[row][~torch.isin(ours[row], theirs[row])]]).long()
            cutoff = scores[row, : int(chunk.ke[row])].topk(ours.shape[1]).values[-1]
            places = keys + chunk.ks[row]
            dots = chunk.q[row].float() @ chunk.kv[0].view(torch.uint8)[places].view(chunk.q.dtype).float().T
            magnitudes = chunk.weights[row].abs() @ dots.relu() * chunk.kv[1][places]
            self.count += len(missed)
            self.widest = max(self.widest, float(((scores[row, keys] - cutoff).abs() / magnitudes).max()))

    def rows(self, peer: Peer, heads: int) -> Column:
        if isinstance(peer, DeepGemm) and self.widest > heads * 2**-24:
            sys.exit(f"a key differs from {peer.name}'s by {self.widest:.1e} of its terms, which is more than rounding")
        return {"IDs that differ": f"{self.count:,} of {self.total:,}", "Their widest gap": f"{self.widest:.1e}"}


def _tuned_plan(layer: IndexerLayer, tokens: int, top_k: int) -> tuple[ops.IndexerPlan, float]:
    """Also gives the seconds that tuning took."""
    plan, chunk = ops.IndexerPlan(), layer.chunk(tokens, for_tuning=True)
    return plan, wall_seconds(lambda: plan.tune(*chunk, top_k))


def _warm_up(peer: Peer, layer: IndexerLayer, top_k: int) -> None:
    """Loads both sides' kernels, and lets the peer compile its own."""
    tokens = min(len(layer.k) * layer.pool, 1 << 17)
    ops.indexer_topk(*layer.chunk(tokens), top_k, plan=_tuned_plan(layer, tokens, top_k)[0])
    peer.select(layer.chunk(tokens), top_k)


def _time_chunk(peer: Peer, layer: IndexerLayer, keys: int) -> Column:
    chunk = layer.chunk(keys)
    plan, tuning = _tuned_plan(layer, keys, TOP_K)
    ours = functools.partial(ops.indexer_topk, *chunk, TOP_K, plan=plan)
    theirs = functools.partial(peer.select, chunk, TOP_K)
    differences = Differences()
    differences.add(chunk, ours(), theirs())
    peer_time, own_time = sustained_milliseconds(theirs), sustained_milliseconds(ours)
    column: Column = {peer.name: peer_time, "keysieve": own_time, "Speedup": peer_time / own_time}
    column |= {"Tuning, once": tuning * 1000, "Heads retained": str(plan.retained)}
    return column | differences.rows(peer, chunk.q.shape[1])


def compare_chunks(program: str, peer: Peer, all_heads: Sequence[int], all_keys: Sequence[int]) -> None:
    columns = {}
    for heads in all_heads:
        layer = IndexerLayer(program, heads, max(all_keys))
        _warm_up(peer, layer, TOP_K)
        for keys in all_keys:
            columns[f"{spell_keys(keys)} x {heads}"] = _time_chunk(peer, layer, keys)
            torch.cuda.empty_cache()
    print_table(f"A chunk of {chunk_rows():,} queries, ms, by keys and heads", columns)


def _time_step(peer: DeepGemm, layer: IndexerLayer, requests: int) -> Column:
    steps = [layer.paged_step(requests) for _ in range(STEP_COPIES)]
    ours = [functools.partial(ops.indexer_topk_paged, *step, TOP_K) for step in steps]
    theirs = [peer.plan_step(step, TOP_K) for step in steps]
    lengths = steps[0].context_lens[:, 0]
    unpaged = ChunkTensors(layer.q, (layer.k, layer.k_scale), layer.weights, lengths.cumsum(0) - lengths, lengths)
    differences = Differences()
    differences.add(unpaged, ours[0](), theirs[0]())
    peer_time, own_time = cold_microseconds(theirs), cold_microseconds(ours)
    column: Column = {peer.name: peer_time, "keysieve": own_time, "Speedup": peer_time / own_time}
    return column | differences.rows(peer, layer.q.shape[1])


def compare_steps(program: str, peer: DeepGemm, all_heads: Sequence[int], batches: Sequence[int]) -> None:
    columns = {}
    for heads in all_heads:
        layer = IndexerLayer(program, heads, STEP_KEYS)
        for batch in batches:
            columns[f"{batch} x {spell_keys(STEP_KEYS // batch)} x {heads}"] = _time_step(peer, layer, batch)
    print_table("A paged decode step, us, by requests, keys and heads", columns)


def _measure(largest: Step, work: Step, held: int) -> tuple[float, float | str]:
    """The work's seconds, and the GiB at its peak: what it allocates, and `held` bytes.

    Its largest call goes first, as in a server's warm-up. Otherwise each chunk would ask the driver for more.
    """
    if not on_gpu():
        return wall_seconds(work), "not measured"
    torch.cuda.empty_cache()
    largest()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    seconds = wall_seconds(work)
    return seconds, (torch.cuda.max_memory_allocated() - before + held) / 2**30


def _time_prompt(program: str, peer: Peer, model: Model, tokens: int) -> Column:
    """Every chunk from the prompt's start goes through every layer. Each layer has its own keys and tuning."""
    keys, top_k = tokens // model.pool, model.top_k
    layers = [IndexerLayer(program, model.heads, keys, 1 + i % SEEDS, model.pool) for i in range(model.layers)]
    _warm_up(peer, layers[0], top_k)
    plans, tunings = zip(*(_tuned_plan(layer, min(tokens, 1 << 15), top_k) for layer in layers), strict=True)
    ends = range(chunk_rows(), tokens + 1, chunk_rows())
    calls = [(layer.chunk(end), plan) for end in ends for layer, plan in zip(layers, plans, strict=True)]

    def ours() -> None:
        for chunk, plan in calls:
            ops.indexer_topk(*chunk, top_k, plan=plan)

    def theirs() -> None:
        for chunk, _ in calls:
            peer.select(chunk, top_k)

    key_bytes = sum(layer.k.nbytes + layer.k_scale.nbytes for layer in layers)
    last, last_plan = calls[-1]
    peer_seconds, peer_peak = _measure(lambda: peer.select(last, top_k), theirs, key_bytes)
    own_seconds, own_peak = _measure(lambda: ops.indexer_topk(*last, top_k, plan=last_plan), ours, key_bytes)
    differences = Differences()
    for chunk, plan in calls[:: -max(len(calls) // CHECKED_CHUNKS, 1)]:
        differences.add(chunk, ops.indexer_topk(*chunk, top_k, plan=plan), peer.select(chunk, top_k))
    own_seconds += sum(tunings)
    column: Column = {"Layers": str(model.layers), f"{peer.name}, s": peer_seconds, "keysieve, s": own_seconds}
    column |= {"Of that, tuning, ms": 1000 * sum(tunings), "Speedup": peer_seconds / own_seconds}
    column |= {f"Peak of {peer.name}, GiB": peer_peak, "Peak of keysieve, GiB": own_peak}
    return column | differences.rows(peer, model.heads)


def compare_prompts(program: str, peer: Peer, models: dict[str, Model], tokens: int) -> None:
    columns = {name: _time_prompt(program, peer, model, tokens) for name, model in models.items()}
    print_table(f"A whole prompt of {spell_keys(tokens)} tokens", columns)
