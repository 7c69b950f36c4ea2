"""Tiny random models, so that these tests download nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build"))
PROGRAM = BUILD / "keysieve"
os.environ.update(KEYSIEVE_PROGRAM=str(PROGRAM), KEYSIEVE_PYTHON=sys.executable)
sys.path.insert(0, str(ROOT / "app/python"))

SMALL = dict(vocab_size=256, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
COMMON = dict(initializer_range=0.2, bos_token_id=0, eos_token_id=None, pad_token_id=0, tie_word_embeddings=False)
LATENT = dict(
    num_key_value_heads=4, kv_lora_rank=16, q_lora_rank=16, qk_rope_head_dim=8, qk_nope_head_dim=8, v_head_dim=8
)
INDEXER = dict(index_topk=16, index_head_dim=32, index_n_heads=16, first_k_dense_replace=2)
CONFIGS = {
    "llama": SMALL | dict(num_key_value_heads=2, max_position_embeddings=1024),
    "gpt2": dict(vocab_size=256, n_embd=64, n_layer=2, n_head=4, scale_attn_by_inverse_layer_idx=True),
    "gemma2": SMALL | dict(num_key_value_heads=2, head_dim=16, sliding_window=40, attn_logit_softcapping=2.0),
    "deepseek_v32": SMALL | LATENT | INDEXER,
    "glm_moe_dsa": SMALL | LATENT | INDEXER,
}


def make_model(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind], **COMMON)
    own = "eager" if kind == "gemma2" else "sdpa"
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=own).eval()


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
