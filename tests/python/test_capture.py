import sys
import venv
from fractions import Fraction

import pytest
import safetensors.torch
import torch
from families import FAMILIES
from keysieve.__main__ import main
from keysieve.arguments import parse_arguments
from keysieve.prompts import NeedlePrompts


def capture(*words):
    return main(["capture", *map(str, words)])


@pytest.mark.parametrize("kind", FAMILIES)
def test_dense_attention_reproduces_the_models_output(kind, saved_model, program, tmp_path):
    path = tmp_path / "capture.safetensors"
    assert capture(saved_model(kind), "--keys", 400, "--queries", 20, "--new-tokens", 4, "-o", path) == 0
    layers = program("inspect", path)["layers"]
    # Llama 4's first layer has chunks of 48, and Qwen3-Next's has no attention.
    queries = {"llama4_text": [403 % 48, 23], "qwen3_next": [23]}.get(kind, [23, 23])
    assert [(layer["keys"], layer["queries"], layer["needles"]) for layer in layers] == [(403, n, 1) for n in queries]
    assert all(layer["output_error"] < 1e-4 for layer in layers)
    if kind == "gemma2":
        assert [(layer.get("window"), layer["softcap"]) for layer in layers] == [(40, 2), (None, 2)]
    run = program("run", path, "--method", "dense", "--timing", "off")
    assert run["metrics"]["model_error"] < 1e-2
    assert run["facts"]["evaluated_queries"] == "4"


@pytest.mark.parametrize(("kind", "version"), [("llama", None), ("gpt_oss", "2"), ("deepseek_v3", "2")])
def test_only_a_capture_that_an_older_keysieve_would_misread_has_the_new_version(kind, version, saved_model, tmp_path):
    path = tmp_path / "capture.safetensors"
    assert capture(saved_model(kind), "--keys", 400, "--new-tokens", 0, "-o", path) == 0
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata().get("version") == version


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("deepseek_v32", "as with an indexer"), ("deepseek_v4", "compresses"), ("diffllama", "attends twice")],
)
def test_attention_that_a_workload_cannot_hold_is_refused(kind, cause, saved_model, tmp_path, capsys):
    assert capture(saved_model(kind), "--keys", 400, "-o", tmp_path / "capture.safetensors") == 2
    assert cause in capsys.readouterr().err


def test_a_model_that_accelerate_places_gives_the_same_capture(saved_model, tmp_path):
    model, paths = saved_model("llama"), (tmp_path / "auto", tmp_path / "plain")
    for path, flags in zip(paths, (["--device", "auto"], []), strict=True):
        assert capture(model, "--keys", 400, "--new-tokens", 2, *flags, "-o", path) == 0
    torch.testing.assert_close(*map(safetensors.torch.load_file, paths))


def test_an_output_never_replaces_an_input(saved_model, tmp_path, capsys):
    model, text, link, workload = saved_model("llama"), tmp_path / "text", tmp_path / "link", tmp_path / "workload"
    text.write_text("words " * 100)
    link.hardlink_to(text)
    assert capture(model, "--text", text, "--keys", 300, "-o", workload) == 0
    for words in (
        ["capture", model, "--text", text, "--keys", 300, "-o", link],
        ["capture", model, "--keys", 400, "-o", f"{model}/model.safetensors"],
        ["train-spotlight", workload, "-o", workload],
    ):
        assert main(list(map(str, words))) == 2
        assert "is also an input" in capsys.readouterr().err
    assert text.read_text() == "words " * 100


def test_a_folder_of_prompts_makes_a_grid(saved_model, program, tmp_path):
    flags = ["--task", "multivalue", "--keys", "500,600", "--depth", "0,50%", "--layer", 1, "--kv-head", 1]
    program("capture", saved_model("llama"), *flags, "--new-tokens", 2, "-o", tmp_path / "grid")
    cells = program("niah", tmp_path / "grid", "--budget", "100%")
    places = {(cell["facts"]["keys"], cell["facts"]["depth"], cell["metrics"]["needle_recall"]) for cell in cells}
    assert places == {(keys, depth, 1) for keys in ("500", "600") for depth in ("0%", "50%")}
    (layer,) = program("inspect", cells[0]["params"]["source"])["layers"]
    assert (layer["layer"], layer["heads"], layer["kv_heads"], layer["needles"]) == (1, 2, 1, 4)


