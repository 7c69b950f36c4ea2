"""Switches a model's attention to a method. `SparseAttention` is its public face, and the commands use it directly."""

import weakref
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..errors import BadInputError
from ..library import Params, is_dense
from ..sieve import check_params
from . import hooks
from .counts import Counts
from .demands import is_self_attention
from .forward import Forward
from .layer import LayerCall, Setup
from .own import OwnAttention
from .script_index import is_scripted, load_script
from .state import state_of
from .steady import Steady


class Switch(hooks.Listener):
    """transformers' registry keeps a switch for good, so it holds neither the model nor any cache."""

    def __init__(
        self, model: Any, params: Params, layers: Mapping[int, Params] | None = None, count_reads: bool = False
    ) -> None:
        config = model.config.get_text_config()
        if model.config.is_encoder_decoder or getattr(config, "add_cross_attention", False):
            raise BadInputError(f"{type(model).__name__} has an encoder; keysieve takes decoder-only models")
        self._own = OwnAttention(model)
        self._model = weakref.ref(model)
        self._removed = False
        self.layer_count: int = config.num_hidden_layers
        self.setup = Setup(config, self._own, Counts(), count_reads)
        self.configure(params, layers)
        self.name = self._own.replace(model, self._attend, hooks.make_mask)
        hooks.install(model, self.name, self)

    def configure(self, params: Params, layers: Mapping[int, Params] | None = None) -> None:
        """Sets the method, with whole settings of their own for some layers. It resets the counts, and each cache's
        next step builds a new index from its keys."""
        exceptions = {layer: dict(each) for layer, each in (layers or {}).items()}
        if beyond := [layer for layer in exceptions if not 0 <= layer < self.layer_count]:
            raise BadInputError(f"the plan names layer {beyond[0]}, but the model has {self.layer_count} layers")
        for each in (params, *exceptions.values()):
            (load_script if is_scripted(each) else check_params)(each)
        self._params, self._exceptions = dict(params), exceptions
        self.is_dense = all(is_dense(self.params_of(layer)) for layer in range(self.layer_count))
        self.setup.counts = Counts()

    def params_of(self, layer: int) -> Params:
        return self._exceptions.get(layer, self._params)

    def set_prompt(self, cache: Any, length: int) -> None:
        """The cache's prompt has so many tokens. Its last one is the first that goes through the method."""
        state = state_of(cache)
        if state.prompt_end != length - 1:
            state.drop_indexes()
        state.prompt_end, state.declared = length - 1, True

    def counts(self) -> dict[str, float]:
        """The metrics of all steps since `configure`."""
        return self.setup.counts.metrics()

    def remove(self) -> None:
        """Gives the model its own attention back."""
        model = self._model()
        if self._removed or model is None:
            return
        self._removed = True
        hooks.remove(model, self.name)
        if self.setup.config._attn_implementation == self.name:
            model.set_attn_implementation(self._own.implementation)

    def finish(self, forward: Forward) -> None:
        self.setup.counts.sparse_steps += forward.sparse_steps
        forward.state.was_sparse |= forward.sparse_steps > 0
        excuse = forward.excuse if forward.calls else "no layer of this model calls transformers' attention interface"
        self.setup.counts.excuse = excuse or self.setup.counts.excuse
        if excuse and not forward.state.was_sparse and not self.is_dense:
            raise BadInputError(f"no layer would be sparse: {excuse}")

    def require_sparse(self) -> None:
        """Refuses the steps since `configure` if none was sparse, unless the parameters asked for that."""
        counts = self.setup.counts
        if counts.excuse and not counts.sparse_steps and not self.is_dense:
            raise BadInputError(f"no layer was sparse: {counts.excuse}")

    def steady_after(self, forward: Forward) -> Steady | None:
        return Steady(forward, self._own, self.setup.counts) if Steady.can_follow(forward) else None

    def _attend(
        self, module: Any, q: Tensor, k: Tensor, v: Tensor, attention_mask: Tensor | None, **options: Any
    ) -> tuple[Tensor, Tensor | None]:
        if not is_self_attention(module):
            return self._own(module, q, k, v, attention_mask, **options)
        if hooks.now.attend is not None:
            return hooks.now.attend(module, q, k, v, attention_mask, **options)
        return self._attend_in_pass(module, q, k, v, attention_mask, options)

    @hooks.outside_graphs
    def _attend_in_pass(
        self, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: dict[str, Any]
    ) -> tuple[Tensor, Tensor | None]:
        params = self.params_of(module.layer_idx)
        return LayerCall(self.setup, hooks.current_forward(), params, module, q, k, v, mask, options).attend()
