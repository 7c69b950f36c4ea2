"""SparseAttention under the ways in which people generate."""

import copy
import gc
import json
import pickle
import weakref

import keysieve
import keysieve.plugin.layer
import pytest
import torch
import transformers
from families import make_model
from generation import DEVICES, assert_different, assert_same, generate, logits_of, make_prompt, pad_left, with_cache
from keysieve.plugin.switch import Switch

SPARSE = dict(method="binarypc", budget="10%")
BY_QUERIES = dict(method="snapkv", budget="70%", vote_window=20)  # It chooses by the prompt's last queries.


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("cache", [None, "static"])
@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("llama", SPARSE),
        ("llama", dict(method="quest", budget="30%", page_keys=4)),
        ("llama", BY_QUERIES),
        ("mistral", SPARSE),
        ("gemma3_text", SPARSE),
    ],
)
def test_each_request_of_a_padded_batch_gets_what_it_gets_alone(kind, params, cache, device):
    model = make_model(kind).to(device)
    keysieve.SparseAttention(model, **params)
    prompts = [make_prompt(length, seed) for seed, length in enumerate((90, 35, 35))]
    alone = torch.cat([logits_of(model, prompt, 8) for prompt in prompts])
    assert_same(logits_of(model, pad_left(prompts), 8, cache_implementation=cache), alone)


@pytest.mark.parametrize("cache", [None, "static"])
def test_a_last_chunk_of_one_token_is_still_prompt(cache):
    model = make_model("llama")
    keysieve.SparseAttention(model, **BY_QUERIES)
    prompts = pad_left([make_prompt(65), make_prompt(30, seed=1)])
    assert_same(logits_of(model, prompts, prefill_chunk_size=16, cache_implementation=cache), logits_of(model, prompts))


def test_draft_tokens_go_through_the_method():
    model = make_model("llama")
    keysieve.SparseAttention(model, method="topk", budget=2)
    prompt = make_prompt(20).repeat(1, 3)
    plain = generate(model, prompt, 20).sequences
    assert generate(model, prompt, 20, prompt_lookup_num_tokens=4).sequences.tolist() == plain.tolist()


def second_turn(model, first, second, cache):
    """The logits of a second answer, after the first turn's cache."""
    answer = generate(model, first, 6, **with_cache(model, cache)).sequences
    return logits_of(model, torch.cat([answer, second], 1), 6, **with_cache(model, cache))


@pytest.mark.parametrize("static", [False, True])
def test_a_second_turn_works_with_padding_between_the_turns(static):
    model = make_model("llama")
    firsts, seconds = [make_prompt(40), make_prompt(25, 1)], [make_prompt(1, 2), make_prompt(9, 3)]

    def both_turns(firsts, seconds):
        cache = transformers.StaticCache(model.config, 80) if static else transformers.DynamicCache()
        return second_turn(model, pad_left(firsts), pad_left(seconds), cache)

    own = both_turns(firsts, seconds)
    attention = keysieve.SparseAttention(model, budget="100%")
    assert_same(both_turns(firsts, seconds), own)
    attention.configure(**SPARSE)
    alone = torch.cat([both_turns([first], [second]) for first, second in zip(firsts, seconds, strict=True)])
    assert_same(both_turns(firsts, seconds), alone)
    assert_different(alone, own)


@pytest.mark.parametrize("lengths", [(40, 40), (40, 41)])
@torch.no_grad()
def test_conversations_stepped_in_turn_keep_their_own_indexes(lengths):
    model = make_model("llama")
    keysieve.SparseAttention(model, **SPARSE)
    alone = [generate(model, make_prompt(length, seed), 5) for seed, length in enumerate(lengths)]
    caches = [model(result.sequences[:, :-5]).past_key_values for result in alone]
    for step in range(1, 5):
        for result, cache in zip(alone, caches, strict=True):
            logits = model(result.sequences[:, step - 6, None], **with_cache(model, cache)).logits
            assert_same(logits[:, 0], result.logits[step])


@pytest.mark.parametrize(
    "options", [dict(guidance_scale=2.0, negative_prompt_ids=make_prompt(40, 1)), dict(num_beams=3)]
)
def test_guidance_and_beams_give_the_models_own_tokens_at_a_full_budget(options):
    model = make_model("llama")
    own = generate(model, make_prompt(40), **options).sequences.tolist()
    keysieve.SparseAttention(model, budget="100%")
    assert generate(model, make_prompt(40), **options).sequences.tolist() == own


