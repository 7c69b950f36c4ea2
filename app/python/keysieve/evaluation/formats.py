"""Recognises a row of --prompts by its fields: the user's own, or one of a public benchmark's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..chat import Messages
from ..errors import BadInputError
from ..prompts import GradedScorer, Scorer, any_found, share_found
from .harness import HarnessTask, find_task
from .ruler import RULER_TASKS

USUAL_REPLY_TOKENS = 128
RULER_REPLY_TOKENS = {name: task.reply_tokens for name, task in RULER_TASKS.items()} | {"qa_1": 32, "qa_2": 32}
# LongBench feeds these tasks without a chat template.
LONGBENCH_UNTEMPLATED = ("trec", "triviaqa", "samsum", "lsht", "lcc", "repobench-p")
INFINITEBENCH_CHOICES = ("longbook_choice_eng", "code_debug")
INFINITEBENCH_TASKS = (
    *("passkey", "number_string", "kv_retrieval", "math_find", "math_calc", "code_run"),
    *("longdialogue_qa_eng", "longbook_qa_eng", "longbook_qa_chn", "longbook_sum_eng", *INFINITEBENCH_CHOICES),
)
LETTERS = "ABCD"
OWN_FIELDS = {"prompt", "messages", "answers", "answer", "match", "max_new_tokens", "task"}

Fields = Mapping[str, Any]


@dataclass(frozen=True)
class Row:
    """A prompt before it meets a tokenizer. It has one of `text`, `question` and `messages`."""

    text: str = ""  # taken as it is
    question: str = ""  # one user's message, which the `opening` of its answer follows
    opening: str = ""
    messages: Messages = ()
    answers: Sequence[str] = ()
    scorer: Scorer = share_found
    reply_tokens: int = USUAL_REPLY_TOKENS
    stops: Sequence[str] = ()
    benchmark: str = ""
    dataset: str = ""  # the task within the benchmark
    unused: set[str] = field(default_factory=set)  # fields of the user's own row


def _text(fields: Fields, name: str, may_be_empty: bool = False) -> str:
    value = fields.get(name)
    if value is None and may_be_empty:
        return ""
    if not isinstance(value, str) or not (value.strip() or may_be_empty):
        raise BadInputError(f"'{name}' must be a string{'' if may_be_empty else ' that is not empty'}")
    return value


def _texts(fields: Fields, name: str) -> list[str]:
    """A list of strings. A lone one is a list of one, and numbers count as their digits."""
    value = fields.get(name)
    items = [] if value is None else value if isinstance(value, list) else [value]
    if any(isinstance(item, bool) or not isinstance(item, str | int | float) for item in items):
        raise BadInputError(f"'{name}' must be a list of strings")
    return [str(item) for item in items]


def _answers(fields: Fields, name: str) -> list[str]:
    answers = _texts(fields, name)
    if not answers:
        raise BadInputError(f"'{name}' holds no answer")
    return answers


def _sought(answers: list[str]) -> list[str]:
    if not all(answer.strip() for answer in answers):
        raise BadInputError("an answer is empty, so every reply would contain it")
    return answers


def _reply_tokens(fields: Fields) -> int:
    count = re.fullmatch(r"([1-9][0-9]*)(\.0)?", str(fields.get("max_new_tokens", USUAL_REPLY_TOKENS)))
    if not count:
        raise BadInputError("'max_new_tokens' must be a whole number from 1 up")
    return int(count[1])


def _named_in(path: Path, names: Sequence[str]) -> str:
    """The task that a file's name, or else its folder's, mentions as a word of its own."""
    for part in (path.stem, path.parent.name):
        for name in names:
            if re.search(rf"(?<![a-z0-9]){name}(?![a-z0-9])", part.lower()):
                return name
    return ""


def _messages(fields: Fields) -> Messages:
    messages = fields["messages"]
    if not isinstance(messages, list) or not messages:
        raise BadInputError("'messages' must be a list that is not empty")
    for message in messages:
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise BadInputError("each of 'messages' must be an object with a 'role'")
        if not re.fullmatch("[a-z_]+", message["role"]):  # Many templates would pass over such a message in silence.
            raise BadInputError(f"a role is a word in lower case, such as 'user', and not '{message['role']}'")
        if not isinstance(message.get("content"), str | list) and not message.get("tool_calls"):
            raise BadInputError("each of 'messages' must have a 'content'")
    if messages[-1]["role"] == "assistant":
        raise BadInputError("'messages' ends with the assistant's turn; put what is expected of it in 'answers'")
    return messages


def _own(fields: Fields, _: Path) -> Row:
    for first, second in (("prompt", "messages"), ("answers", "answer")):
        if first in fields and second in fields:
            raise BadInputError(f"the row has both '{first}' and '{second}'")
    match = fields.get("match", "all")
    if match not in ("all", "any"):
        raise BadInputError("""'match' must be "all" or "any\"""")
    return Row(
        text=_text(fields, "prompt") if "prompt" in fields else "",
        messages=_messages(fields) if "messages" in fields else (),
        answers=_sought(_texts(fields, "answer" if "answer" in fields else "answers")),
        scorer=any_found if match == "any" else share_found,
        reply_tokens=_reply_tokens(fields),
        dataset=_text(fields, "task", may_be_empty=True),
        unused=set(fields) - OWN_FIELDS,
    )


