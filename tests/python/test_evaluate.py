"""keysieve evaluate, through the program and its Python child."""

import csv
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import safetensors.torch
import torch
from keysieve.evaluation import tasks
from keysieve.session import Method, Session

PROGRAM = os.environ["KEYSIEVE_PROGRAM"]
PROMPT_PARAMS = ("source", "task", "text", "keys", "new-tokens", "sample", "device")


def printed(*words):
    done = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def outcomes(runs):
    return [(run["params"], run["metrics"], run["series"], run["facts"].get("reply")) for run in runs]


def test_needle_runs_keep_their_released_fields_and_resume(saved_model, program):
    model = saved_model("llama")
    words = ["evaluate", model, "--budget", "2,100%", "--keys", 400, "--new-tokens", 16]
    program("niah", "--keys", 256, "--depth", "0%", "--queries", 2)
    runs = program(*words, "--depth", "0%,100%")
    assert program(*words, "--depth", "0%") == runs[:3]
    assert [run["method"] for run in runs] == ["dense", "binarypc", "binarypc"] * 2
    assert {"task": "single", "keys": 400, "depth": "0%", "seed": 1}.items() <= runs[0]["params"].items()
    dense, starved, full = (run["facts"] for run in runs[3:])
    assert dense["reply"] == full["reply"] == starved["reply_dense"] != starved["reply"]
    assert dense["grid"] == runs[0]["facts"]["grid"] != full["grid"]
    assert {"model": model, "dtype": "float32", "text": "generated sentences"}.items() <= dense.items()
    assert dense["revision"].isdigit()
    assert len(program("runs", "accuracy=0", f"source={model}", "origin=evaluate")) == 6
    assert "Accuracy by keys and depth" in program("export", "niah")
    assert "Subtracted: gen:needle" in program("export", "niah", "origin=niah", "--minus", "method=binarypc")
    table = printed(*words, "--depth", "0%,100%").splitlines()[-4:]
    assert table[0].split()[:3] == ["setting", "prompts", "KL"]
    assert table[2].startswith("binarypc, budget 2 ")
    assert "0.000 [0.00, 0.66]" in table[2]
    assert program("export", "tasks").splitlines()[1].split() == ["dense", "2", "0.0", "0.0"]


def test_a_models_run_names_what_is_unused_in_a_methods_file(saved_model, program, tmp_path):
    model, basis = saved_model("llama"), tmp_path / "basis.safetensors"
    tensors = {f"layers.{layer}.basis": torch.randn(2, 64, 16) for layer in range(5)} | {"extra": torch.ones(1)}
    safetensors.torch.save_file(tensors, basis, {"format": "keysieve-basis", "version": "1"})
    unused = "layers.2.* to layers.4.* of --basis, extra of --basis"  # The model has two layers.
    flags = ["--keys", "400", "--new-tokens", "4"]
    words = ["evaluate", model, *flags, "--depth", "0%,100%", "--basis", basis, "--json"]
    done = subprocess.run([PROGRAM, *words], capture_output=True, text=True)
    assert [run["facts"].get("unused") for run in json.loads(done.stdout)] == [None, unused] * 2
    assert done.stderr.count(f"warning: unused by the run on model:{model}: {unused}\n") == 1
    (timed,) = program("throughput", model, *flags, "--by-layer", f"1:basis={basis}")
    parts = ("layers.0.*", "layers.2.* to layers.4.*", "extra")
    assert timed["facts"]["unused"] == ", ".join(f"{part} of layer 1's --basis" for part in parts)


def test_a_graded_score_of_0_gets_no_binomial_interval(saved_model, program, tmp_path):
    model, path = saved_model("llama"), tmp_path / "rows.jsonl"
    answers = [{"answer": "attic"}, {"answers": ["attic", "loft"], "match": "any"}, {"answers": ["attic", "kettle"]}]
    path.write_text("".join(json.dumps({"prompt": "Where is the kettle?", **each}) + "\n" for each in answers))
    words = ["evaluate", model, "--prompts", path, "--new-tokens", 2, "--method", "dense"]
    runs = program(*words)
    assert [run["facts"]["scoring"] for run in runs] == ["binary", "binary", "graded"]
    assert [run["metrics"]["accuracy"] for run in runs] == [0, 0, 0]
    assert "0.000 [0.00, 0.79]" in printed(*words, "--sample", 2)
    assert "[" not in printed(*words, "--sample", 3)


