"""A user's own method, in a replay and in a model."""

import json

import keysieve
import pytest
import torch
from conftest import ROOT
from families import make_model
from generation import assert_different, assert_same, logits_of, make_prompt, pad_left
from keysieve.plugin.switch import Switch
from keysieve.scripts import script as scripts
from keysieve.scripts.request import Rules, ScriptedRequest

EXACT = "BYTES_PER_KEY = 128\n\ndef scores(q, k):\n    return q @ k.mT\n"
EXAMPLES = ROOT / "experiments/scripts"


@pytest.fixture
def script(tmp_path):
    def write(text, name="mine.py"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def test_exact_scores_give_topk_in_a_replay_and_run_only_when_named(script, program):
    path = script(EXACT)
    flags = ["--queries", 4, "--group", "max,sum,head,mass", "--sink", 2, "--recent", 5, "--backend", "cpu"]
    both = f"{path},{EXAMPLES}/retroinfer.py"
    runs = program("sweep", "sample:smollm2", "--method", "topk,python", "--script", path, *flags)
    for exact, scripted in zip(runs[:4], runs[4:], strict=True):
        assert scripted["metrics"] == pytest.approx(exact["metrics"], rel=1e-5)
        assert exact["timings"]
        assert not scripted.get("timings")
    assert "runs only when you name it" in program("rerun", runs[-1]["id"], status=2)

    whole = program(
        "sweep", "sample:smollm2", "--method", "python", "--script", both, "--queries", 2, "--budget", "100%"
    )
    assert [run["metrics"]["output_error"] for run in whole] == pytest.approx([0, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("llama", dict(budget="10%")),
        ("llama", dict(budget=9, group="head", sink=2, recent=3, dense_layers=1)),
        ("mistral", dict(budget=0.25, group="sum")),
        ("gemma2", dict(budget=1, min_budget=6)),
        ("gpt_oss", dict(budget=6)),
    ],
)
def test_exact_scores_give_topk_in_a_model(kind, params, script):
    model, prompts = make_model(kind), pad_left([make_prompt(50), make_prompt(30, 1)])
    dense = logits_of(model, prompts, 6)
    switch = Switch(model, dict(method="topk", **params), count_reads=True)
    exact, keys_read = logits_of(model, prompts, 6), switch.counts()["keys_read"]
    switch.configure(dict(method="python", script=script(EXACT), **params))
    assert_same(logits_of(model, prompts, 6), exact)
    assert switch.counts()["keys_read"] == keys_read
    assert_different(exact, dense)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("BYTES_PER_KEY = 8\ndef scores(q, k)\n", r"mine.py, line 2: SyntaxError"),
        ("def scores(q, k): pass", "must set BYTES_PER_KEY"),
        ("BYTES_PER_KEY = 8", "must define either"),
        (EXACT.replace("k.mT", "k"), r"mine.py, line 4: RuntimeError: .*, in: return q @ k$"),
        (EXACT.replace("k.mT", "k.mT[..., 1:]"), r"line 3: scores gave \[2, 2, 20\] .* \[2, 2, 21\] belongs"),
        (EXACT.replace("k.mT", "k.mT * torch.nan") + "import torch", "gave NaN"),
        (EXACT.replace("k.mT", "k.zero_().mT"), "changes one of its arguments"),
        (EXACT.replace("return q @ k.mT", "raise SystemExit"), "line 4: SystemExit"),
        ("BYTES_PER_KEY = 8\ndef attend(q, k, v, budget): return q, k[..., 0].long() + 99", "indices as integers"),
    ],
)
def test_an_error_shows_the_scripts_own_line(text, cause, script):
    model = make_model("llama")
    with pytest.raises(keysieve.BadInputError, match=cause):
        keysieve.SparseAttention(model, method="python", script=script(text))
        logits_of(model, make_prompt(20), 2)


def test_a_plan_runs_its_script_only_if_the_caller_names_it(script, tmp_path):
    model, path = make_model("llama"), script(EXACT)
    plan = {"format": "keysieve-plan", "version": 1, "params": {"method": "python", "script": path}}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(keysieve.BadInputError, match="name it with script="):
        keysieve.SparseAttention(model, plan=tmp_path / "plan.json")
    keysieve.SparseAttention(model, plan=tmp_path / "plan.json", script=path)


def step_example(name, q, k, v, budget):
    rules = Rules(budget=budget, sink=0, recent=0, group="max", window=0, has_plain_softmax=True)
    return ScriptedRequest(scripts.load(EXAMPLES / name), rules, k.shape[1] - 1, q[:, :, None]).step(q, k, v)


def test_double_sparsity_finds_what_its_channels_hold():
    torch.manual_seed(0)
    q, (k, v) = torch.zeros(1, 1, 64), torch.randn(2, 1, 300, 64)
    q[..., 40:56] = 1
    k[0, [7, 99, 250], 40:56] += 5
    assert sorted(step_example("double_sparsity.py", q, k, v, 3).keys[0].tolist()) == [7, 99, 250]


def test_retroinfer_is_exact_where_a_cluster_holds_equal_keys():
    """Keys beyond the estimated zone weigh nothing here, so the estimate makes up all that was not read."""
    torch.manual_seed(0)
    order = torch.cat([torch.full((4,), 31), torch.arange(32).repeat_interleave(16), torch.full((65,), 31)])
    k, v = torch.eye(32)[order][None], torch.randn(1, len(order), 8)
    q = torch.cat([torch.linspace(30, 29, 6), torch.zeros(26)])[None, None]
    choice = step_example("retroinfer.py", q, k, v, 16)
    assert (choice.keys >= 0).sum() == 4 + 16 + 65
    torch.testing.assert_close(choice.output, (q @ k.mT).softmax(-1) @ v, atol=1e-5, rtol=0)