@torch.no_grad()
def test_the_index_follows_a_cache_that_is_copied_reordered_or_saved():
    model = make_model("llama")
    keysieve.SparseAttention(model, **SPARSE, fit="refined")
    result = generate(model, torch.cat([make_prompt(60), make_prompt(60, 1)]), 4)
    cache, tokens = result.past_key_values, result.sequences[:, -1:]
    twin = copy.deepcopy(cache)
    assert b"keysieve." not in pickle.dumps(cache)
    expected = model(tokens, **with_cache(model, cache)).logits
    assert_same(model(tokens, **with_cache(model, twin)).logits, expected)
    twin.crop(-1)
    twin.reorder_cache(torch.tensor([1, 0]))
    assert_same(model(tokens.flip(0), **with_cache(model, twin)).logits, expected.flip(0))


@pytest.mark.parametrize("params", [dict(method="snapkv", budget=40), SPARSE | dict(fit="refined")])
def test_an_answer_that_outgrows_its_plan_is_unchanged(params, monkeypatch):
    model = make_model("llama")
    keysieve.SparseAttention(model, **params)
    expected = logits_of(model, make_prompt(80), 40)
    monkeypatch.setattr(keysieve.plugin.layer, "LEAST_SPARE_KEYS", 1)
    assert_same(logits_of(model, make_prompt(80), 40), expected)


def test_a_long_answer_is_whole():
    model = make_model("llama", num_hidden_layers=1)
    keysieve.SparseAttention(model, method="snapkv", budget=40)
    assert generate(model, make_prompt(80), 1100).sequences.shape[1] == 1180


def test_the_steps_go_on_after_longrope_drops_the_cache():
    rope = dict(
        rope_type="longrope", short_factor=[1.0] * 8, long_factor=[3.0] * 8, original_max_position_embeddings=44
    )
    model = make_model("phi3", rope_parameters=rope, original_max_position_embeddings=44, max_position_embeddings=176)
    own = logits_of(model, make_prompt(40))
    keysieve.SparseAttention(model, budget="100%")
    assert_same(logits_of(model, make_prompt(40)), own)


@pytest.mark.parametrize("device", DEVICES)
def test_a_static_caches_steps_compile_whole_and_once(device):
    model = make_model("llama").to(device)
    attention = keysieve.SparseAttention(model, **SPARSE, dense_layers=1)
    backend = dict(backend="aot_eager", mode=None) if device == "cpu" else {}
    config = transformers.CompileConfig(fullgraph=True, **backend)
    config._compile_all_devices = True
    compiled = dict(cache_implementation="static", compile_config=config, disable_compile=False, prefill_chunk_size=32)
    torch.compiler.reset()
    counters = torch._dynamo.utils.counters
    counters.clear()
    for seed in range(3):
        prompts = pad_left([make_prompt(65, seed), make_prompt(30 + seed, seed)])
        assert_same(logits_of(model, prompts, **compiled), logits_of(model, prompts))
    assert counters["stats"]["unique_graphs"] == 1
    assert not counters["inductor"]["cudagraph_skips"]
    attention.configure(method="topk", budget=3)
    assert_same(logits_of(model, prompts, **compiled), logits_of(model, prompts))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_stop_that_is_noticed_one_step_late_changes_no_token():
    model, prompt = make_model("llama").to("cuda"), make_prompt(65).to("cuda")
    keysieve.SparseAttention(model, **SPARSE)
    torch.compiler.reset()
    steps = []

    def reply(**options):
        steps.clear()
        counter = [lambda tokens, scores: steps.append(1) or scores]
        options |= dict(attention_mask=torch.ones_like(prompt), cache_implementation="static", do_sample=False)
        return model.generate(prompt, max_new_tokens=12, logits_processor=counter, **options)[0, 65:].tolist()

    whole = reply(disable_compile=True)
    assert (reply(), len(steps)) == (whole, 12)
    end = whole.index(whole[7]) + 1
    assert (reply(eos_token_id=whole[7]), len(steps)) == (whole[:end], end + 1)
    assert (reply(eos_token_id=whole[7], disable_compile=True), len(steps)) == (whole[:end], end)


