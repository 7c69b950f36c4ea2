"""Times transformers' own `generate` on a static cache, with random weights and a prompt of random tokens.

python experiments/generate_speed.py experiments/shapes/llama-3.1-8b --keys 131072 --method binarypc

It calls `generate` twice, since the first call compiles the step, and prints a line of JSON for each call.
"""

import argparse
import json
import time

import keysieve
import torch
import transformers

WARM_TOKENS = 8  # build the indexes and record the CUDA graph


class Stopwatch(transformers.LogitsProcessor):
    """Waits for the device after the prefill and after the first tokens, and otherwise leaves the loop alone."""

    def __init__(self) -> None:
        self.tokens = 0
        self.times: list[float] = []

    def note(self) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self.tokens += 1
        if self.tokens in (1, WARM_TOKENS):
            self.note()
        return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a model's name, or a folder with a config.json")
    parser.add_argument("--keys", type=int, default=131072)
    parser.add_argument("--new-tokens", type=int, default=512)
    parser.add_argument("--method", default="binarypc")
    arguments = parser.parse_args()
    config = transformers.AutoConfig.from_pretrained(arguments.config)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        prompt = torch.randint(config.vocab_size, (1, arguments.keys))
    model.generation_config.eos_token_id = None
    keysieve.SparseAttention(model, method=arguments.method)
    for call in (1, 2):
        watch = Stopwatch()
        watch.note()
        model.generate(
            prompt, max_new_tokens=arguments.new_tokens, cache_implementation="static", logits_processor=[watch]
        )
        watch.note()
        start, prefilled, warm, end = watch.times
        result = {
            "call": call,
            "prefill_s": prefilled - start,
            "first_tokens_s": warm - prefilled,
            "tokens_per_second": (watch.tokens - WARM_TOKENS) / (end - warm),
            "tokens_per_second_with_first": (watch.tokens - 1) / (end - prefilled),
        }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
