"""One layer's call to attention in an ordinary forward pass, which may hold prompt, steps or both."""

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import library, ops
from ..library import Params
from .counts import Counts, dense_reads
from .demands import Demands, read_demands
from .forward import Forward, Stepped
from .index import LayerIndex, Prompts
from .own import AttentionFunction, fold_indices
from .route import Route
from .script_index import make_index
from .state import LayerState

# A plan for a growing cache has room for so many more keys, or for an eighth more if that is larger.
LEAST_SPARE_KEYS = 1024


@dataclass
class Setup:
    """What the model's layers have in common."""

    config: Any  # of the text model
    own: AttentionFunction
    counts: Counts
    count_reads: bool


@dataclass
class LayerCall:
    setup: Setup
    forward: Forward
    params: Params
    module: Any
    q: Tensor  # [batch, heads, tokens, dim]
    k: Tensor
    v: Tensor
    mask: Tensor | None
    options: dict[str, Any]

    @property
    def layer(self) -> int:
        return int(self.module.layer_idx)

    def attend(self) -> tuple[Tensor, Tensor | None]:
        forward = self.forward
        state = forward.enter_layer(self.layer, self.q.shape[2])
        prompt_tokens, steps = forward.first_step - forward.start, forward.end - forward.first_step
        if prompt_tokens:
            state.extend_prompt(self.q[:, :, :prompt_tokens], forward.start)
        if not steps:
            forward.repeatable = False
            return self._own()

        mask = fold_indices(self.mask, self.options, self.k.shape[2], torch.bool)
        reads = dense_reads(self.k, self.v, mask, steps, forward.end) if self.setup.count_reads else None
        is_dense = library.is_dense(self.params)
        # On a static cache the library's dense kernel is the faster, since it stops at the live length.
        result = self._own() if is_dense and not forward.is_static else self._attend_steps(state, mask, reads)
        if reads:
            self.setup.counts.add_reads(self.layer, *reads, repeated=forward.calls[self.layer] > 1)
        return result

    def _own(self) -> tuple[Tensor, Tensor | None]:
        k, v, mask, end = self.k, self.v, self.mask, self.forward.end
        if self.forward.is_static and mask is not None and self.options.get("position_bias") is None:
            k, v, mask = k[:, :, :end], v[:, :, :end], mask[..., :end]
        return self.setup.own(self.module, self.q, k, v, mask, **self.options)

    def _attend_steps(
        self, state: LayerState, mask: Tensor | None, reads: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor | None]:
        forward, (batch, heads, tokens, dim) = self.forward, self.q.shape
        demands = read_demands(self.module, self.setup.config, dim, self.options)
        route = forward.route(self.layer, self.k, mask, demands)
        if not route.steps:
            self._excuse(demands)
            return self._own()

        k, v = self._keys_for_method(state, route, demands)
        index = self._find_index(state, route, demands, k, v)
        steps = len(route.lengths)
        if route.complete and steps == tokens:
            output = k.new_empty((tokens, batch, heads, v.shape[3]))
        else:
            output = self._own()[0].detach().transpose(0, 1).to(k).contiguous()
        queries = self.q.detach().permute(2, 0, 1, 3)[-steps:].to(k)
        lengths, first_keys = route.lengths.to(k.device), route.first_keys.to(k.device)
        for step in range(route.steps):
            index.prepare(k, v, forward.first_step + step - forward.prompt_end)
            index.step(queries[step], k, v, lengths[step], first_keys, output[step - steps])
            if reads:
                taken = lengths[step].cpu() > 0
                for total, read in zip(reads, index.reads(queries[step], k, v, lengths[step], first_keys), strict=True):
                    total[step, taken] = read[taken]
        if index.refits:
            earlier = state.prompt if forward.first_step == forward.prompt_end else state.steps
            state.steps = earlier.extended(self.q[:, :, -steps:], forward.first_step)
        self._note_steps(index, route, in_place=k.data_ptr() == self.k.data_ptr() and v.data_ptr() == self.v.data_ptr())
        return output.transpose(0, 1).to(self.q).contiguous(), None

    def _excuse(self, demands: Demands) -> None:
        if library.is_dense(self.params):
            return
        limit = f"its window of {demands.window}" if demands.window else f"its chunks of {demands.chunk}"
        cause = f"{limit} already hides keys" if demands.window or demands.chunk else "the prompt is empty"
        self.forward.excuse = f"layer {self.layer} keeps its own attention because {cause}"

    def _note_steps(self, index: LayerIndex, route: Route, in_place: bool) -> None:
        forward = self.forward
        buffers = forward.static_buffers(self.k, self.v) if in_place else None
        forward.stepped[self.layer] = Stepped(index, route, buffers)
        can_capture = index.is_traceable and (index.plan.capturable or not self.k.is_cuda)
        is_plain = route.complete and bool(buffers) and forward.calls[self.layer] == 1 and "indices" not in self.options
        forward.repeatable &= can_capture and is_plain
        if index.plan.lists:
            self.setup.counts.sparse_layers.add(self.layer)
            forward.sparse_steps = max(forward.sparse_steps, route.steps)

    def _keys_for_method(self, state: LayerState, route: Route, demands: Demands) -> tuple[Tensor, Tensor]:
        """The keys and values from the route's base on. As a rule they are the cache's own tensors."""
        k, v = self.k.detach(), self.v.detach()
        if demands.slides and self.forward.end >= demands.window:
            live = self.forward.end - route.dropped
            k, v = state.keep_window(k[:, :, :live], v[:, :, :live], route.dropped - route.base)
        device = library.device_for(self.params, k.device)
        k, v = (route.close_gaps(tensor).to(device, k.dtype) for tensor in (k, v))
        return k if k.stride(3) == 1 else k.contiguous(), v if v.stride(3) == 1 else v.contiguous()

    def _find_index(self, state: LayerState, route: Route, demands: Demands, k: Tensor, v: Tensor) -> LayerIndex:
        forward = self.forward
        later_keys, length = forward.first_step - forward.prompt_end, forward.end - route.base
        if state.index and state.index.serves(self.params, route.prompt_keys, later_keys, length):
            return state.index
        state.index = None  # Its memory is freed before more is taken.
        is_whole_buffer = forward.is_static and k.shape[2] == self.k.shape[2] and not route.base
        shape = ops.Shape(
            device=k.device,
            dtype=k.dtype,
            heads=self.q.shape[1],
            kv_heads=k.shape[1],
            dim=k.shape[3],
            value_dim=v.shape[3],
            slots=len(k),
            max_keys=k.shape[2] if is_whole_buffer else length + max(LEAST_SPARE_KEYS, length // 8),
            layer=self.layer,
            layer_count=self.setup.config.num_hidden_layers,
            window=demands.window if demands.slides else 0,
            scale=demands.scale,
            softcap=demands.softcap,
        )
        if k.is_cuda:
            torch.cuda.current_stream(k.device).synchronize()  # Earlier layers' work is no part of the index's time.
        began = time.perf_counter()
        workspace = next((each.index.plan.workspace for each in reversed(forward.stepped.values())), None)
        index = make_index(shape, self.params, demands.sink_logits, workspace)
        queries = state.prompt.before(forward.prompt_end), state.steps.before(forward.first_step)
        index.build(k, v, Prompts(forward.prompt_end - route.base, route.prompt_keys, *queries), later_keys)
        self.setup.counts.index_seconds += time.perf_counter() - began
        state.index = index
        return index
