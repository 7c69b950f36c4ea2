import keysieve
import keysieve.attention
import pytest
import torch


def generate(model, seed=0, batch=1):
    prompt = torch.randint(1, 256, (batch, 120), generator=torch.Generator().manual_seed(seed))
    return model.generate(prompt, max_new_tokens=24, min_new_tokens=24, do_sample=False).tolist()


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2"])
def test_a_full_budget_generates_the_models_own_tokens(kind, make_model, monkeypatch):
    model = make_model(kind)
    own = [generate(model, seed) for seed in (0, 1)]
    attention = keysieve.SparseAttention(model, method="binarypc", budget="100%")
    assert [generate(model, seed) for seed in (0, 1)] == own
    monkeypatch.setattr(keysieve.attention, "ROOM", 5)
    attention.configure(method="topk", budget="100%")
    assert generate(model) == own[0]
    attention.configure(method="binarypc", budget=1, fit="refined")
    assert generate(model) != own[0]


def test_what_it_cannot_do_is_refused(make_model):
    model = make_model("llama")
    with pytest.raises(keysieve.BadInputError, match="--min-budget takes"):
        keysieve.SparseAttention(model, min_budget="many")
    keysieve.SparseAttention(model)
    with pytest.raises(keysieve.BadInputError, match="one sequence"):
        generate(model, batch=2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_sieve_attends_to_the_exact_top_keys(dtype, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, 3, tokens, 16).to(device, dtype) for tokens in (1, 50, 50))
    sieve = keysieve.Sieve(q[:, :, :0], k[:, :, :48], v[:, :, :48], {"method": "topk", "budget": 5, "backend": device})
    sieve.append(k[:, :, 48:], v[:, :, 48:])
    logits = q.float() @ k.float().mT / 4
    expected = logits.masked_fill(logits < logits.topk(5).values[..., -1:], -torch.inf).softmax(-1) @ v.float()
    torch.testing.assert_close(sieve.step(q), expected.to(dtype), atol=2e-2, rtol=0)
    with pytest.raises(keysieve.BadInputError, match="shape"):
        sieve.step(q[:1])