@pytest.mark.parametrize("kind", ["deepseek_v32", "glm_moe_dsa"])
def test_dosa_selects_what_the_models_indexer_does(kind, saved_model, make_model, tokenizer, program, tmp_path):
    text, path = tmp_path / "text.txt", tmp_path / "indexer.safetensors"
    text.write_text(" ".join(str(number**3) for number in range(40)))
    flags = ["--indexer", "--text", text, "--keys", 150, "--queries", 8, "--layer", 1, "--store", "fp32"]
    assert capture(saved_model(kind), *flags, "-o", path) == 0
    program("run", path, "--timing", "off", "--save", tmp_path / "chosen.safetensors")
    model, chosen = make_model(kind), []
    model.model.layers[1].self_attn.indexer.register_forward_hook(lambda module, inputs, ids: chosen.append(ids))
    model(torch.tensor([tokenizer(text.read_text())["input_ids"][:150]]))
    ours = safetensors.torch.load_file(tmp_path / "chosen.safetensors")["indices"]
    assert ours.tolist() == chosen[0][0, -8:].sort().values.tolist()


@pytest.mark.parametrize(("task", "hidden", "asked"), [("single", 1, 1), ("multikey", 4, 1), ("multivalue", 4, 4)])
def test_prompts_have_their_length_and_know_their_needles(task, hidden, asked, tokenizer):
    starts = []
    for depth in (Fraction(0), Fraction(1, 2), Fraction(1)):
        prompt = NeedlePrompts(tokenizer, task, []).make(1000, depth, seed=1)
        assert len(prompt.tokens) == 1000
        spans = [tokenizer.decode(prompt.tokens[start:end]).strip() for start, end in prompt.needles]
        assert sorted(spans) == sorted(prompt.answers)
        assert tokenizer.decode(prompt.tokens[:-50]).count(" The secret number for") == hidden
        assert (prompt.score(f"it is {prompt.answers[0]}."), prompt.score("none")) == (1 / asked, 0)
        starts.append(prompt.needles[0][0])
    assert asked > 1 or starts == sorted(set(starts))


def test_bad_input_has_status_2_and_its_cause(saved_model, tmp_path, capsys):
    model, path = saved_model("llama"), tmp_path / "capture.safetensors"
    for words, cause in [
        ([model, "--layer", 2], "no layer 2"),
        ([model, "--kv-head", 2], "no KV head 2"),
        ([model, "--keys", "2K"], "from 1 to 1024"),
        ([model, "--keys", 50], "too short"),
        ([model, "--keys", "400,500"], "need a folder"),
        ([model, "--indexer"], "has no indexer"),
        ([model, "--store", "fp8"], "needs --indexer"),
        ([model, "--text", tmp_path / "absent"], "cannot read"),
        ([tmp_path], "cannot load the model"),
    ]:
        assert capture(*words, "-o", path) == 2
        assert cause in capsys.readouterr().err
    assert not path.exists()


def test_lists_and_flags_read_as_in_the_other_commands():
    words = ["capture", "model", "-o", "folder"]
    read = parse_arguments([*words, "--keys", "512..2K:x2,100", "--depth", "0%..1:50%", "--layer", "7,3..5"])
    assert (read.keys, read.depth, read.layer) == ([100, 512, 1024, 2048], [0, 0.5, 1], [3, 4, 5, 7])
    for wrong in ("--lay=1", "--keys=0..8:x2", "--keys=1..1M", "--layer=5..3", "--depth=1/0"):
        with pytest.raises(SystemExit, match="2"):
            parse_arguments([*words, wrong])


def test_a_missing_package_gets_its_install_line(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    assert capture("model", "-o", "file") == 1
    assert f"{sys.executable} -m pip install numpy safetensors" in capsys.readouterr().err
    monkeypatch.delenv("KEYSIEVE_PYTHON")
    assert capture("model", "-o", "file") == 1
    assert capsys.readouterr().err.endswith("keysieve setup\n")


def test_doctor_tells_a_python_with_pytorch_from_a_bare_one(program, tmp_path, monkeypatch):
    assert program("doctor")["found"]["pytorch"]["ok"]
    venv.create(tmp_path / "bare")
    monkeypatch.setenv("KEYSIEVE_PYTHON", str(tmp_path / "bare/bin/python"))
    found = program("doctor")["found"]
    assert found["python"]["ok"]
    assert not found["pytorch"]["ok"]
    assert found["pytorch"]["detail"].startswith("Python lacks numpy, safetensors, torch, transformers")
