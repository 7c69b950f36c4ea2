"""Prompts built like those of RULER's 11 tasks that need no outside data (Hsieh et al., 2024), in our own words.

A task is a function from a Draft's ingredients and a size to a Draft. The size is then made as large as fits.
"""

import bisect
import itertools
import math
import random
import re
import string
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from ..chat import encode_bare, encode_question, question_text
from ..errors import BadInputError
from ..prompts import Prompt, generated_sentences
from .words import ADJECTIVES, NOUNS

FILLER_LINE = "The tide comes in. The gulls cry. The boats wait. The wind drops. The day goes on."
DEPTH_STEPS = [round(100 * step / 39) for step in range(40)]  # in percent
EXAMPLE_TOKENS = 500
ZETA_OF_2 = math.pi**2 / 6


@dataclass(frozen=True)
class Ingredients:
    length: int  # of prompt and reply together, in tokens
    draws: random.Random
    essay: str  # the user's text; empty for generated sentences
    count_tokens: Callable[[str], int]


@dataclass(frozen=True)
class Draft:
    question: str  # with its instruction and context
    opening: str  # of the answer
    answers: list[str]

    def solved(self) -> str:
        return f"{self.question} {self.opening} {', '.join(self.answers)}\n\n"


def _distinct(count: int, draw: Callable[[], str]) -> list[str]:
    found: dict[str, None] = {}
    while len(found) < count:
        found[draw()] = None
    return list(found)


def _draw(kind: str, draws: random.Random) -> str:
    if kind == "word":
        return f"{draws.choice(ADJECTIVES)}-{draws.choice(NOUNS)}"
    if kind == "number":
        return str(draws.randrange(1_000_000, 10_000_000))
    return str(uuid.UUID(int=draws.getrandbits(128), version=4))


def _insert(lines: list[str], places: list[int], inserted: list[str]) -> list[str]:
    """Puts the inserted lines, in their order, before the lines at those places."""
    result = list(lines)
    for place, line in reversed(list(zip(sorted(places), inserted, strict=True))):
        result.insert(place, line)
    return result


def _scatter(lines: list[str], inserted: list[str], draws: random.Random) -> str:
    places = [int(draws.random() * (len(lines) + 1)) for _ in inserted]
    return "\n".join(_insert(lines, places, inserted))


def _essay_sentences(parts: Ingredients, word_count: int) -> list[str]:
    generated = (word for sentence in generated_sentences(parts.draws) for word in sentence.split())
    words = itertools.cycle(parts.essay.split()) if parts.essay else generated
    return re.split(r"(?<=[.!?]) ", " ".join(itertools.islice(words, word_count)))