def test_removing_gives_the_model_back_and_nothing_keeps_it_alive():
    model = make_model("llama")
    own, attributes = logits_of(model, make_prompt(40)), set(vars(model))
    with keysieve.SparseAttention(model, budget=2) as first:
        starved = logits_of(model, make_prompt(40))
        with keysieve.SparseAttention(model, budget="100%"):
            assert_same(logits_of(model, make_prompt(40)), own)
            model.set_attn_implementation(first.name)
        assert_same(logits_of(copy.deepcopy(model), make_prompt(40)), starved)
    assert_different(starved, own)
    assert (model.config._attn_implementation, set(vars(model))) == ("sdpa", attributes)
    assert torch.equal(logits_of(model, make_prompt(40)), own)
    keysieve.SparseAttention(model)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


def test_layers_that_accelerate_moves_are_followed(tmp_path):
    pytest.importorskip("accelerate")
    model = make_model("llama")
    model.save_pretrained(tmp_path / "model")
    first = 0 if torch.cuda.is_available() else "cpu"
    places = {"model.embed_tokens": first, "model.rotary_emb": first, "model.layers.0": first, "model.layers.1": "disk"}
    places |= {"model.norm": first, "lm_head": first}
    spread = type(model).from_pretrained(tmp_path / "model", device_map=places, offload_folder=tmp_path / "offload")
    for each in (model.to(spread.device), spread):
        keysieve.SparseAttention(each, **SPARSE)
    assert_same(logits_of(spread, make_prompt(50)), logits_of(model, make_prompt(50)))


def test_a_plan_file_sets_layers_apart(tmp_path):
    model, path = make_model("llama"), tmp_path / "plan.json"
    plan = {"format": "keysieve-plan", "version": 1, "params": {"method": "binarypc", "budget": "50%", "bits": 32}}
    path.write_text(json.dumps(plan | {"layers": {"0": {"method": "dense"}, "1": {"budget": 3}}}))
    attention = keysieve.SparseAttention(model, plan=path)
    planned = logits_of(model, make_prompt(50))
    attention.configure(budget=3, bits=32, dense_layers=1)
    assert_same(logits_of(model, make_prompt(50)), planned)
    for changes, cause in [
        ({"layers": {"2": {}}}, "names layer 2"),
        ({"layers": {"first": {}}}, "layer numbers"),
        ({"layers": {"1": {"budgte": 3}}}, "budgte"),
        ({"layer": {}}, 'unknown field "layer"'),
        ({"version": 2}, "version 2"),
        ({"format": "other"}, "not a plan"),
    ]:
        path.write_text(json.dumps(plan | changes))
        with pytest.raises(keysieve.BadInputError, match=cause):
            attention.configure(plan=path)


def test_a_parameter_is_read_as_python_means_it():
    model = make_model("llama")
    with pytest.raises(keysieve.BadInputError, match="--min-budget takes"):
        keysieve.SparseAttention(model, min_budget="many")
    attention = keysieve.SparseAttention(model, budget=1 / 3)
    third = logits_of(model, make_prompt(60))
    attention.configure(budget=20)
    assert torch.equal(logits_of(model, make_prompt(60)), third)


@torch.no_grad()
def test_a_declared_prompt_takes_forced_tokens_in_one_pass_and_counts_their_reads():
    model, tokens = make_model("gemma3_text"), make_prompt(70)
    switch = Switch(model, {"method": "streaming", "budget": 10}, count_reads=True)
    whole, stepped = (transformers.DynamicCache(config=model.config) for _ in range(2))
    for cache in (whole, stepped):
        switch.set_prompt(cache, 61)
    logits = model(tokens, **with_cache(model, whole)).logits[:, 60:]
    # The first layer reads its window of 40 keys. A key and its value are 2 KV heads of 32 floats.
    assert switch.counts() == {"sparse_layers": 1, "sparse_steps": 10, "keys_read": 25, "bytes_read": 25 * 256}
    pieces = [model(piece, **with_cache(model, stepped)).logits for piece in tokens.split([59, 1] + [1] * 10, 1)]
    assert_same(torch.cat(pieces[2:], 1), logits)
