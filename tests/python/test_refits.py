"""binarypc-tail in a model: its index is fitted again as an answer grows."""

import keysieve
import pytest
import torch
from families import make_model
from generation import DEVICES, assert_same, logits_of, make_prompt, pad_left
from keysieve import ops
from keysieve.decoding import PrefilledPrompt
from keysieve.plugin import layer
from keysieve.plugin.switch import Switch
from keysieve.session import Method, Session
from keysieve.throughput import task

TAIL = dict(method="binarypc-tail", budget="20%", bits=16, refit=4)


@pytest.fixture
def refits(monkeypatch):
    """The later keys at each refit of layer 0."""
    made, index = [], ops.Plan.index

    def spy(plan, *arguments, **options):
        if options.get("refit") and plan.shape.layer == 0:
            made.append(options["later_keys"])
        index(plan, *arguments, **options)

    monkeypatch.setattr(ops.Plan, "index", spy)
    return made


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cache", [None, "static"])
def test_a_padded_batch_refits_each_request_as_it_would_alone(cache, device, refits):
    model = make_model("llama").to(device)
    keysieve.SparseAttention(model, **TAIL)
    prompts = [make_prompt(length, seed) for seed, length in enumerate((90, 35, 35))]
    together = logits_of(model, pad_left(prompts), 10, cache_implementation=cache)
    assert refits == [4, 4, 8, 8]
    if device == "cpu":  # A GPU rounds a batch's keys otherwise than one request's, and so fits other codes.
        assert_same(together, torch.cat([logits_of(model, prompt, 10) for prompt in prompts]))


def test_a_rewound_cache_forgets_the_keys_that_it_was_refitted_on(refits):
    model = make_model("llama")
    switch = Switch(model, TAIL)
    prompt = PrefilledPrompt(model, make_prompt(60)[0].tolist(), 10, lambda cache: switch.set_prompt(cache, 60))
    tokens = make_prompt(10, seed=1)[0].tolist()
    assert torch.equal(prompt.force(tokens), prompt.force(tokens))
    assert refits == [4, 8, 4, 8]


def test_an_index_that_is_built_again_for_a_growing_cache_takes_the_latest_queries(monkeypatch):
    model = make_model("llama")
    keysieve.SparseAttention(model, **TAIL)
    expected = logits_of(model, make_prompt(20), 8)
    monkeypatch.setattr(layer, "LEAST_SPARE_KEYS", 3)  # The plan is outgrown just when the first refit is due.
    assert_same(logits_of(model, make_prompt(20), 8), expected)


def test_the_tail_is_closer_to_the_model_than_exact_top_k():
    model, prompt = make_model("llama"), make_prompt(200)
    dense = logits_of(model, prompt, 2)
    distances = []
    for method in ("binarypc-tail", "topk"):
        sparse = make_model("llama")
        keysieve.SparseAttention(sparse, method=method, budget=8)
        distances.append((logits_of(sparse, prompt, 2) - dense).norm())
    assert distances[0] < distances[1]


@pytest.mark.parametrize("device", DEVICES)
def test_throughput_counts_a_share_of_a_refit_that_its_steps_do_not_reach(tmp_path, device, refits):
    make_model("llama").config.save_pretrained(tmp_path)
    settings = {"source": f"model:{tmp_path}", "device": device, "weights": "random", "keys": "100", "batch": "2"}
    method = Method({"method": "binarypc-tail"})
    result = task.run(Session(lambda stage, done: None), settings | {"new-tokens": "4"}, method)
    assert len(refits) == 1
    assert 0 < result.timings["refit_us"] < result.timings["token_us"]
