"""Collect what a model computes, call by call, as the tensors of a native keysieve file."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import models
from .errors import BadInputError


class Recorder:
    """Pieces by tensor name, which are joined along the token axis. The first call is the prompt."""

    token_axis = 0

    def __init__(self, layers: list[int], queries: int, store: torch.dtype) -> None:
        self._layers, self._queries, self._store = layers, queries, store
        self._pieces: dict[str, list[torch.Tensor]] = defaultdict(list)
        self.metadata: dict[str, str] = {}

    def _add(self, layer: int, name: str, piece: torch.Tensor, dtype: torch.dtype) -> None:
        self._pieces[f"layers.{layer}.{name}"].append(piece.to("cpu", dtype, copy=True))

    def take(self) -> dict[str, torch.Tensor]:
        """All that was recorded since the last call."""
        if not self._pieces:
            raise BadInputError("none of the chosen layers has anything to record")
        pieces, self._pieces = self._pieces, defaultdict(list)
        return {name: torch.cat(pieces.pop(name), self.token_axis).contiguous() for name in list(pieces)}


class AttentionRecorder(Recorder):
    """Queries and keys after RoPE, values, and the model's own output."""

    token_axis = 1

    def attach(self, model: Any, kv_heads: list[int] | None) -> None:
        self._kv_heads = kv_heads
        self.metadata["layout"] = "heads-first"
        models.install_attention(model, self._attend)

    def _attend(self, module: Any, *tensors: Any, **options: Any) -> tuple[torch.Tensor, torch.Tensor | None]:
        layer = module.layer_idx
        if layer not in self._layers:
            return models.own_attention(module, *tensors, **options)
        models.refuse_unsupported(options)
        # Rounding first makes the output the model's result for exactly the numbers in the file.
        q, k, v = (tensor.to(self._store).to(tensor.dtype) for tensor in tensors[:3])
        output, weights = models.own_attention(module, q, k, v, *tensors[3:], **options)
        self._note_constants(layer, q.shape[-1], options)
        kv_heads = self._kv_heads or list(range(k.shape[1]))
        if kv_heads[-1] >= k.shape[1]:
            raise BadInputError(f"there is no KV head {kv_heads[-1]}: the model has {k.shape[1]}")
        group, new = q.shape[1] // k.shape[1], q.shape[2]
        heads = [kv_head * group + i for kv_head in kv_heads for i in range(group)]
        self._add(layer, "q", q[0, heads, -self._queries :], self._store)
        self._add(layer, "k", k[0, kv_heads, -new:], self._store)
        if v.shape[-1] == k.shape[-1]:  # not so under latent attention
            self._add(layer, "v", v[0, kv_heads, -new:], self._store)
            self._add(layer, "output", output[0, -self._queries :, heads].transpose(0, 1), torch.float32)
        return output, weights

    def _note_constants(self, layer: int, dim: int, options: dict[str, Any]) -> None:
        scale = repr(float(options.get("scaling") or dim**-0.5))
        if self.metadata.setdefault("scale", scale) != scale:
            self.metadata[f"layers.{layer}.scale"] = scale
        if options.get("softcap"):
            self.metadata["softcap"] = repr(float(options["softcap"]))
        if options.get("sliding_window"):
            self.metadata[f"layers.{layer}.window"] = str(options["sliding_window"])


class _Products(TorchFunctionMode):
    """Keeps the operands of each torch.matmul."""

    def __init__(self) -> None:
        super().__init__()
        self.operands: list[tuple[torch.Tensor, ...]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.matmul:
            self.operands.append(args)
        return func(*args, **(kwargs or {}))


class IndexerRecorder(Recorder):
    """An indexer has no hook like attention's. It makes two products, q by k and the weights by the activations, and
    their operands are what is recorded, whatever projections and RoPE came before."""

    def attach(self, model: Any) -> None:
        indexers = [module for module in model.modules() if type(module).__name__.endswith("Indexer")]
        if not indexers:
            raise BadInputError(f"{type(model).__name__} has no indexer")
        self.metadata.update(layout="tokens-first", top_k=str(indexers[0].index_topk))
        for indexer in indexers:
            if indexer.layer_idx in self._layers:
                indexer.forward = self._watch(indexer, indexer.forward)

    def _watch(self, indexer: Any, forward: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            with _Products() as products:
                result = forward(*args, **kwargs)
            if len(products.operands) != 2 or products.operands[0][0].dim() != 4:
                raise BadInputError(f"{type(indexer).__name__} does not score as DeepSeek-V3.2's indexer does")
            (q, k_transposed), (weights, _) = products.operands
            layer, last = indexer.layer_idx, slice(-self._queries, None)
            self._add(layer, "q", q[0, last], self._store)
            self._add(layer, "k", k_transposed[0, 0].T[-q.shape[1] :], self._store)
            self._add(layer, "weights", weights[0, last, 0] * indexer.softmax_scale, torch.float32)
            return result

        return watched
