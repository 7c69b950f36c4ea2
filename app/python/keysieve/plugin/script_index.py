"""A user's script in place of a layer's index. Its steps run in PyTorch, one request at a time."""

import math
from fractions import Fraction

import torch
from torch import Tensor

from .. import ops
from ..arguments import count
from ..errors import BadInputError
from ..library import Params, spell_params
from ..scripts import script as scripts
from ..scripts.request import Choice, Rules, ScriptedRequest
from ..sieve import check_params
from .index import LayerIndex, Prompts

USUAL = {"budget": "2%", "min-budget": "0", "sink": "0", "recent": "0", "group": "max"}


def is_scripted(params: Params) -> bool:
    return str(params.get("method")).strip().lower() == "python"


def load_script(params: Params) -> scripts.Script:
    if "script" not in params:
        raise BadInputError("--method python needs --script FILE")
    try:
        check_params(_as_topk(params))
    except BadInputError as error:
        raise BadInputError(str(error).replace("apply to topk", "apply to python")) from error
    return scripts.load(str(params["script"]))


def _as_topk(params: Params) -> Params:
    """Exact top-k takes the same parameters, so the library can plan it in the script's place."""
    return {name: value for name, value in params.items() if name != "script"} | {"method": "topk"}


def _keys_of(amount: str, total: int) -> int:
    """A count, or a share of the total. The library has checked the spelling."""
    if amount.isdecimal() or amount[-1] in "km":
        return count(amount)
    return math.ceil((Fraction(amount[:-1]) / 100 if amount.endswith("%") else Fraction(amount)) * total)


class ScriptIndex(LayerIndex):
    is_traceable = False

    def __init__(self, shape: ops.Shape, params: Params, sink_logits: Tensor | None, workspace: Tensor | None) -> None:
        super().__init__(shape, _as_topk(params), sink_logits, workspace)
        self.params = params
        self._script = load_script(params)
        self._scale = shape.scale or shape.dim**-0.5
        self._requests: dict[int, ScriptedRequest] = {}  # by row
        self._choices: dict[int, Choice] = {}  # of the last step

    def _rules(self, prompt_keys: int) -> Rules:
        typed = USUAL | {name: "".join(value.lower().split()) for name, value in spell_params(self.params).items()}
        budget = max(_keys_of(typed["budget"], prompt_keys), count(typed["min-budget"]))
        sink, recent = count(typed["sink"]), count(typed["recent"])
        if sink + recent > budget:
            raise BadInputError(f"--sink {sink} and --recent {recent} do not fit a budget of {budget} keys")
        shape = self.plan.shape
        is_plain = not shape.softcap and self.sink_logits is None
        return Rules(budget, sink, recent, typed["group"], shape.window, has_plain_softmax=is_plain)

    def build(self, k: Tensor, v: Tensor, prompts: Prompts, later_keys: int) -> None:
        shape = self.plan.shape
        earlier = k.new_zeros((len(k), shape.heads, 0, shape.dim)) if prompts.queries is None else prompts.queries
        for row, keys in enumerate(prompts.keys):
            if keys:
                queries = earlier[row, :, -keys:].to(k).float().unflatten(0, (shape.kv_heads, -1)) * self._scale
                self._requests[row] = ScriptedRequest(self._script, self._rules(keys), keys, queries)
        self._prompt_keys = prompts.keys
        self._later_keys = later_keys

    def step(self, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, first_keys: Tensor, output: Tensor) -> None:
        self._choices = {}
        for row, (first, length) in enumerate(zip(first_keys.tolist(), lengths.tolist(), strict=True)):
            if not length:
                continue
            queries = q[row].float().unflatten(0, (k.shape[1], -1)) * self._scale
            keys, values = (each[row, :, first : first + length].float() for each in (k, v))
            choice = self._choices[row] = self._requests[row].step(queries, keys, values)
            result = self._attend(queries, keys, values, choice.keys) if choice.output is None else choice.output
            output[row] = result.flatten(0, 1)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, lists: Tensor) -> Tensor:
        """Softmax over the chosen keys. All lists have one length, with no padding."""
        chosen = lists.unflatten(0, (len(k), -1))  # [kv_heads, 1 or group, budget]
        heads = torch.arange(len(k), device=k.device)[:, None, None]
        logits = (k[heads, chosen] @ q[..., None])[..., 0]
        if softcap := self.plan.shape.softcap:
            logits = softcap * (logits / softcap).tanh()
        log_sums = logits.logsumexp(-1, keepdim=True)
        if self.sink_logits is not None:
            log_sums = log_sums.logaddexp(self.sink_logits.view_as(log_sums))
        return ((logits - log_sums).exp()[:, :, None] @ v[heads, chosen])[:, :, 0]

    def reads(self, q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, first_keys: Tensor) -> tuple[Tensor, Tensor]:
        keys, sizes = torch.zeros((2, len(q)), dtype=torch.float64)
        kv_heads, row_bytes = k.shape[1], (k.shape[3] + v.shape[3]) * k.element_size()
        for row, choice in self._choices.items():
            rows = sum(int((each.unique() >= 0).sum()) for each in choice.keys.reshape(kv_heads, -1))
            visible = min(int(lengths[row]), self.plan.shape.window or int(lengths[row]))
            keys[row] = rows / kv_heads
            sizes[row] = rows * row_bytes + self._script.bytes_per_key * kv_heads * visible
        return keys, sizes


def make_index(shape: ops.Shape, params: Params, sink_logits: Tensor | None, workspace: Tensor | None) -> LayerIndex:
    """The index that the parameters ask for in this layer."""
    if not is_scripted(params):
        return LayerIndex(shape, params, sink_logits, workspace)
    if shape.layer >= count(spell_params(params).get("dense-layers", "0").strip()):
        return ScriptIndex(shape, params, sink_logits, workspace)
    dense = LayerIndex(shape, _as_topk(params), sink_logits, workspace)
    dense.params = params
    return dense
