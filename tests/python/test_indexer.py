"""keysieve.ops' indexer against plain PyTorch."""

import keysieve
import pytest
import torch
from generation import DEVICES
from keysieve import ops

FP8 = torch.float8_e4m3fn
PAGE = 64


def grid(*shape):
    """Small multiples of a half, whose products add up exactly on any device."""
    return torch.randint(-4, 5, shape) / 2


def make_chunk(device, rows=9, keys=300, heads=32, dim=128, dtype=FP8, seed=0):
    torch.manual_seed(seed)
    q, k = grid(rows, heads, dim).to(device, dtype), grid(keys, dim).to(device, dtype)
    scales, weights = (2.0 ** torch.randint(-1, 2, (keys,))).to(device), grid(rows, heads).to(device)
    ks, ke = (torch.randint(0, keys, (rows,), dtype=torch.int32).to(device) for _ in range(2))
    return q, (k, scales), weights, ks // 3, ke


def plain_topk(q, kv, weights, ks, ke, top_k):
    scores = (weights[:, None] @ (q.float() @ kv[0].float().T).relu())[:, 0] * kv[1]
    result = torch.full((len(q), top_k), -1, dtype=torch.int32, device=q.device)
    for row, (start, end) in enumerate(zip(ks.tolist(), ke.tolist(), strict=True)):
        best = scores[row, start:end].sort(descending=True, stable=True).indices[:top_k]
        result[row, : len(best)] = best.sort().values + start
    return result


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [FP8, torch.bfloat16])
def test_a_chunk_gets_the_keys_of_full_scoring(device, dtype):
    chunk = make_chunk(device, dtype=dtype)
    for plan in (None, ops.IndexerPlan({"retained": 14}), ops.IndexerPlan({"method": "indexer"})):
        assert torch.equal(ops.indexer_topk(*chunk, 40, plan=plan), plain_topk(*chunk, 40))
    compiled = torch.compile(ops.indexer_topk, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*chunk, 40, plan=plan), plain_topk(*chunk, 40))


@pytest.mark.parametrize("device", DEVICES)
def test_views_and_empty_chunks(device):
    q, (k, scales), weights, ks, ke = make_chunk(device, heads=3, dim=20)
    views = q[1::2], (k[1:], scales[1:]), weights[1::2], ks[1::2], ke[1::2]
    assert torch.equal(ops.indexer_topk(*views, 7), plain_topk(*views, 7))
    assert ops.indexer_topk(q, (k[:0], scales[:0]), weights, ks, ke, 7).tolist() == [[-1] * 7] * len(q)
    assert ops.indexer_topk(q[:0], (k, scales), weights[:0], ks[:0], ke[:0], 7).shape == (0, 7)


def make_step(device, requests=3, tokens=2, pages=5):
    """A paged step, and the same as a chunk whose requests lie end to end."""
    q, (k, scales), weights, _, _ = make_chunk(device, requests * tokens, requests * pages * PAGE)
    in_order = torch.cat([part.view(torch.uint8).view(requests * pages, -1) for part in (k, scales)], 1)
    table = torch.randperm(requests * pages).to(device)
    padded = torch.zeros(requests * pages, in_order.shape[1] + 256, dtype=torch.uint8, device=device)
    padded[table, :-256] = in_order
    cache = padded[:, :-256].unflatten(1, (PAGE, 1, -1))
    lengths = torch.randint(0, pages * PAGE, (requests, tokens), dtype=torch.int32).to(device)
    starts = (torch.arange(requests * tokens, device=device) // tokens * pages * PAGE).int()
    step = q.unflatten(0, (requests, tokens)), cache, weights, lengths, table.int().view(requests, pages)
    return step, (q, (k, scales), weights, starts, starts + lengths.flatten())


@pytest.mark.parametrize("device", DEVICES)
def test_a_paged_step_gives_positions_in_each_request(device):
    step, chunk = make_step(device)
    expected = plain_topk(*chunk, 100)
    expected = torch.where(expected < 0, -1, expected - chunk[3][:, None])
    assert torch.equal(ops.indexer_topk_paged(*step, 100), expected)
    assert torch.equal(torch.compile(ops.indexer_topk_paged, fullgraph=True, backend="aot_eager")(*step, 100), expected)


def test_the_first_large_chunk_tunes_its_plan():
    q, kv, weights, ks, ke = make_chunk("cpu", rows=16, keys=4096, dim=32)
    kv[1].fill_(1)
    plan, ranges = ops.IndexerPlan(), (ks * 0, ke * 0 + 4096)
    weights = weights.abs() * (torch.arange(32) < 4)
    ops.indexer_topk(q, kv, weights, *ranges, 8, plan=plan)
    assert plan.retained == 6
    defeating = q, kv, torch.ones_like(weights), *ranges
    assert torch.equal(ops.indexer_topk(*defeating, 8, plan=plan), plain_topk(*defeating, 8))
    assert plan.retained == 6
    plan.tune(*defeating, 8)
    ops.indexer_topk(*defeating, 8, plan=plan)
    assert plan.retained > 6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_graph_is_captured_cold_and_replayed_on_other_tensors():
    q, (k, scales), *rest = make_chunk("cuda", rows=70, keys=9000)
    graph, plan = torch.cuda.CUDAGraph(), ops.IndexerPlan({"retained": 14})
    with torch.cuda.graph(graph):
        indices = ops.indexer_topk(q, (k, scales), *rest, 64, plan=plan)
    for seed in range(1, 4):
        other = make_chunk("cuda", rows=70, keys=9000, seed=seed)
        for tensor, values in zip((q, k, scales, *rest), (other[0], *other[1], *other[2:]), strict=True):
            tensor.copy_(values)
        graph.replay()
        assert torch.equal(indices, plain_topk(*other, 64))


def test_bad_input_is_refused_with_its_cause():
    q, (k, scales), weights, ks, ke = chunk = make_chunk("cpu")
    step, _ = make_step("cpu")
    for call, cause in [
        (lambda: ops.indexer_topk(q, (k.float(), scales), weights, ks, ke, 4), "k is torch.float32"),
        (lambda: ops.indexer_topk(q, (k, scales[1:]), weights, ks, ke, 4), r"k_scale has the shape \[299\]"),
        (lambda: ops.indexer_topk(q, (k, scales), weights, ks, ke.long(), 4), "ke is torch.int64"),
        (lambda: ops.indexer_topk(q.double(), (k, scales), weights, ks, ke, 4), "an indexer takes"),
        (lambda: ops.indexer_topk(*chunk, 0), "top_k of 1 to"),
        (lambda: ops.indexer_topk(*chunk, 4, plan=ops.IndexerPlan({"method": "quest"})), "for an indexer"),
        (lambda: ops.indexer_topk(*chunk, 4, plan=ops.IndexerPlan({"budget": "2%"})), "does not apply"),
        (lambda: ops.indexer_topk(*chunk, 4, plan=ops.IndexerPlan({"capacity": 2})), "below --top-k"),
        (lambda: ops.indexer_topk_paged(step[0], step[1][:, :48], *step[2:], 4), "power of two"),
        (lambda: ops.indexer_topk_paged(step[0], step[1][:, ::2], *step[2:], 4), "must be contiguous"),
    ]:
        with pytest.raises(keysieve.BadInputError, match=cause):
            call()
