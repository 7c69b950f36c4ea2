"""How far a method's predictions lie from those of the model's own attention, on the same tokens."""

import math
from dataclasses import dataclass

import torch

from ..errors import BadInputError

ROWS_AT_A_TIME = 32  # bounds the memory that a large vocabulary takes in double precision


@dataclass(frozen=True)
class Divergence:
    metrics: dict[str, float]
    kl_by_token: list[float]


def _perplexity(losses: torch.Tensor) -> float:
    return math.exp(min(float(losses.mean()), 700))  # A double holds no more.


def compare(own_logits: torch.Tensor, method_logits: torch.Tensor, tokens: list[int]) -> Divergence:
    """Both logits are [tokens, vocabulary], and each row predicts that one of `tokens`."""
    targets = torch.tensor(tokens, device=own_logits.device)[:, None]
    parts = []
    for own_rows, method_rows, target in zip(
        *(tensor.split(ROWS_AT_A_TIME) for tensor in (own_logits, method_logits, targets)), strict=True
    ):
        own, method = own_rows.double().log_softmax(-1), method_rows.double().log_softmax(-1)
        terms = torch.where(own.isneginf(), 0, own.exp() * (own - method))
        parts.append(torch.stack([terms.sum(-1), -own.gather(1, target)[:, 0], -method.gather(1, target)[:, 0]]))
    kl, own_losses, method_losses = torch.cat(parts, 1).cpu()
    if not kl.isfinite().all():
        raise BadInputError("the model's logits are not finite; if it runs in fp16, try --dtype bf16 or fp32")
    kl = kl.clamp(min=0)  # Rounding can take equal distributions just below 0.
    metrics = {
        "kl": float(kl.mean()),
        "kl_p99": float(kl.quantile(0.99)),
        "top1": float((own_logits.argmax(-1) == method_logits.argmax(-1)).double().mean()),
        "perplexity": _perplexity(method_losses),
        "perplexity_dense": _perplexity(own_losses),
    }
    return Divergence(metrics, kl.tolist())
