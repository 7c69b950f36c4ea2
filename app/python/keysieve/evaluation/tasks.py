"""The registry of what a model can be asked to do. This module loads without PyTorch.

A prompt is asked for by its settings alone: the `source`, which is model:NAME, the `task`, and the task's parameters.
Each parameter is also a row of engine/workloads/model_source.c, which gives it its flag and checks its values.
"""

import dataclasses
import difflib
import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import model_files
from ..arguments import share
from ..errors import BadInputError
from ..prompts import NEEDLES, NeedlePrompts, Prompt, read_text
from ..session import Method, Result, Session, Settings
from ..throughput import task as throughput
from . import rows, ruler

if TYPE_CHECKING:
    from .judge import PromptSource

REVISION = 1  # It goes up when the same settings give other prompts or scores.
USUAL_KEYS = 4096
ONE_NEEDLE_KEYS = 2048
USUAL_NEW_TOKENS = 128
MOST_PROMPTS = 100_000

Lists = dict[str, list[str]]  # the values that were given for each parameter


@dataclasses.dataclass(frozen=True)
class Task:
    # The task's own parameters for each prompt that the lists stand for. It leaves out those that it does not take.
    expand: Callable[[Lists], Iterable[Settings]]
    # Runs one prompt, which has all its settings, under a method's.
    run: Callable[[Session, Settings, Method], Result]
    # Makes a prompt from its settings, a tokenizer and the model's longest sequence. None if the task judges nothing.
    make_prompt: Callable[[Settings, Any, int], Prompt] | None = None


def combine(lists: Lists, usual: dict[str, Sequence[object]]) -> Iterator[Settings]:
    """Every combination of the parameters in `usual`. One that has no values there and none given stays unset."""
    axes = {name: values for name in usual if (values := lists.get(name) or usual[name])}
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, map(str, values), strict=True))


def model_name(source: str) -> str:
    return source.removeprefix("model:")


def _limit(lists: Lists) -> int:
    return model_files.context_limit(model_files.read_config(model_name(lists["source"][0])))


def _check_length(keys: int, reply_tokens: int, limit: int) -> None:
    if keys > limit:
        raise BadInputError(f"--keys must be from 1 to {limit}, the most that this model takes")
    if keys + reply_tokens > limit:
        raise BadInputError(f"--keys {keys} leaves no room to answer within {limit} tokens")


def _samples(lists: Lists, usual: int = 1) -> int:
    return int(lists.get("samples", [usual])[0])


def _seeded(lists: Lists, usual: dict[str, Sequence[object]]) -> Iterator[Settings]:
    """As `combine`, with --samples seeds that count up from each --seed."""
    seeds = [str(int(seed) + step) for seed in lists.get("seed", ["1"]) for step in range(_samples(lists))]
    return combine(lists | {"seed": seeds}, usual | {"seed": []})


def _text_fact(settings: Settings) -> dict[str, str]:
    return {"text": ascii(Path(settings["text"]).name)[1:-1] if "text" in settings else "generated sentences"}


def prompt_source(settings: Settings) -> "PromptSource":
    from .judge import PromptSource

    make_prompt = TASKS[settings["task"]].make_prompt
    if make_prompt is None:
        raise BadInputError(f"--task {settings['task']} has no prompt to look into")
    return PromptSource((identify(settings), *settings.items()), functools.partial(make_prompt, settings))


def _judge(session: Session, settings: Settings, method: Method) -> Result:
    from .judge import Judge

    return session.part(Judge, settings).run(prompt_source(settings), method)


def _expand_needles(lists: Lists) -> Iterator[Settings]:
    depths = ["0%", "25%", "50%", "75%", "100%"]
    for settings in _seeded(lists, {"text": [], "new-tokens": [], "keys": [1024, 2048, 4096], "depth": depths}):
        _check_length(int(settings["keys"]), 1, _limit(lists))
        yield settings


