"""KL, replies and the decoding loop, against plain transformers. These run the tasks in this process."""

import json
import math

import keysieve
import pytest
import safetensors.torch
import torch
import transformers
from keysieve import model_files
from keysieve.decoding import Decoder, PrefilledPrompt
from keysieve.evaluation import tasks
from keysieve.plugin.switch import Switch
from keysieve.session import Cancelled, Method, Session

TEXT = " ".join(str(number**3) for number in range(300))
SMALL = dict(vocab_size=256, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
SMALL |= dict(num_key_value_heads=2, initializer_range=0.2, bos_token_id=0, eos_token_id=None, pad_token_id=0)
LONG_ROPE = dict(rope_type="longrope", short_factor=[1.0] * 8, long_factor=[4.0] * 8)
YARN = dict(rope_type="yarn", factor=4.0, original_max_position_embeddings=256)
FAMILIES = {
    "plain": ("llama", dict(max_position_embeddings=2048)),
    "window": (
        "gemma3_text",
        dict(head_dim=16, sliding_window=16, layer_types=["sliding_attention", "full_attention"]),
    ),
    "recurrent layers": (
        "qwen3_next",
        dict(head_dim=16, layer_types=["linear_attention", "full_attention"], mlp_only_layers=[0, 1])
        | dict(linear_num_key_heads=2, linear_num_value_heads=2, linear_key_head_dim=8, linear_value_head_dim=8),
    ),
    "state in modules": ("recurrent_gemma", dict(head_dim=16, lru_width=64, block_types=["recurrent", "attention"])),
    "window that hides nothing": ("phi3", dict(sliding_window=262144)),
    "no cache": ("llama", dict(use_cache=False)),
    "longrope": (
        "phi3",
        dict(max_position_embeddings=256, original_max_position_embeddings=64, rope_parameters=LONG_ROPE),
    ),
    "dynamic rope": ("llama", dict(max_position_embeddings=64, rope_parameters=dict(rope_type="dynamic", factor=4.0))),
    "yarn": ("llama", dict(max_position_embeddings=256, rope_parameters=YARN)),
}


def build(family):
    kind, options = FAMILIES[family]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, **options, tie_word_embeddings=False)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture
def judge(tmp_path, tokenizer):
    """Runs a task's first prompt on a model of the family, with one session for the whole test."""
    session = Session(lambda stage, done: None)
    (tmp_path / "text.txt").write_text(TEXT)

    def run(family, method, prompt=None, **flags):
        folder = tmp_path / family
        if not folder.exists():
            build(family).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        if prompt:
            (tmp_path / "prompts.jsonl").write_text(json.dumps({"prompt": prompt}))
        given = (
            {"prompts": tmp_path / "prompts.jsonl"} if prompt else {"task": "continue", "text": tmp_path / "text.txt"}
        )
        given |= {"source": f"model:{folder}", "device": "cpu"} | flags
        settings = tasks.resolve({name.replace("_", "-"): [str(value)] for name, value in given.items()})
        return tasks.TASKS[settings["task"]].run(session, settings, Method(method))

    run.session = session
    return run


def generated(model, tokenizer, prompt, count):
    tokens = torch.tensor([tokenizer(prompt)["input_ids"]])
    reply = model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, do_sample=False)
    return tokenizer.decode(reply[0, tokens.shape[1] :])


@torch.no_grad()
def test_streaming_equals_plain_transformers_with_the_same_mask(judge, tokenizer):
    keys, scored, budget, sinks = 200, 64, 120, 4
    model, tokens = build("plain"), torch.tensor([tokenizer(TEXT)["input_ids"][: keys + scored]])
    query, key = torch.arange(keys + scored)[:, None], torch.arange(keys + scored)
    kept = (key <= query) & ((query < keys - 1) | (key < sinks) | (key > query - (budget - sinks)))
    own = model(tokens).logits[0, keys - 1 : -1].log_softmax(-1)
    masked = model(tokens, attention_mask=kept[None, None]).logits[0, keys - 1 : -1].log_softmax(-1)
    kl = (own.exp() * (own - masked)).sum(-1)
    expected = {
        "kl": kl.mean(),
        "kl_p99": kl.quantile(0.99),
        "top1": (own.argmax(-1) == masked.argmax(-1)).float().mean(),
        "perplexity": torch.nn.functional.nll_loss(masked, tokens[0, keys:]).exp(),
        "perplexity_dense": torch.nn.functional.nll_loss(own, tokens[0, keys:]).exp(),
        "sparse_layers": 2,
        "sparse_steps": scored,
    }
    assert kl.mean() > 0.05
    assert 0 < expected["top1"] < 1
    run = judge("plain", {"method": "streaming", "budget": str(budget)}, keys=keys, new_tokens=scored)
    assert {name: run.metrics[name] for name in expected} == pytest.approx(
        {name: float(value) for name, value in expected.items()}, rel=1e-3
    )
    assert run.series["kl_by_token"]["y"] == pytest.approx(kl.tolist(), rel=1e-2, abs=1e-4)


@pytest.mark.parametrize("family", ["plain", "window"])
@pytest.mark.parametrize("method", ["topk", "binarypc", "quest", "snapkv"])
def test_one_pass_over_the_forced_tokens_equals_a_step_for_each(family, method, tokenizer):
    model, tokens = build(family), tokenizer(TEXT)["input_ids"]
    switch = Switch(model, {"method": method, "budget": 48})
    prefilled = PrefilledPrompt(model, tokens[:150], 20, lambda cache: switch.set_prompt(cache, 150))
    assert prefilled.takes_one_pass
    at_once = prefilled.force(tokens[150:170])
    prefilled.takes_one_pass = False
    torch.testing.assert_close(prefilled.force(tokens[150:170]), at_once, atol=1e-3, rtol=0)


