"""DosaIndexer and FP8 captures on tiny random models, against the models' own indexers."""

import keysieve
import pytest
import safetensors.torch
import torch
from keysieve.__main__ import main

KINDS = ["deepseek_v32", "glm_moe_dsa"]


def choices_during(model, work):
    """Every selection that the model's indexers make, with each row sorted."""
    chosen = []
    indexers = [layer.self_attn.indexer for layer in model.model.layers if layer.self_attn.indexer]
    hooks = [each.register_forward_hook(lambda _, __, ids: chosen.append(ids.sort().values)) for each in indexers]
    work()
    for hook in hooks:
        hook.remove()
    assert chosen
    return chosen


def padded_batch():
    torch.manual_seed(1)
    mask = torch.ones(3, 60, dtype=torch.long)
    mask[1, :17] = mask[2, :50] = mask[0, 20:23] = 0
    return {"input_ids": torch.randint(3, 256, mask.shape), "attention_mask": mask}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["dynamic", "static", "packed"])
def test_the_swapped_indexer_chooses_the_models_own_keys(kind, way, make_model):
    model, batch = make_model(kind), padded_batch()

    def work():
        if way == "packed":
            positions = torch.cat([torch.arange(25), torch.arange(35)])[None]
            return model(batch["input_ids"][:1], position_ids=positions, use_cache=False)
        return model.generate(**batch, max_new_tokens=3, do_sample=False, cache_implementation=way)

    own = choices_during(model, work)
    with keysieve.DosaIndexer(model, retained=6), torch.profiler.profile() as profile:
        torch.testing.assert_close(choices_during(model, work), own)
    assert sum(event.name == "keysieve::indexer_topk" for event in profile.events()) == len(own)
    assert "forward" not in vars(model.model.layers[0].self_attn.indexer)


def test_fp8_moves_only_a_few_keys_and_a_capture_has_the_same(saved_model, make_model, tokenizer, program, tmp_path):
    text, path, saved = tmp_path / "text.txt", tmp_path / "indexer.safetensors", tmp_path / "chosen.safetensors"
    text.write_text(" ".join(str(number**3) for number in range(40)))
    flags = ["--indexer", "--text", text, "--keys", 150, "--queries", 8, "--layer", 0, "--store", "fp8", "-o", path]
    assert main(["capture", saved_model(KINDS[0]), *map(str, flags)]) == 0
    assert safetensors.torch.load_file(path)["layers.0.k"].dtype == torch.float8_e4m3fn
    assert program("run", path, "--timing", "off", "--save", saved)["metrics"]["mismatches"] == 0

    model, tokens = make_model(KINDS[0]), torch.tensor([tokenizer(text.read_text())["input_ids"][:150]])
    own = choices_during(model, lambda: model(tokens))[0][0, -8:]
    with keysieve.DosaIndexer(model, fp8=True):
        rounded = choices_during(model, lambda: model(tokens))[0][0, -8:]
    assert torch.equal(safetensors.torch.load_file(saved)["indices"], rounded)
    assert (rounded[:, :, None] == own[:, None]).any(2).float().mean() > 0.85


def test_what_cannot_be_swapped_is_refused(make_model):
    with pytest.raises(keysieve.BadInputError, match="has no indexer"):
        keysieve.DosaIndexer(make_model("llama"))
    with pytest.raises(keysieve.BadInputError, match="DeepseekV4Indexer cannot be replaced"):
        keysieve.DosaIndexer(make_model("deepseek_v4"))
    model = make_model(KINDS[0])
    with keysieve.DosaIndexer(model), pytest.raises(keysieve.BadInputError, match="replaced already"):
        keysieve.DosaIndexer(model)