def _needle_prompt(settings: Settings, tokenizer: Any, limit: int) -> Prompt:
    keys, texts = int(settings["keys"]), [Path(settings["text"])] if "text" in settings else []
    prompt = NeedlePrompts(tokenizer, settings["task"], texts).make(
        keys, share(settings["depth"]), int(settings["seed"])
    )
    _check_length(keys, int(settings.get("new-tokens", prompt.answer_tokens)), limit)
    reply_tokens = int(settings.get("new-tokens", min(USUAL_NEW_TOKENS, limit - keys)))
    return dataclasses.replace(prompt, answer_tokens=reply_tokens, facts=_text_fact(settings))


def _expand_ruler(task: ruler.RulerTask, lists: Lists) -> Iterator[Settings]:
    limit = _limit(lists)
    text: dict[str, Sequence[object]] = {"text": []} if task.takes_text else {}
    for settings in _seeded(lists, text | {"new-tokens": [], "keys": [min(USUAL_KEYS, limit)]}):
        _check_length(int(settings["keys"]), 0, limit)
        yield settings


def _ruler_prompt(settings: Settings, tokenizer: Any, limit: int) -> Prompt:
    name, keys = settings["task"], int(settings["keys"])
    _check_length(keys, 0, limit)
    reply_tokens = int(settings.get("new-tokens", ruler.RULER_TASKS[name].reply_tokens))
    essay = read_text(Path(settings["text"])) if "text" in settings else ""
    prompt = ruler.make_prompt(tokenizer, name, keys, reply_tokens, int(settings["seed"]), essay)
    facts = _text_fact(settings) if ruler.RULER_TASKS[name].takes_text else {}
    return dataclasses.replace(prompt, facts=facts | {"benchmark": "RULER-style"})


def _expand_continue(lists: Lists) -> Iterator[Settings]:
    if "text" not in lists:
        raise BadInputError("--task continue needs --text FILE")
    passages = range(1, _samples(lists) + 1)
    usual: dict[str, Sequence[object]] = {
        "text": [],
        "new-tokens": [USUAL_NEW_TOKENS],
        "keys": [],
        "sample": passages,
        "skip-tokens": [],
    }
    for settings in combine(lists, usual):
        keys, scored, limit = int(settings.get("keys", 1)), int(settings["new-tokens"]), _limit(lists)
        if keys + scored > limit:
            raise BadInputError(f"{keys} keys and {scored} new tokens are over {limit}, the most that this model takes")
        yield settings


def _continue_prompt(settings: Settings, tokenizer: Any, limit: int) -> Prompt:
    """Each passage of the text is a prompt and the tokens that are scored after it."""
    path, scored, passage = Path(settings["text"]), int(settings["new-tokens"]), int(settings["sample"])
    tokens = tokenizer(read_text(path), verbose=False)["input_ids"]
    keys = int(settings.get("keys", max(1, min(USUAL_KEYS, limit - scored, len(tokens) - scored))))
    _check_length(keys, scored, limit)
    start, end = (passage - 1) * (keys + scored), passage * (keys + scored)
    if end > len(tokens):
        raise BadInputError(
            f"{path} has {len(tokens)} tokens, and {f'passage {passage} of ' if passage > 1 else ''}"
            f"{keys} keys and {scored} new tokens needs {end}"
        )
    if tokens[0] == tokenizer.bos_token_id:
        tokens[start] = tokens[0]  # A later passage opens as a text does, since models lean on that token.
    if (skipped := int(settings.get("skip-tokens", 0))) >= keys:
        raise BadInputError(f"{path} gives a prompt of {keys} tokens, which is too short to leave out {skipped}")
    prompt_end = start + keys - skipped
    return Prompt(tokens[start:prompt_end], continuation=tokens[prompt_end : end - skipped], facts=_text_fact(settings))


def _expand_rows(lists: Lists) -> Iterator[Settings]:
    if "prompts" not in lists:
        raise BadInputError("--task prompts needs --prompts FILE")
    for path in lists["prompts"]:
        count = len(rows.read_rows(Path(path)))
        numbers = range(1, min(count, _samples(lists, count)) + 1)
        for settings in combine(lists, {"new-tokens": [], "keys": [], "sample": numbers}):
            if int(settings["sample"]) > count:
                raise BadInputError(f"there is no --sample {settings['sample']}: {path} has {count} rows")
            yield {"prompts": path, **settings}


def _row_of(settings: Settings) -> rows.FileRow:
    return rows.read_rows(Path(settings["prompts"]))[int(settings["sample"]) - 1]


