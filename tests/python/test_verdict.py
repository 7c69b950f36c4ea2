"""From a model to a plan, a report and the TUI, on a tiny random model."""

import json
import statistics
import subprocess
import time

import keysieve
import pytest
from conftest import PROGRAM
from families import make_model


@pytest.fixture
def texts(tmp_path):
    for name, power in (("a.txt", 3), ("b.txt", 2)):
        (tmp_path / name).write_text(" ".join(str(number**power) for number in range(300)))
    return [tmp_path / "a.txt", tmp_path / "b.txt"]


def test_a_recommendation_is_confirmed_priced_applied_and_reported(saved_model, program, texts, tmp_path):
    model, plan = saved_model("llama"), tmp_path / "plan.json"
    flags = ["--text", *texts, "--keys", 256, "--new-tokens", 16]
    found = program("recommend", f"model:{model}", *flags, "--bits", "16,32", "--require", "kl<=0.3", "-o", plan)
    confirmed = found["confirmation"]
    assert statistics.fmean(run["metrics"]["kl"] for run in confirmed) <= 0.3
    assert max(run["metrics"]["kl"] for run in found["frontier"]) > 0.3
    assert found["cost"] < found["dense_cost"]
    # The search's last scored token is the last of the confirmation's prompt.
    assert {run["facts"]["keys"] for run in found["frontier"]} == {"240"}
    assert {run["facts"]["keys"] for run in confirmed} == {"256"}
    assert found["choice"].items() <= found["throughput"]["params"].items()
    assert found["advice"] == ("sparse" if found["throughput"]["timings"]["speedup"] >= 1.05 else "dense")

    (tmp_path / "half.json").write_text(
        json.dumps(json.loads(plan.read_text()) | {"layers": {"0": {"method": "dense"}}})
    )
    applied = program("evaluate", model, "--task", "continue", *flags, "--plan", f"{plan},{tmp_path}/half.json")
    assert [run["id"] for run in applied[1::3]] == [run["id"] for run in confirmed]
    assert [run["metrics"]["sparse_layers"] for run in applied[:3]] == [0, 2, 1]
    keysieve.SparseAttention(make_model("llama"), plan=plan)
    subprocess.run([PROGRAM, "report", "-o", tmp_path / "report"], check=True)
    assert found["verdict"] in (tmp_path / "report/report.md").read_text().replace("\\", "")


def test_where_nothing_qualifies_the_plan_is_dense(saved_model, program, tmp_path):
    rows, plan = tmp_path / "rows.jsonl", tmp_path / "plan.json"
    rows.write_text("".join(json.dumps({"prompt": f"{word} " * 40}) + "\n" for word in ("one", "two", "three")))
    flags = [f"model:{saved_model('llama')}", "--prompts", rows, "--new-tokens", 4, "--method", "quest"]
    found = program("recommend", *flags, "--require", "kl<0", "-o", plan)
    assert (found["choice"], found["advice"]) == (None, "dense")
    assert {run["params"]["sample"] for run in found["frontier"]} == {1, 3}
    assert json.loads(plan.read_text())["params"] == {"method": "dense"}
    assert "not judged by mass" in program("recommend", *flags, "--require", "mass>=0.9", status=2)
    assert "this command reads it" in program("recommend", *flags, "--require", "kl<1", "-o", rows, status=2)


def test_the_tui_dives_from_a_models_token_to_the_text_of_its_missed_keys(saved_model, texts, tmp_path):
    def tmux(*words):
        words = ["tmux", "-u", "-S", tmp_path / "tmux", *map(str, words)]
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout

    def wait_for(text):
        deadline = time.monotonic() + 120
        while text not in (screen := tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline, screen
            time.sleep(0.1)
        return screen

    (tmp_path / "words.txt").write_text("abcdefghij " * 30)
    flags = ["--text", tmp_path / "words.txt", "--keys", 200, "--new-tokens", 8, "--db", tmp_path / "runs.db"]
    tmux("new", "-d", "-x", 80, "-y", 24, PROGRAM, f"model:{saved_model('llama')}", *flags)
    try:
        wait_for("the text that both predict")
        tmux("send-keys", "Tab", "Enter")
        missed = wait_for("the keys that it missed").split("the keys that it missed")[1].splitlines()[1]
        assert "[" in missed
        assert "abcdefghij" in missed.replace("[", "").replace("]", "")
    finally:
        tmux("kill-server")
