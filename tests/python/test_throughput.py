"""keysieve throughput. No test looks at how fast anything is."""

import csv

import keysieve
import pytest
import torch
from conftest import ROOT
from families import make_model
from generation import DEVICES, generate
from keysieve.plugin.steady import Steady
from keysieve.session import Method, Session
from keysieve.throughput import task
from keysieve.throughput.filling import FilledCache, Load, text_tokens
from keysieve.throughput.fusion import Fusion


def save_config(kind, folder):
    make_model(kind).config.save_pretrained(folder)
    return folder


def run_task(folder, device, method, **prompt):
    settings = dict(source=f"model:{folder}", device=device, weights="random", keys="100", batch="2") | prompt
    return task.run(Session(lambda stage, done: None), settings | {"new-tokens": "4"}, Method(method))


def read_lines(path):
    lines = {}
    for name, x, y, *_ in list(csv.reader(path.read_text().splitlines()))[1:]:
        lines.setdefault(name, []).append((x, y))
    return lines


def test_random_weights_need_only_a_config_and_give_stored_runs_and_figures(program, tmp_path):
    folder, table = save_config("llama", tmp_path / "model"), tmp_path / "figure.csv"
    words = [folder, "--weights", "random", "--device", "cpu", "--new-tokens", 4, "--method", "topk", "--budget", 8]
    runs = program("throughput", *words, "--keys", "300,2K", "--batch", 3)
    assert [(run["facts"]["data"], run["facts"]["loop"]) for run in runs] == [("generated", "plain")] * 2
    for run in runs:
        timings, metrics = run["timings"], run["metrics"]
        assert timings["tokens_per_second"] == pytest.approx(3e6 / timings["token_us"])
        assert timings["speedup"] == pytest.approx(timings["dense_token_us"] / timings["token_us"])
        assert ("break_even" in timings) == (timings["speedup"] > 1)
        assert min(timings["floor_token_us"], timings["index_us"], metrics["peak_bytes"]) > 0
        assert (metrics["sparse_layers"], metrics["keys_read"]) == (2, 8)

    program("export", "throughput", "-o", table)
    lines = read_lines(table)
    assert list(lines) == ["topk", "dense attention", "no attention"]
    dense = [3e6 / run["timings"]["dense_token_us"] for run in runs]
    assert [float(y) for _, y in lines["dense attention"]] == pytest.approx(dense)
    program("export", "token", "-o", table)
    bars = [
        float(rest) + float(attention) for (rest, _), (attention, _) in zip(*read_lines(table).values(), strict=True)
    ]
    assert bars == pytest.approx([run["timings"][name] for run in runs for name in ("token_us", "dense_token_us")])
    assert "random weights" in program("export", "throughput")

    # These runs are stored already, so the ready-made experiments start no model.
    for name in ("throughput-context", "throughput-batch"):
        assert program("experiment", name, f"model:{folder}", *words[1:], "--keys", "300,2K", "--batch", 3) == runs


def test_a_shape_that_cannot_fit_is_refused_with_its_memory():
    with pytest.raises(keysieve.BadInputError, match=r"15.0 GiB of weights, 8192.1 GiB of KV cache"):
        run_task(ROOT / "experiments/shapes/llama-3.1-8b", "cpu", {}, keys=str(1 << 20), batch="64", dtype="bf16")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "layers"), [("gemma3_text", 1), ("mistral", 2), ("qwen3_next", 1), ("gpt_oss", 1), ("deepseek_v3", 2)]
)
def test_other_families_are_timed(kind, layers, device, tmp_path):
    result = run_task(save_config(kind, tmp_path), device, {"method": "binarypc", "budget": "10%"})
    assert result.metrics["sparse_layers"] == layers
    assert result.metrics["sparse_steps"] == 1 + 3 + 4  # the one that indexes, the untimed and the timed
    if kind == "gemma3_text":
        assert result.facts["loop"] == {"cpu": "plain", "cuda": "CUDA graph"}[device]


@pytest.mark.parametrize("device", DEVICES)
def test_the_timed_loop_decodes_what_generate_does(device, saved_model, tokenizer, monkeypatch):
    """So the steps that are timed do all the method's work."""
    decoded, caches = [], []
    fill, advance = FilledCache.prefill, Steady.advance
    monkeypatch.setattr(FilledCache, "prefill", lambda cache, *more: (caches.append(cache), fill(cache, *more)))
    monkeypatch.setattr(Steady, "advance", lambda steady: (decoded.append(caches[0]._tokens.clone()), advance(steady)))
    run_task(saved_model("llama"), device, {"method": "binarypc", "budget": "10%"}, weights="real", dtype="fp32")
    model, prompts = (
        make_model("llama").to(device),
        text_tokens(tokenizer, Load(batch=2, keys=100, tokens=4)).to(device),
    )
    keysieve.SparseAttention(model, budget="10%")
    expected = generate(model, prompts, 8, attention_mask=torch.ones_like(prompts), suppress_tokens=None).sequences
    assert torch.cat(decoded, 1).tolist() == expected[:, 101:].tolist()


@torch.no_grad()
def test_fusion_compiles_norms_rope_and_mlps_once_and_keeps_the_logits():
    model, tokens, graphs = make_model("llama"), torch.tensor([[5]]), []
    expected = model(tokens).logits
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: graphs.append(graph) or graph):
        with Fusion(model).applied():
            assert torch.equal(model(tokens).logits, expected)
        assert len(graphs) == 3
        model(torch.tensor([[5, 6]]))
    assert len(graphs) == 3


def test_what_cannot_be_timed_is_refused(tmp_path):
    with pytest.raises(keysieve.BadInputError, match="over the model's 1024 positions"):
        run_task(save_config("gpt2", tmp_path / "gpt2"), "cpu", {}, keys="1020")
    with pytest.raises(keysieve.BadInputError, match="takes no --text"):
        run_task(tmp_path / "gpt2", "cpu", {}, text="words")
    with pytest.raises(keysieve.BadInputError, match="cannot load the model"):
        run_task(tmp_path / "gpt2", "cpu", {}, weights="real")