def _row_prompt(settings: Settings, tokenizer: Any, limit: int) -> Prompt:
    found = _row_of(settings)
    # Unless it is asked for, a reply never takes over half of what a small model can hold.
    reply_tokens = int(settings.get("new-tokens", min(found.row.reply_tokens, limit // 2)))
    if reply_tokens >= limit:
        raise BadInputError(f"--new-tokens {reply_tokens} leaves no room for a prompt within {limit} tokens")
    try:
        return rows.make_prompt(
            tokenizer, found.row, min(int(settings.get("keys", limit)), limit - reply_tokens), reply_tokens
        )
    except BadInputError as error:
        raise BadInputError(f"{settings['prompts']}, {found.place}: {error}") from error


def _expand_throughput(lists: Lists) -> Iterator[Settings]:
    keys = max(min(USUAL_KEYS, _limit(lists) // 2), 1)
    return combine(lists, {"weights": ["real"], "text": [], "new-tokens": [], "keys": [keys], "batch": [1]})


TASKS: dict[str, Task] = {
    **{name: Task(_expand_needles, _judge, _needle_prompt) for name in NEEDLES},
    **{
        name: Task(functools.partial(_expand_ruler, task), _judge, _ruler_prompt)
        for name, task in ruler.RULER_TASKS.items()
    },
    "continue": Task(_expand_continue, _judge, _continue_prompt),
    "prompts": Task(_expand_rows, _judge, _row_prompt),
    "throughput": Task(_expand_throughput, throughput.run),
}
GROUPS = {"ruler": list(ruler.RULER_TASKS)}


def _task_names(lists: Lists) -> list[str]:
    typed = lists.get("task", ["prompts" if "prompts" in lists else "single"])
    words = [word.strip().lower() for each in typed for word in each.split(",")]
    names = list(dict.fromkeys(name for word in words for name in GROUPS.get(word, [word])))
    for name in names:
        if name in ("qa_1", "qa_2"):
            raise BadInputError(f"{name} needs outside data, so give RULER's own file to --prompts")
        if name not in TASKS:
            hint = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(name, [*TASKS, *GROUPS], 1))
            raise BadInputError(f"a model's --task is one of {', '.join([*TASKS, *GROUPS])}, not '{name}'{hint}")
    return names


def _prompts(lists: Lists) -> Iterator[Settings]:
    for loading in combine(lists, {"source": [], "device": [], "dtype": []}):
        for name in _task_names(lists):
            for own in TASKS[name].expand(lists):
                yield {**loading, "task": name, **own}


def expand(lists: Lists) -> list[Settings]:
    """The settings of every prompt, in the order in which to run them. Files are checked, and no model is loaded."""
    if "samples" in lists and ("sample" in lists or len(lists["samples"]) > 1):
        raise BadInputError("--samples takes one count, and goes without --sample, which picks by number")
    for path in lists.get("text", []):
        read_text(Path(path))
    prompts = list(itertools.islice(_prompts(lists), MOST_PROMPTS + 1))
    if len(prompts) > MOST_PROMPTS:
        raise BadInputError(f"these flags ask for over {MOST_PROMPTS} prompts")
    model_files.read_config(model_name(lists["source"][0]))
    return prompts


def resolve(lists: Lists) -> Settings:
    """The first prompt that the lists stand for. Of a needle grid, it is one in the middle."""
    if _samples(lists) > 1 or len(_task_names(lists)) > 1:
        raise BadInputError("a run has one prompt; 'keysieve evaluate' takes several tasks and --samples")
    if _task_names(lists)[0] in NEEDLES:
        limit = _limit(lists)
        lists = {"keys": [str(min(ONE_NEEDLE_KEYS, limit // 2))], "depth": ["50%"]} | lists
    return next(_prompts(lists))


def identify(settings: Settings) -> str:
    """A text that changes with whatever decides a prompt's results, besides the settings themselves."""
    parts = [
        str(REVISION),
        read_text(Path(settings["text"])) if "text" in settings else "",
        _row_of(settings).digest if "prompts" in settings else "",
        model_files.version(model_name(settings["source"])),
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
