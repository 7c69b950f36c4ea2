"""keysieve.ops and Sieve against plain PyTorch."""

import copy

import keysieve
import pytest
import torch
from generation import DEVICES
from keysieve import ops

HEADS, KV_HEADS, DIM, VALUE_DIM, CAPACITY = 4, 2, 32, 16, 64
TOP_5 = {"method": "topk", "budget": 5, "group": "head"}


def make_plan(params, device, dtype=torch.float32, **changes):
    sizes = dict(heads=HEADS, kv_heads=KV_HEADS, dim=DIM, value_dim=VALUE_DIM, slots=2, max_keys=CAPACITY)
    return ops.Plan(ops.Shape(device=device, dtype=dtype, **sizes | changes), params)


def make_tensors(device, dtype=torch.float32):
    torch.manual_seed(0)
    shapes = (2, HEADS, DIM), (2, KV_HEADS, CAPACITY, DIM), (2, KV_HEADS, CAPACITY, VALUE_DIM)
    return [torch.randn(shape).to(device, dtype) for shape in shapes]


def ints(device, *values):
    return torch.tensor(values, dtype=torch.int32, device=device)


def top_5_logits(q, k, softcap):
    """Of one request, [heads, keys], with -inf for the keys that are left out."""
    logits = (q.float()[:, None] @ k.float().repeat_interleave(HEADS // KV_HEADS, 0).mT)[:, 0] * DIM**-0.5
    return (softcap * torch.tanh(logits / softcap)).masked_fill(logits < logits.topk(5).values[:, -1:], -torch.inf)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("device", DEVICES)
def test_a_ragged_step_with_sinks_and_a_softcap_equals_pytorch(device, dtype):
    plan, (q, k, v) = make_plan(TOP_5, device, dtype, softcap=3), make_tensors(device, dtype)
    plan.index(k, v, 49, row=0, slot=1)
    plan.index(k, v, 18, row=1, slot=0, first_key=30, later_keys=1)
    sinks, log_sums = torch.randn(HEADS, device=device), torch.empty(2, HEADS, device=device)
    indices = torch.empty((2, plan.lists, plan.list_length), dtype=torch.int32, device=device)
    rows = dict(first_keys=ints(device, 0, 30), slots=ints(device, 1, 0))
    output = plan.step(q, k, v, ints(device, 50, 20), **rows, sink_logits=sinks, log_sums=log_sums, indices=indices)
    for row, first in enumerate((0, 30)):
        logits = torch.cat([top_5_logits(q[row], k[row, :, first:50], 3), sinks[:, None]], 1)
        values = v[row, :, first:50].float().repeat_interleave(HEADS // KV_HEADS, 0)
        expected = (logits.softmax(1)[:, None, :-1] @ values)[:, 0]
        torch.testing.assert_close(output[row].float(), expected, atol=2e-2, rtol=0)
        torch.testing.assert_close(log_sums[row], logits.logsumexp(1), atol=2e-2, rtol=0)
        assert indices[row].sort().values[:, -5:].tolist() == logits[:, :-1].topk(5).indices.sort().values.tolist()
    keys, _ = plan.reads(q, k, v, ints(device, 50, 20), **rows, indices=indices)
    assert keys[0] == sum(len(set(pair.flatten().tolist()) - {-1}) for pair in indices[0].split(2)) / KV_HEADS


@pytest.mark.parametrize("device", DEVICES)
def test_shuffled_pages_of_tokens_give_what_a_plain_cache_does(device):
    (q, k, v), lengths = make_tensors(device), ints(device, 60, 60)
    plain, paged = (make_plan({"method": "binarypc", "budget": 9}, device) for _ in range(2))
    order = torch.randperm(16, device=device)
    pages = [each.transpose(1, 2).reshape(16, 8, KV_HEADS, -1)[order].transpose(1, 2) for each in (k, v)]
    table = order.argsort().view(2, 8).int()
    plain.index(k, v, 59, requests=2)
    paged.index(*pages, 59, requests=2, page_table=table)
    torch.testing.assert_close(paged.step(q, *pages, lengths, page_table=table), plain.step(q, k, v, lengths))


@pytest.mark.parametrize("device", DEVICES)
def test_the_operations_compile_without_a_graph_break(device):
    q, k, v = make_tensors(device)
    eager, traced = (make_plan({"method": "binarypc", "budget": 9}, device) for _ in range(2))
    backend = "aot_eager" if device == "cpu" else "inductor"
    eager.index(k, v, 50, requests=2)
    torch.compile(lambda: traced.index(k, v, 50, requests=2), fullgraph=True, backend=backend)()
    step = torch.compile(lambda q, lengths: traced.step(q + 1, k, v, lengths) * 2, fullgraph=True, backend=backend)
    for length in range(51, 55):
        lengths = ints(device, length, length)
        torch.testing.assert_close(step(q, lengths), eager.step(q + 1, k, v, lengths) * 2)


def test_tensors_that_do_not_fit_the_plan_are_refused():
    plan, (q, k, v), lengths = make_plan(TOP_5, "cpu"), make_tensors("cpu"), ints("cpu", 9, 9)
    plan.index(k, v, 8, requests=2)
    for call, cause in [
        (lambda: plan.step(q.half(), k, v, lengths), "q is torch.float16"),
        (lambda: plan.step(q, k, v, lengths.long()), "lengths is torch.int64"),
        (lambda: plan.step(q, k, v, lengths[:1]), r"lengths has the shape \[1\]"),
        (lambda: plan.step(q, k[:1], v[:1], lengths), "needs 2 rows"),
        (lambda: plan.step(q, k, k, lengths), "v has the shape"),
        (lambda: plan.step(q, k.mT.contiguous().mT, v, lengths), "last axis"),
        (lambda: plan.index(k, v, CAPACITY + 1), "keys"),
        (lambda: plan.index(k, v, 2**32 + 8), "32 bits"),
        (lambda: make_plan(TOP_5, "cpu", torch.float64), "not torch.float64"),
        (lambda: make_plan({"budgte": 5}, "cpu"), "budgte"),
        (lambda: copy.deepcopy(plan), "cannot be copied"),
    ]:
        with pytest.raises(keysieve.BadInputError, match=cause):
            call()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("device", DEVICES)
def test_a_sieve_attends_to_the_exact_top_keys(dtype, device):
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, 3, tokens, 16).to(device, dtype) for tokens in (1, 50, 50))
    sieve = keysieve.Sieve(q[:, :, :0], k[:, :, :48], v[:, :, :48], {"method": "topk", "budget": 5, "backend": device})
    sieve.append(k[:, :, 48:], v[:, :, 48:])
    logits = q.float() @ k.float().mT / 4
    expected = logits.masked_fill(logits < logits.topk(5).values[..., -1:], -torch.inf).softmax(-1) @ v.float()
    torch.testing.assert_close(sieve.step(q), expected.to(dtype), atol=2e-2, rtol=0)
    with pytest.raises(keysieve.BadInputError, match="shape"):
        sieve.step(q[:1])
    with pytest.raises(keysieve.BadInputError, match="cannot be copied"):
        copy.copy(sieve)


def test_a_budget_may_be_any_python_float():
    torch.manual_seed(0)
    q, k, v = (torch.randn(1, 1, tokens, 16) for tokens in (1, 90, 90))
    third, thirty = (keysieve.Sieve(q[:, :, :0], k, v, {"method": "topk", "budget": each}) for each in (1 / 3, 30))
    assert torch.equal(third.step(q), thirty.step(q))
