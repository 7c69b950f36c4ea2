"""A prompt, and those that capture and evaluate share: a text as it is, and needles at an exact length and depth."""

import os
import random
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

from .chat import encode_bare, encode_question, question_text
from .errors import BadInputError

NEEDLES = {"single": 1, "multikey": 4, "multivalue": 4}
NAMES = ("walrus", "lantern", "orchid", "compass", "violin", "glacier", "saffron", "falcon", "marble", "thimble")
FILLER = (
    ("The ferryman", "A tired baker", "Our neighbour", "The night porter", "An old surveyor", "The choir", "Her uncle"),
    ("mended", "painted", "forgot", "carried off", "argued about", "measured", "sold", "looked after", "admired"),
    ("the garden gate", "a crate of pears", "the harbour map", "a wooden ladder", "the spare kettle", "a wool coat"),
    ("before dawn", "in the rain", "without a word", "after the fair", "near the mill", "for no clear reason"),
)
INSTRUCTION = "Secret numbers are hidden in the text below. Remember them, because I will ask for them.\n\n"
MOST_FITTINGS = 8

# From a reply and the expected answers to a score between 0 and 1.
Scorer = Callable[[str, Sequence[str]], float]


def _comparable(text: str) -> str:
    """An accent may be saved apart from its letter, and a space as one that does not break."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").lower()


def share_found(reply: str, answers: Sequence[str]) -> float:
    """RULER's string match: the share of the answers that the reply contains, whatever their case."""
    return sum(_comparable(answer) in _comparable(reply) for answer in answers) / len(answers)


def any_found(reply: str, answers: Sequence[str]) -> float:
    """RULER's match for questions, whose answers are alternatives."""
    return float(share_found(reply, answers) > 0)


@dataclass(frozen=True)
class GradedScorer:
    """Marks a scorer, such as ROUGE, that can give part of a point even for one answer."""

    score: Scorer

    def __call__(self, reply: str, answers: Sequence[str]) -> float:
        return self.score(reply, answers)


def is_graded(scorer: Scorer, answers: Sequence[str]) -> bool:
    """Whether a score can lie between 0 and 1. If not, a reply is just right or wrong."""
    return isinstance(scorer, GradedScorer) or (scorer is share_found and len(answers) > 1)


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    needles: list[tuple[int, int]] = field(default_factory=list)  # spans of the numbers that are asked for
    answers: list[str] = field(default_factory=list)
    answer_tokens: int = 0  # the most that a reply may have
    scorer: Scorer = share_found
    stops: Sequence[str] = ()  # texts that end a reply
    continuation: list[int] = field(default_factory=list)  # the true next tokens, which stand in for a reply
    facts: dict[str, str] = field(default_factory=dict)  # stored with each of its runs

    def score(self, reply: str) -> float:
        return self.scorer(reply, self.answers)


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInputError(f"cannot read {path}: byte {error.start} is not UTF-8, so save it as that") from error
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from error
    if not text.strip():
        raise BadInputError(f"{path} holds no text")
    return text


def text_prompt(tokenizer: Any, path: Path, length: int) -> Prompt:
    """The start of a file, as it is."""
    return Prompt(tokenizer(read_text(path), verbose=False)["input_ids"][:length])


def generated_sentences(draws: random.Random) -> Iterator[str]:
    while True:
        yield " ".join(map(draws.choice, FILLER)) + "."


class NeedlePrompts:
    """Hides needles in the user's text, or else in generated sentences.

    The prompt is put together as text and tokenised whole, since a tokenizer treats the edges of pieces differently.
    """

    def __init__(self, tokenizer: Any, task: str, texts: Sequence[Path]) -> None:
        self._tokenizer = tokenizer
        self._task = task
        self._text = encode_bare(tokenizer, "\n\n".join(read_text(path) for path in texts))

    def _haystack(self, length: int, draws: random.Random) -> list[int]:
        sentences = islice(generated_sentences(draws), length // 8 + 1)
        tokens = self._text or encode_bare(self._tokenizer, "".join(" " + sentence for sentence in sentences))
        return (tokens * (length // len(tokens) + 1))[:length]

    def _decode(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def _sentence_start(self, haystack: list[int], depth: Fraction) -> int:
        """The end of the last sentence before the depth, in characters, if there is one nearby."""
        wanted = int(depth * len(haystack))
        nearby = range(wanted, max(0, wanted - 64), -1)
        ends = (place for place in nearby if self._decode(haystack[place - 1 : place]).rstrip().endswith("."))
        return len(self._decode(haystack[: next(ends, wanted)]))

    def _write(self, haystack: list[int], depth: Fraction, needles: list[tuple[str, str]]) -> str:
        """The whole prompt. The first needle lies at the depth, and the others at even steps from it."""
        depths = [depth] + [(depth + Fraction(i, len(needles))) % 1 for i in range(1, len(needles))]
        places = [self._sentence_start(haystack, each) for each in depths]
        context = self._decode(haystack)
        for place, i in sorted(zip(places, range(len(needles)), strict=True), reverse=True):
            name, value = needles[i]
            context = f"{context[:place]} The secret number for {name} is {value}.{context[place:]}"
        name = needles[0][0]
        if self._task == "multivalue":
            question, opening = f"What are all the secret numbers for {name}?", f"The secret numbers for {name} are"
        else:
            question, opening = f"What is the secret number for {name}?", f"The secret number for {name} is"
        return question_text(self._tokenizer, f"{INSTRUCTION}{context}\n\n{question}", opening)

    def _fit(self, length: int, draws: random.Random, write: Callable[[list[int]], str]) -> tuple[str, list[int]]:
        """The prompt and its tokens. Tokens merge where pieces meet, so the haystack may take a few tries to size."""
        text = write([])
        best = (text, encode_question(self._tokenizer, text))
        filler_tokens = length - len(best[1])
        if filler_tokens < 0:
            raise BadInputError(
                f"--keys {length} is too short: the question and needles take {length - filler_tokens} tokens"
            )
        haystack = self._haystack(length, draws)
        for _ in range(MOST_FITTINGS):
            text = write(haystack[:filler_tokens])
            tokens = encode_question(self._tokenizer, text)
            if len(best[1]) < len(tokens) <= length:
                best = (text, tokens)
            if len(tokens) == length:
                break
            filler_tokens = max(0, filler_tokens + length - len(tokens))
        return best

    def _span(self, text: str, tokens: list[int], value: str) -> tuple[int, int]:
        """The tokens that spell a needle's number."""
        start = text.index(f" {value}.")
        before, through = (encode_question(self._tokenizer, text[:end]) for end in (start, start + 1 + len(value)))
        return len(os.path.commonprefix([before, tokens])), len(os.path.commonprefix([through, tokens]))

    def make(self, length: int, depth: Fraction, seed: int) -> Prompt:
        """The prompt's `answer_tokens` are just enough for the bare numbers."""
        draws = random.Random(f"{seed} {length} {depth}")
        count = NEEDLES[self._task]
        names = draws.sample(NAMES, count) if self._task == "multikey" else [draws.choice(NAMES)] * count
        values = [str(value) for value in draws.sample(range(1_000_000, 10_000_000), count)]
        needles = list(zip(names, values, strict=True))
        text, tokens = self._fit(length, draws, lambda haystack: self._write(haystack, depth, needles))
        asked = [value for name, value in needles if name == names[0]]
        spans = sorted(self._span(text, tokens, value) for value in asked)
        return Prompt(tokens, spans, asked, sum(end - start + 3 for start, end in spans))