def _ruler_scorer(task: str) -> Scorer:
    return any_found if task.startswith("qa_") else share_found


def _ruler(fields: Fields, path: Path) -> Row:
    """RULER wrote `input` for one model, with any chat template in it, so it is taken as it is."""
    text = _text(fields, "input")
    task = _named_in(path, list(RULER_REPLY_TOKENS))
    asks_question = not task and "\nDocument 1:\n" in text
    return Row(
        text=text + _text(fields, "answer_prefix", may_be_empty=True),
        answers=_sought(_answers(fields, "outputs")),
        scorer=any_found if asks_question else _ruler_scorer(task),
        reply_tokens=RULER_REPLY_TOKENS.get(task, USUAL_REPLY_TOKENS),
        benchmark="RULER",
        dataset=task,
    )


def _harness_scorer(task: HarnessTask, document: Fields) -> Scorer:
    def score(reply: str, _: Sequence[str]) -> float:
        return task.score(document, reply)

    return GradedScorer(score) if task.is_graded else score


def _longbench_document(fields: Fields, name: str) -> Fields:
    if name.removesuffix("_e") in ("trec", "lsht") and not _texts(fields, "all_classes"):
        raise BadInputError(f"{name} needs 'all_classes'")
    return {"answers": _answers(fields, "answers"), "all_classes": _texts(fields, "all_classes")}


def _longbench(fields: Fields, _: Path) -> Row:
    name = _text(fields, "dataset")
    document = _longbench_document(fields, name)
    asked = {"context": _text(fields, "context"), "question": _text(fields, "input", may_be_empty=True)}
    task = find_task("longbench", name)
    is_templated = name.removesuffix("_e") not in LONGBENCH_UNTEMPLATED
    return Row(
        text="" if is_templated else task.question(asked),
        question=task.question(asked) if is_templated else "",
        answers=document["answers"],
        scorer=_harness_scorer(task, document),
        reply_tokens=task.reply_tokens,
        stops=task.stops,
        benchmark="LongBench",
        dataset=name,
    )


def letter_chosen(reply: str, answers: Sequence[str]) -> float:
    """Whether the reply picks the right letter. One in brackets goes before one after "answer", or one that leads.

    lm-eval compares the letters' likelihoods, which takes no decode step, so it has no scorer for a reply.
    """
    patterns = (r"\(([A-D])\)", r"(?i:answer)(?: is)?:?\s*([A-D])\b", r"^\s*([A-D])(?:[.:)]|\s*$|\s*\n)")
    found = (re.search(pattern, reply.replace("*", "")) for pattern in patterns)
    return float(next((match[1] for match in found if match), None) in answers)


def _letter(fields: Fields) -> list[str]:
    if _answers(fields, "answer") not in ([letter] for letter in LETTERS):
        raise BadInputError("'answer' must be A, B, C or D")
    return _answers(fields, "answer")


