"""Finds the program and the package, and saves tiny random models for the commands."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import transformers
from families import make_model

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
PROGRAM = BUILD / "keysieve"
os.environ.update(KEYSIEVE_PROGRAM=str(PROGRAM), KEYSIEVE_PYTHON=sys.executable)
sys.path.insert(0, str(ROOT / "app/python"))


@pytest.fixture(name="make_model")
def make_model_fixture():
    return make_model


@pytest.fixture(scope="session")
def tokenizer():
    """One token for each byte."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner)


@pytest.fixture
def saved_model(tmp_path, tokenizer):
    def save(kind):
        folder = tmp_path / f"model-{kind}"
        make_model(kind).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

    return save


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Runs keysieve with --json. Returns what it printed, or with a `status` other than 0 its message."""
    monkeypatch.setenv("KEYSIEVE_DB", str(tmp_path / "runs.db"))

    def run(command, *words, status=0):
        flags = [] if command in ("capture", "train-spotlight", "export") else ["--json"]
        done = subprocess.run([PROGRAM, command, *map(str, words), *flags], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else json.loads(done.stdout) if flags else done.stdout

    return run
