"""Tiny random models of many families, so that these tests download nothing."""

import torch
import transformers

SMALL = dict(vocab_size=256, hidden_size=64, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
GROUPED = SMALL | dict(num_key_value_heads=2, head_dim=16)
COMMON = dict(initializer_range=0.2, bos_token_id=0, eos_token_id=None, pad_token_id=0, tie_word_embeddings=False)
LATENT = dict(
    num_key_value_heads=4, kv_lora_rank=16, q_lora_rank=16, qk_rope_head_dim=8, qk_nope_head_dim=8, v_head_dim=8
)
INDEXER = dict(index_topk=16, index_head_dim=32, index_n_heads=16, first_k_dense_replace=2)
WINDOW_THEN_FULL = dict(sliding_window=40, layer_types=["sliding_attention", "full_attention"])
EXPERTS = dict(num_local_experts=2, num_experts_per_tok=1)
CONFIGS = {
    "llama": SMALL | dict(num_key_value_heads=2, max_position_embeddings=1024),
    "qwen3": GROUPED,
    "qwen3_next": GROUPED
    | dict(
        layer_types=["linear_attention", "full_attention"],
        linear_key_head_dim=8,
        linear_value_head_dim=8,
        linear_num_key_heads=2,
        linear_num_value_heads=2,
        mlp_only_layers=[0, 1],
    ),
    "mistral": GROUPED | dict(sliding_window=40),
    "phi3": SMALL | dict(num_key_value_heads=2, sliding_window=262144),
    "gemma2": GROUPED | dict(sliding_window=40, attn_logit_softcapping=2.0),
    "gemma3_text": GROUPED | WINDOW_THEN_FULL,
    "llama4_text": GROUPED | EXPERTS | dict(attention_chunk_size=48, no_rope_layers=[1, 0], intermediate_size_mlp=64),
    "gpt_oss": GROUPED | WINDOW_THEN_FULL | EXPERTS,
    "deepseek_v3": SMALL | LATENT | dict(first_k_dense_replace=2),
    "gpt2": dict(vocab_size=256, n_embd=64, n_layer=2, n_head=4, scale_attn_by_inverse_layer_idx=True),
    "deepseek_v32": SMALL | LATENT | INDEXER,
    "glm_moe_dsa": SMALL | LATENT | INDEXER,
    "diffllama": GROUPED,
    "afmoe": GROUPED | WINDOW_THEN_FULL | dict(num_dense_layers=2),
    "recurrent_gemma": GROUPED | dict(block_types=["recurrent", "attention"], lru_width=64, attention_window_size=40),
    "deepseek_v4": SMALL
    | dict(
        head_dim=32,
        q_lora_rank=16,
        o_lora_rank=16,
        o_groups=2,
        sliding_window=16,
        layer_types=["sliding_attention", "compressed_sparse_attention"],
        moe_intermediate_size=32,
        n_routed_experts=2,
        num_experts_per_tok=1,
        index_topk=8,
        index_head_dim=32,
        index_n_heads=2,
    ),
}

# The families that docs/reference/library.md names.
FAMILIES = [
    "llama",
    "qwen3",
    "qwen3_next",
    "mistral",
    "phi3",
    "gemma2",
    "gemma3_text",
    "llama4_text",
    "gpt_oss",
    "deepseek_v3",
    "gpt2",
]


def make_model(kind, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind] | COMMON | changes)
    own = "eager" if kind == "gemma2" else None
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=own).eval()
