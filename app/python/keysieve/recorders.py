"""Collect what a model computes, call by call, as the tensors of a native keysieve file."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .errors import BadInputError
from .fp8 import rotate_and_round
from .plugin import hooks, masks
from .plugin.demands import Demands, is_self_attention, read_demands
from .plugin.own import OwnAttention, fold_indices

# The metadata of a file that an older keysieve would misread. It never looks at "version", but refuses this "top_k".
VERSION_2 = {"format": "keysieve-workload", "version": "2", "top_k": "format version 2, which needs a newer keysieve"}


class Recorder:
    """Pieces by tensor name, which are joined along the token axis. The first call is the prompt."""

    token_axis = 0

    def __init__(self, layers: list[int], queries: int, store: torch.dtype) -> None:
        self._layers, self._queries, self._store = layers, queries, store
        self._pieces: dict[str, list[Tensor]] = defaultdict(list)
        self.metadata: dict[str, str] = {}

    def _add(self, layer: int, name: str, piece: Tensor, dtype: torch.dtype) -> None:
        self._pieces[f"layers.{layer}.{name}"].append(piece.to("cpu", dtype, copy=True))

    def take(self) -> dict[str, Tensor]:
        """All that was recorded since the last call."""
        if not self._pieces:
            raise BadInputError("none of the chosen layers has anything to record")
        pieces, self._pieces = self._pieces, defaultdict(list)
        return {name: torch.cat(pieces.pop(name), self.token_axis).contiguous() for name in list(pieces)}


class AttentionRecorder(Recorder, hooks.Listener):
    """Queries and keys after RoPE, values, and the model's own output."""

    token_axis = 1

    def attach(self, model: Any, kv_heads: list[int] | None) -> None:
        self._kv_heads = kv_heads
        self._config = model.config.get_text_config()
        self._own = OwnAttention(model)
        self._constants: dict[str, Tensor] = {}
        self.metadata["layout"] = "heads-first"
        self._name = self._own.replace(model, self._attend)
        hooks.install(model, self._name, self)

    @contextlib.contextmanager
    def attached(self, model: Any) -> Iterator[None]:
        """Records all heads meanwhile, and then gives the model back the attention that it had."""
        before = model.config.get_text_config()._attn_implementation
        self.attach(model, None)
        try:
            yield
        finally:
            hooks.remove(model, self._name)
            model.set_attn_implementation(before)

    def take(self) -> dict[str, Tensor]:
        tensors = super().take() | self._constants
        self._constants = {}
        for name in VERSION_2:
            self.metadata.pop(name, None)
        has_own_value_dim = any(
            tensor.shape[-1] != tensors[f"{name[:-1]}k"].shape[-1]
            for name, tensor in tensors.items()
            if name.endswith(".v")
        )
        if has_own_value_dim or any(name.endswith((".sink_logits", ".first_keys")) for name in tensors):
            self.metadata.update(VERSION_2)
        return tensors

    def _attend(
        self, module: Any, q: Tensor, k: Tensor, v: Tensor, attention_mask: Tensor | None, **options: Any
    ) -> tuple[Tensor, Tensor | None]:
        if not is_self_attention(module) or module.layer_idx not in self._layers:
            return self._own(module, q, k, v, attention_mask, **options)
        layer, forward = module.layer_idx, hooks.current_forward()
        forward.enter_layer(layer, q.shape[2])
        if forward.calls[layer] > 1:
            raise BadInputError(
                f"layer {layer} attends twice for each token, and a workload holds one attention a layer"
            )
        demands = read_demands(module, self._config, q.shape[-1], options)
        # A file can say where a layer's keys start, but only once. So it holds the queries of the last chunk alone.
        first_key = (forward.end - 1) // demands.chunk * demands.chunk if demands.chunk else 0
        count = min(self._queries, q.shape[2], forward.end - first_key)
        dropped = masks.count_dropped(k.shape[2], forward.end, demands.window or demands.chunk, layer)
        if (mask := fold_indices(attention_mask, options, k.shape[2], torch.bool)) is not None:
            tokens = torch.arange(dropped, forward.end)[None] >= first_key
            masks.check_causal(
                masks.visible_keys(mask, count, layer), tokens, demands.window, torch.tensor(True), layer
            )

        # Rounding first makes the output the model's result for exactly the numbers in the file.
        q, k, v = (tensor.to(self._store).to(tensor.dtype) for tensor in (q, k, v))
        output, weights = self._own(module, q, k, v, attention_mask, **options)
        kv_heads = self._kv_heads or list(range(k.shape[1]))
        if kv_heads[-1] >= k.shape[1]:
            raise BadInputError(f"there is no KV head {kv_heads[-1]}: the model has {k.shape[1]}")
        group, new = q.shape[1] // k.shape[1], q.shape[2]
        heads = [kv_head * group + i for kv_head in kv_heads for i in range(group)]
        self._note_constants(layer, demands, heads, first_key)
        # A pass of several tokens continues the prompt. One from position 0 starts it again, as LongRoPE does.
        earlier = min(forward.start - first_key, self._queries - count if new > 1 else forward.start)
        self._keep_last(layer, ("q", "output"), max(earlier, 0))
        self._keep_last(layer, ("k", "v"), forward.start)
        self._add(layer, "q", q[0, heads, -count:], self._store)
        self._add(layer, "k", k[0, kv_heads, -new:], self._store)
        self._add(layer, "v", v[0, kv_heads, -new:], self._store)
        self._add(layer, "output", output[0, -count:, heads].transpose(0, 1), torch.float32)
        return output, weights

    def _keep_last(self, layer: int, names: tuple[str, ...], tokens: int) -> None:
        for name in names:
            pieces = self._pieces[f"layers.{layer}.{name}"]
            if (recorded := sum(piece.shape[1] for piece in pieces)) > tokens:
                pieces[:] = [torch.cat(pieces, 1)[:, recorded - tokens :]]

    def _note_constants(self, layer: int, demands: Demands, heads: list[int], first_key: int) -> None:
        scale = repr(demands.scale)
        if self.metadata.setdefault("scale", scale) != scale:
            self.metadata[f"layers.{layer}.scale"] = scale
        if demands.softcap:
            self.metadata["softcap"] = repr(demands.softcap)
        if demands.window:
            self.metadata[f"layers.{layer}.window"] = str(demands.window)
        if demands.sink_logits is not None:
            self._constants[f"layers.{layer}.sink_logits"] = demands.sink_logits[heads].cpu()
        if first_key:
            self._constants[f"layers.{layer}.first_keys"] = torch.tensor([first_key], dtype=torch.int32)


class _Products(TorchFunctionMode):
    """Keeps the operands of each torch.matmul."""

    def __init__(self) -> None:
        super().__init__()
        self.operands: list[tuple[Tensor, ...]] = []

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
            q, k = q[0, last], k_transposed[0, 0].T[-q.shape[1] :]
            weights = weights[0, last, 0] * indexer.softmax_scale
            if self._store == torch.float8_e4m3fn:
                (q, q_scales), (k, k_scales) = rotate_and_round(q), rotate_and_round(k)
                weights = weights * q_scales
                self._add(layer, "k_scale", k_scales, torch.float32)
            self._add(layer, "q", q, self._store)
            self._add(layer, "k", k, self._store)
            self._add(layer, "weights", weights, torch.float32)
            return result

        return watched