def test_bad_flags_are_refused_before_anything_runs(saved_model, program, tmp_path):
    model = saved_model("llama")
    (tmp_path / "rows.jsonl").write_text('{"prompt": "a"}\n{"prompt": 1}\n')
    for words, cause in [
        (["--keys", 400, "--heads", 8], "--heads does not apply"),
        (["--task", "vt", "--depth", "0%"], "--depth does not apply"),
        (["--task", "contine"], "did you mean continue?"),
        (["--keys", 400, "--method", "imported"], "not 'imported'"),
        (["--task", "continue"], "needs --text"),
        (["--task", "qa_1"], "--prompts"),
        (["--keys", "400,1024"], "no room to answer"),
        (["--prompts", tmp_path / "rows.jsonl"], "line 2"),
        (["--text", tmp_path / "absent"], "cannot read"),
    ]:
        assert cause in program("evaluate", model, *words, status=2)
    assert program("runs") == []
    usage = printed("help", "evaluate")
    assert [flag in usage for flag in ("--prompts", "--bits", "--heads", "--timing", "--indices")] == [1, 1, 0, 0, 0]


@pytest.mark.usefixtures("program")
def test_a_killed_evaluation_resumes_to_the_same_runs(saved_model, tmp_path, monkeypatch):
    texts = [tmp_path / "a, first.txt", tmp_path / "caf\u00e9.txt"]
    for power, path in enumerate(texts, 2):
        path.write_text(" ".join(str(number**power) for number in range(900)))
    words = ["evaluate", saved_model("llama"), "--task", "continue", "--text", texts[0], "--text", texts[1]]
    words += [
        "--device",
        "cpu",
        "--keys",
        200,
        "--new-tokens",
        32,
        "--samples",
        4,
        "--method",
        "topk,binarypc",
        "--budget",
        "2%,8%",
        "--json",
    ]
    with subprocess.Popen([PROGRAM, *map(str, words)], stderr=subprocess.PIPE, text=True) as running:
        next(line for line in running.stderr if line.startswith("[12 of 40"))
        child = Path(f"/proc/{running.pid}/task/{running.pid}/children").read_text()
        os.kill(int(child), signal.SIGKILL)
        assert "the same command resumes" in running.stderr.read()
    kept = [run["id"] for run in json.loads(printed("runs", "--json"))]
    assert running.returncode == 1
    assert 12 <= len(kept) < 40
    resumed = json.loads(printed(*words))
    assert [run["id"] for run in resumed[: len(kept)]] == sorted(kept)
    assert {run["params"]["text"] for run in resumed} == set(map(str, texts))
    session = Session(lambda stage, done: None)
    for run in resumed:  # Each is what a process that was never interrupted computes.
        prompt = {name: str(value) for name, value in run["params"].items() if name in PROMPT_PARAMS}
        method = {name: str(value) for name, value in run["params"].items() if name not in PROMPT_PARAMS}
        assert run["metrics"] == pytest.approx(tasks.TASKS["continue"].run(session, prompt, Method(method)).metrics)

    # This stand-in for sbatch runs the second task of an array, and no merge. The task finds its runs stored already.
    (tmp_path / "sbatch").write_text(
        '#!/bin/sh\nwhile [ "${1#--}" != "$1" ]; do shift; done\n'
        'case $1 in *task.sh) "$2" merge --db "$3/2.db" "$KEYSIEVE_DB" >&2\n'
        '    SLURM_ARRAY_TASK_ID=2 sh "$@" >"$3/log" 2>&1 ;; esac\necho 7\n'
    )
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    log = Path(json.loads(printed(*words, "--slurm", 2))["folder"], "log").read_text()
    assert "20 stored already" in log
    assert "binarypc, budget 8%" in log
    assert json.loads(printed(*words, "--shard", "2/2")) == resumed[20:]
    assert outcomes([json.loads(printed("rerun", resumed[-1]["id"], "--json"))]) == outcomes(resumed[-1:])

    printed("export", "summary", "task=continue", "-o", tmp_path / "summary.csv")
    printed("export", "kl", "origin=evaluate", "-o", tmp_path / "kl.csv")
    summary, chart = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in ("summary.csv", "kl.csv")
    )
    mean = sum(run["metrics"]["kl"] for run in resumed[1::5]) / 8
    assert (summary[1]["setting"], summary[1]["prompts"]) == ("topk, budget 2%", "8")
    assert float(summary[1]["kl"]) == pytest.approx(mean) == float(chart[0]["kl"])