def _longbench2(fields: Fields, _: Path) -> Row:
    answers = _letter(fields)
    choices = [_text(fields, f"choice_{letter}") for letter in LETTERS]
    asked = {"context": _text(fields, "context"), "question": _text(fields, "question"), "choices": choices}
    return Row(
        question=find_task("longbench2", "graph").question(asked),  # Its tasks all share one template.
        answers=answers,
        scorer=letter_chosen,
        benchmark="LongBench v2",
        dataset=_text(fields, "domain", may_be_empty=True),
    )


def _infinitebench_task(name: str) -> HarnessTask:
    return find_task("infinitebench", "infinitebench_" + re.sub("_eng$", "_en", name))


def _infinitebench_document(fields: Fields, name: str) -> Fields:
    answers, options = _answers(fields, "answer"), _texts(fields, "options")
    if name in INFINITEBENCH_CHOICES and not options:
        if answers[-1] not in list(LETTERS):
            raise BadInputError(f"{name} needs 'options', or the right letter as the last 'answer'")
        options = [answers[0] if letter == answers[-1] else "" for letter in LETTERS]
    return {"answer": answers, "options": options}


def _infinitebench(fields: Fields, path: Path) -> Row:
    name = _named_in(path, INFINITEBENCH_TASKS)
    if not name:
        raise BadInputError(
            "these are InfiniteBench's fields, and its task is the file's name, such as passkey.jsonl; "
            "a row of your own has 'prompt' or 'messages'"
        )
    task = _infinitebench_task(name)
    document = _infinitebench_document(fields, name)
    asked = {"context": _text(fields, "context"), "input": _text(fields, "input", may_be_empty=True)}
    return Row(
        question=task.question({**asked, **document}),
        answers=document["answer"],
        scorer=_harness_scorer(task, document),
        reply_tokens=task.reply_tokens,
        stops=task.stops,
        benchmark="InfiniteBench",
        dataset=name,
    )


def _kvpress_scoring(fields: Fields, name: str) -> tuple[str, list[str], Scorer, Sequence[str]]:
    """The benchmark that a row came from, its answers, its scorer and what ends its reply."""
    if "choice_A" in fields:
        return "LongBench v2", _letter(fields), letter_chosen, ()
    if "answers" in fields:
        document = _longbench_document(fields, name)
        task = find_task("longbench", name)
        return "LongBench", document["answers"], _harness_scorer(task, document), task.stops
    if name in INFINITEBENCH_TASKS:
        task = _infinitebench_task(name)
        document = _infinitebench_document(fields, name)
        return "InfiniteBench", document["answer"], _harness_scorer(task, document), task.stops
    if name in RULER_REPLY_TOKENS:
        return "RULER", _sought(_answers(fields, "answer")), _ruler_scorer(name), ()
    raise BadInputError(f"these are kvpress's fields, but its 'task', '{name}', is in no benchmark that has a scorer")


def _kvpress(fields: Fields, _: Path) -> Row:
    name = _text(fields, "domain" if "choice_A" in fields else "task", may_be_empty=True)
    benchmark, answers, scorer, stops = _kvpress_scoring(fields, name)
    return Row(
        question=_text(fields, "context") + _text(fields, "question", may_be_empty=True),
        opening=_text(fields, "answer_prefix", may_be_empty=True),
        answers=answers,
        scorer=scorer,
        reply_tokens=_reply_tokens(fields),
        stops=stops,
        benchmark=f"{benchmark} from kvpress",
        dataset=name,
    )


# The first format whose fields a row has is the row's.
FORMATS: list[tuple[set[str], Callable[[Fields, Path], Row]]] = [
    ({"prompt"}, _own),
    ({"messages"}, _own),
    ({"context", "question", "max_new_tokens"}, _kvpress),
    ({"context", "question", "choice_A"}, _longbench2),
    ({"context", "answers", "dataset"}, _longbench),
    ({"context", "input", "answer"}, _infinitebench),
    ({"input", "outputs"}, _ruler),
]


def recognise(fields: Any, path: Path) -> Row:
    if not isinstance(fields, dict):
        raise BadInputError("""a row must be an object, such as {"prompt": "..."}""")
    given = {name: value for name, value in fields.items() if value is not None}  # Tables write null for absent.
    for needed, read in FORMATS:
        if needed <= given.keys():
            return read(given, path)
    raise BadInputError(
        f"the row needs 'prompt' or 'messages', or a benchmark's fields, and has: {', '.join(given) or 'nothing'}"
    )