@pytest.mark.parametrize("budget", ["3", "50"])
def test_a_reply_is_what_plain_greedy_steps_give_under_the_method(budget, judge, tokenizer):
    method, model = {"method": "topk", "budget": budget}, build("plain")
    facts = judge("plain", method, TEXT[:100], new_tokens=24).facts
    assert facts["reply_dense"] == generated(model, tokenizer, TEXT[:100], 24)
    switch = Switch(model, method)
    decoder = Decoder(model, lambda cache: switch.set_prompt(cache, 100))
    stepped = decoder.continue_greedily(int(decoder.feed(tokenizer(TEXT[:100])["input_ids"]).argmax()), 24)
    assert facts["reply"] == tokenizer.decode(stepped) != facts["reply_dense"]


@pytest.mark.parametrize(("family", "keys"), [*((family, 56) for family in FAMILIES), ("longrope", 65)])
def test_every_setting_starts_from_the_prompt_and_decodes_as_generate_does(family, keys, judge, tokenizer):
    prompt = TEXT[:keys]  # Its reply crosses the 64 positions at which RoPE changes.
    starved = judge(family, {"method": "topk", "budget": "2"}, prompt, new_tokens=16)
    full = judge(family, {"method": "topk", "budget": "100%"}, prompt, new_tokens=16)
    assert full.facts["reply"] == full.facts["reply_dense"] == generated(build(family), tokenizer, prompt, 16)
    assert full.metrics["kl"] < 1e-6 < 1e-4 < starved.metrics["kl"]
    assert judge(family, {"method": "topk", "budget": "2"}, prompt, new_tokens=16) == starved


def test_settings_share_one_prefill_even_after_one_is_cancelled(judge):
    stages = []
    judge.session.report = lambda stage, done: stages.append(stage)
    first = judge("plain", {"method": "binarypc"}, keys=300)

    def cancel_in_second_layer(stage, done):
        if done > 0:
            raise Cancelled

    judge.session.report = cancel_in_second_layer
    with pytest.raises(Cancelled):
        judge("plain", {"method": "quest"}, keys=300)
    assert "workload" in stages
    stages.clear()
    judge.session.report = lambda stage, done: stages.append(stage)
    assert judge("plain", {"method": "binarypc"}, keys=300) == first
    assert stages == ["step", "step"]  # one pass through two layers


def test_a_long_answer_is_whole(judge):
    run = judge("plain", {"method": "snapkv", "budget": "64"}, TEXT[:100], new_tokens=1100)
    assert run.metrics["sparse_steps"] == len(run.series["kl_by_token"]["y"]) == 1100
    assert len(run.facts["reply"]) > 900


def test_passages_of_a_text_follow_one_another(judge, tokenizer):
    tokens = torch.tensor([tokenizer(TEXT)["input_ids"][120:240]])
    logits = build("plain")(tokens).logits[0, 99:-1]
    run = judge("plain", {"method": "dense"}, keys=100, new_tokens=20, sample=2)
    assert math.log(run.metrics["perplexity"]) == pytest.approx(
        torch.nn.functional.cross_entropy(logits, tokens[0, 100:]).item(), rel=1e-4
    )
    with pytest.raises(keysieve.BadInputError, match="passage 99 of 100 keys"):
        judge("plain", {"method": "dense"}, keys=100, new_tokens=20, sample=99)


def test_scaled_rope_raises_the_length_limit(judge):
    assert judge("yarn", {"method": "topk"}, keys=800).facts["keys"] == "800"
    with pytest.raises(keysieve.BadInputError, match="over 1024"):
        judge("yarn", {"method": "topk"}, keys=1000)
    for config, limit in [
        ({"n_positions": 1024}, 1024),
        ({"max_position_embeddings": 1024, "rope_scaling": {"type": "linear", "factor": 2}}, 2048),
        ({"max_position_embeddings": 1024, "rope_parameters": YARN}, 1024),  # It states the scaled length already.
        ({"text_config": {"max_position_embeddings": 512, "rope_scaling": {"rope_type": "llama3", "factor": 8}}}, 512),
    ]:
        assert model_files.context_limit(config) == limit


def test_a_model_that_cannot_load_is_refused_for_the_real_reason(judge, tmp_path):
    judge("plain", {"method": "dense"}, keys=20)
    weights = tmp_path / "plain/model.safetensors"
    tensors = safetensors.torch.load(weights.read_bytes())
    del tensors["model.norm.weight"]
    for content, cause in [(safetensors.torch.save(tensors), "lack 1 of its weights"), (b"cut short", "header")]:
        weights.unlink()
        weights.write_bytes(content)
        with pytest.raises(keysieve.BadInputError, match=f"cannot load the model .*{cause}"):
            judge("plain", {"method": "dense"}, keys=20)


def test_a_package_that_a_checkpoint_needs_is_named(judge, monkeypatch):
    def refuse(*words, **options):
        raise ImportError("Loading an FP8 quantized model requires accelerate")

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", refuse)
    with pytest.raises(keysieve.BadInputError, match="requires accelerate"):
        judge("plain", {"method": "dense"}, keys=20)
