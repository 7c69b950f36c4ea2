"""Prompts and greedy generation, for the tests of the plug-in."""

import inspect

import pytest
import torch

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def make_prompt(length, seed=0):
    return torch.randint(1, 256, (1, length), generator=torch.Generator().manual_seed(seed))


def pad_left(prompts):
    longest = max(prompt.shape[1] for prompt in prompts)
    return torch.cat([torch.nn.functional.pad(prompt, (longest - prompt.shape[1], 0)) for prompt in prompts])


def with_cache(model, cache):
    """The keyword was renamed within transformers 5."""
    return {"cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values": cache}


def generate(model, prompts, tokens=12, **options):
    """Token 0 is padding, and is never generated."""
    prompts = prompts.to(model.device)
    usual = dict(attention_mask=(prompts != 0).long(), do_sample=False, suppress_tokens=[0], disable_compile=True)
    return model.generate(
        prompts, max_new_tokens=tokens, return_dict_in_generate=True, output_logits=True, **usual | options
    )


def logits_of(model, prompts, tokens=12, **options):
    """[batch, tokens, vocabulary]"""
    return torch.stack(generate(model, prompts, tokens, **options).logits, 1)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


def assert_different(actual, expected):
    assert (actual - expected).abs().max() > 0.02
