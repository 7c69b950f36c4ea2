"""Whatever a model asks of attention is honoured, or refused by name."""

import keysieve
import pytest
import torch
import transformers
from families import FAMILIES, make_model
from generation import DEVICES, assert_different, assert_same, generate, logits_of, make_prompt, pad_left, with_cache
from packaging.version import Version


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cache", [None, "static"])
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_full_budget_gives_the_models_own_logits(kind, cache, device):
    """One request is beyond the windows and chunks from the start, and the other passes them as it goes."""
    if kind == "llama4_text" and cache and Version(transformers.__version__) < Version("5.27"):
        pytest.skip("this transformers cannot run Llama 4 on a static cache")
    model = make_model(kind).to(device)
    prompts = pad_left([make_prompt(70), make_prompt(37, seed=1)])
    own = logits_of(model, prompts, 14, cache_implementation=cache)
    attention = keysieve.SparseAttention(model, method="binarypc", budget="100%")
    assert_same(logits_of(model, prompts, 14, cache_implementation=cache), own)
    attention.configure(method="binarypc", budget=2)
    starved = logits_of(model, prompts, 2, cache_implementation=cache)
    assert_same(starved[:, 0], own[:, 0])
    assert_different(starved[0, 1], own[0, 1])


@pytest.mark.parametrize("kind", ["diffllama", "afmoe", "recurrent_gemma"])
def test_odd_ways_to_call_attention_work(kind):
    """The first attends twice in a layer, the second names its mask, and the third has state outside its cache."""
    model = make_model(kind)
    own = logits_of(model, make_prompt(50))
    attention = keysieve.SparseAttention(model, method="topk", budget="100%")
    assert_same(logits_of(model, make_prompt(50)), own)
    attention.configure(method="topk", budget=1)
    assert_different(logits_of(model, make_prompt(50)), own)


@pytest.mark.parametrize("layer_types", [None, ["sliding_attention", "full_attention"]])
def test_a_window_that_hides_nothing_changes_nothing(layer_types):
    plain = make_model("qwen3")
    windowed = make_model(
        "qwen3", use_sliding_window=True, sliding_window=61, max_window_layers=0, layer_types=layer_types
    )
    for model in (plain, windowed):
        keysieve.SparseAttention(model, budget="10%")
    assert_same(logits_of(windowed, make_prompt(50)), logits_of(plain, make_prompt(50)))


def test_within_a_window_the_sink_is_the_first_visible_key():
    model, prompt = make_model("mistral"), make_prompt(60)
    with keysieve.SparseAttention(model, method="topk", sink=2, recent=6, budget=8):
        result = generate(model, prompt, 50)
    distance = torch.arange(109)[:, None] - torch.arange(109)
    mask = (distance >= 0) & (distance < 40)
    mask[60:] &= ((distance < 6) | (distance >= 38))[60:]
    expected = model(result.sequences[:, :-1], attention_mask=mask[None, None], use_cache=False).logits[:, 59:]
    assert_same(torch.stack(result.logits, 1), expected)


def test_a_run_with_no_sparse_layer_is_refused():
    model = make_model("llama4_text", no_rope_layers=[1, 1])
    attention = keysieve.SparseAttention(model)
    with pytest.raises(keysieve.BadInputError, match="no layer would be sparse.*chunks of 48"):
        generate(model, make_prompt(60))
    with pytest.raises(keysieve.BadInputError, match="use_cache=True"):
        generate(model, make_prompt(20), use_cache=False)
    assert generate(model, make_prompt(44)).sequences.shape[1] == 56
    attention.configure(method="dense")
    assert generate(model, make_prompt(60), use_cache=False).sequences.shape[1] == 72


@pytest.mark.parametrize("kind", ["deepseek_v32", "deepseek_v4"])
def test_a_models_own_choice_of_keys_is_kept_in_the_prompt_and_refused_after_it(kind):
    model = make_model(kind)
    own = logits_of(model, make_prompt(50), 1)
    keysieve.SparseAttention(model, budget="100%")
    assert_same(logits_of(model, make_prompt(50), 1), own)
    with pytest.raises(keysieve.BadInputError, match="hides or adds keys|compresses, adds or drops keys"):
        generate(model, make_prompt(50))


def test_sinks_beside_a_window_are_honoured():
    model = make_model("deepseek_v4", layer_types=["sliding_attention"] * 2)
    for layer in model.model.layers:
        torch.nn.init.normal_(layer.self_attn.sinks, mean=2)
    own = logits_of(model, make_prompt(30))
    keysieve.SparseAttention(model, budget="100%")
    assert_same(logits_of(model, make_prompt(30)), own)


@torch.no_grad()
def test_unknown_arguments_and_masks_are_refused():
    model = make_model("llama")
    keysieve.SparseAttention(model, budget="100%")
    biased = torch.linspace(0, -1, 21).view(1, 1, 1, 21)
    by_head = torch.eye(4, 21).view(1, 4, 1, 21) == 0
    for options, cause in [
        (dict(temperature_by_head=torch.ones(4)), "temperature_by_head"),
        (dict(position_bias=torch.ones(1, 4, 1, 21)), "a bias on its logits"),
        (dict(attention_mask=biased), "adds a bias"),
        (dict(attention_mask=by_head), "from head to head"),
        (dict(attention_mask=(torch.arange(21) < 20)[None]), "a token after the prompt"),
    ]:
        cache = model(make_prompt(20)).past_key_values
        with pytest.raises(keysieve.BadInputError, match=cause):
            model(make_prompt(1), **with_cache(model, cache), **options)
