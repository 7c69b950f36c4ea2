"""experiments/peers.py on the CPU, where the indexer's peer is PyTorch."""

import sys

import pytest
import torch
from conftest import PROGRAM, ROOT


@pytest.fixture
def peers(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    import peers
    from peer_timing import clock

    monkeypatch.setattr(clock, "SUSTAINED_SECONDS", 0.01)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["peers.py", "--program", str(PROGRAM), "--backend", "cpu", *words])
        peers.main()

    yield run
    torch.set_default_device(None)


def test_both_sides_choose_the_same_keys_for_a_chunk_and_a_pooled_prompt(peers, capsys):
    peers("--indexer-keys", "4K", "--preset", "deepseek-v4-flash", "--prompt", "256")
    printed = capsys.readouterr().out
    assert "| IDs that differ | 0 of 262,144 |" in printed
    assert "| Layers | 21 |" in printed
    assert printed.count("| IDs that differ | 0 of") == 2


def test_a_prompt_must_be_whole_chunks(peers, capsys):
    with pytest.raises(SystemExit):
        peers("--prompt", "100")
    assert "whole chunks" in capsys.readouterr().err