@dataclass(frozen=True)
class Needles:
    """Sentences that each give a key's value are hidden in a haystack, and some keys are asked for."""

    haystack: Literal["filler", "essay", "needles"]
    key: Literal["word", "uuid"] = "word"
    value: Literal["number", "uuid"] = "number"
    keys: int = 1
    values_each: int = 1
    asked: int = 1

    @property
    def noun(self) -> str:
        return "secret number" if self.value == "number" else "secret code"

    def _sentence(self, key: str, value: str) -> str:
        return f"One {self.noun} for {key} is {value}."

    def _decoys(self, keys: list[str], draws: random.Random) -> Iterator[str]:
        while True:
            key = _draw(self.key, draws)
            if key not in keys:
                yield self._sentence(key, _draw(self.value, draws))

    def _hide(self, needles: list[str], keys: list[str], parts: Ingredients, size: int) -> str:
        placing = random.Random(parts.draws.random())  # The depths then stay as they are while the size changes.
        if self.haystack == "essay":
            sentences = _essay_sentences(parts, size)
            places = [len(sentences) * depth // 100 for depth in placing.sample(DEPTH_STEPS, len(needles))]
            return " ".join(_insert(sentences, places, needles))
        lines = itertools.repeat(FILLER_LINE) if self.haystack == "filler" else self._decoys(keys, parts.draws)
        return _scatter(list(itertools.islice(lines, size)), needles, placing)

    def __call__(self, parts: Ingredients, size: int) -> Draft:
        draws = parts.draws
        keys = _distinct(self.keys, lambda: _draw(self.key, draws))
        values = _distinct(self.keys * self.values_each, lambda: _draw(self.value, draws))
        pairs = list(zip(itertools.cycle(keys), values))
        asked = keys[: self.asked]
        answers = [value for key, value in pairs if key in asked]
        needles = [self._sentence(key, value) for key, value in draws.sample(pairs, len(pairs))]
        context = self._hide(needles, keys, parts, size)
        named = asked[0] if len(asked) == 1 else f"{', '.join(asked[:-1])} and {asked[-1]}"
        if len(answers) == 1:
            instruction = f"A {self.noun} is hidden in the text below. Remember it, because I will ask for it."
            question = f"What is the {self.noun} for {named} in the text above?"
            opening = f"The {self.noun} for {named} in the text above is"
        else:
            instruction = f"Some {self.noun}s are hidden in the text below. Remember them, because I will ask for them."
            question = f"What are all the {self.noun}s for {named} in the text above?"
            opening = f"The {self.noun}s for {named} in the text above are"
        return Draft(f"{instruction}\n{context}\n{question}", opening, answers)


def _chain(draws: random.Random, letters: int, filler_lines: int) -> Draft:
    names = _distinct(5, lambda: "".join(draws.choices(string.ascii_uppercase, k=letters)))
    value = str(draws.randrange(10_000, 100_000))
    statements = [f"let {name} = {source}" for name, source in zip(names, [value, *names], strict=False)]
    context = _scatter([FILLER_LINE] * filler_lines, statements, draws)
    return Draft(
        f"Follow the assignments that are hidden in the text below.\n{context}\nWhich variables hold {value}?",
        f"The five variables that hold {value} are:",
        names,
    )


def variable_tracking(parts: Ingredients, size: int) -> Draft:
    """A value is handed down a chain of five variables. A solved example comes first."""
    bare_example = parts.count_tokens(_chain(random.Random(0), 3, 0).solved())
    filler_tokens = min(EXAMPLE_TOKENS, parts.length // 4) - bare_example
    example = _chain(parts.draws, 3, max(0, filler_tokens // parts.count_tokens(f"{FILLER_LINE}\n") - 1))
    task = _chain(parts.draws, 5, size)
    return Draft(example.solved() + task.question, task.opening, task.answers)


def _word_list(common: list[str], rare: list[str], repeats: tuple[int, int], draws: random.Random) -> Draft:
    words = common * repeats[0] + rare * repeats[1]
    draws.shuffle(words)
    context = " ".join(f"{place}. {word}" for place, word in enumerate(words, 1))
    return Draft(
        f"Some words recur in the numbered list below far more than others.\n{context}\nWhich ten words recur most?",
        "The ten words that recur most in the list are:",
        common,
    )


def common_words(parts: Ingredients, size: int) -> Draft:
    """Ten words are far more common than the rest of a list. A solved example comes first."""
    is_short = parts.length < 4096
    example_count, example_repeats, repeats = (20, (3, 1), (6, 1)) if is_short else (40, (10, 3), (30, 3))
    words = parts.draws.sample(NOUNS + ADJECTIVES, len(NOUNS) + len(ADJECTIVES))
    shown, common, rest = words[:example_count], words[example_count : example_count + 10], words[example_count + 10 :]
    example = _word_list(shown[:10], shown[10:], example_repeats, parts.draws)
    # Where the words run out, compounds of them follow. None of those contains an answer.
    pieces = 2 if size < len(rest) ** 2 // 2 else 3
    compounds = _distinct(size - len(rest), lambda: "".join(parts.draws.choices(rest, k=pieces)))
    task = _word_list(common, rest[:size] + compounds, repeats, parts.draws)
    return Draft(example.solved() + task.question, task.opening, task.answers)


def frequent_words(parts: Ingredients, size: int) -> Draft:
    """Invented words occur as often as Zipf's law with an exponent of 2 says. The commonest is three dots."""
    count = max(4, (parts.length - 50) // 50)
    vocabulary = ["...", *_distinct(count - 1, lambda: "".join(parts.draws.choices(string.ascii_lowercase, k=6)))]
    total = size + 64  # From here on, the first five ranks all have different counts.
    words = [word for rank, word in enumerate(vocabulary, 1) for _ in range(int(total / (rank**2 * ZETA_OF_2)))]
    parts.draws.shuffle(words)
    return Draft(
        f"Count how often each invented word occurs in the text below, and ignore the dots.\n{' '.join(words)}\n"
        "Which three invented words occur most often? Name them without explaining.",
        "The three invented words that occur most often are:",
        vocabulary[1:4],
    )


@dataclass(frozen=True)
class RulerTask:
    draft: Callable[[Ingredients, int], Draft]
    reply_tokens: int = 128

    @property
    def takes_text(self) -> bool:
        return isinstance(self.draft, Needles) and self.draft.haystack == "essay"


RULER_TASKS = {
    "niah_single_1": RulerTask(Needles("filler")),
    "niah_single_2": RulerTask(Needles("essay")),
    "niah_single_3": RulerTask(Needles("essay", value="uuid")),
    "niah_multikey_1": RulerTask(Needles("essay", keys=4)),
    "niah_multikey_2": RulerTask(Needles("needles")),
    "niah_multikey_3": RulerTask(Needles("needles", key="uuid", value="uuid")),
    "niah_multivalue": RulerTask(Needles("essay", values_each=4)),
    "niah_multiquery": RulerTask(Needles("essay", keys=4, asked=4)),
    "vt": RulerTask(variable_tracking, 30),
    "cwe": RulerTask(common_words, 120),
    "fwe": RulerTask(frequent_words, 50),
}


def make_prompt(tokenizer: Any, name: str, length: int, reply_tokens: int, seed: int, essay: str = "") -> Prompt:
    """The largest prompt of the task that leaves room for its reply within `length` tokens."""

    def build(size: int) -> Prompt:
        draws = random.Random(f"{name} {length} {seed}")
        parts = Ingredients(length, draws, essay, lambda text: len(encode_bare(tokenizer, text)))
        draft = RULER_TASKS[name].draft(parts, size)
        tokens = encode_question(tokenizer, question_text(tokenizer, draft.question, draft.opening))
        return Prompt(tokens, answers=draft.answers, answer_tokens=reply_tokens)

    def overflows(size: int) -> bool:
        return len(build(size).tokens) + reply_tokens > length

    if overflows(0):
        least = len(build(0).tokens) + reply_tokens
        raise BadInputError(f"--keys {length} is too short for {name}, whose question and reply take {least} tokens")
    too_large = next(size for size in (1 << power for power in itertools.count()) if overflows(size))
    return build(bisect.bisect_left(range(too_large), True, lo=too_large // 2, key=overflows) - 1)
