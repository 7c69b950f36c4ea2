"""Prompts of an exact length in tokens, with needles in the manner of RULER."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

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


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    needles: list[tuple[int, int]] = field(default_factory=list)  # spans of the numbers that are asked for
    answers: list[str] = field(default_factory=list)
    answer_tokens: int = 0  # room for a full answer

    def score(self, reply: str) -> float:
        """RULER's string match: the share of the answers that the reply contains."""
        return sum(answer in reply for answer in self.answers) / len(self.answers)


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise BadInputError(f"cannot read {path}: {error}") from error
    if not text.strip():
        raise BadInputError(f"{path} holds no text")
    return text


def text_prompt(tokenizer: Any, path: Path, length: int) -> Prompt:
    """The start of a file, as it is."""
    return Prompt(tokenizer(read_text(path), verbose=False)["input_ids"][:length])


class NeedlePrompts:
    """Hides needles in the user's text, or else in generated sentences."""

    def __init__(self, tokenizer: Any, task: str, texts: Sequence[Path]) -> None:
        self._tokenizer = tokenizer
        self._task = task
        self._text = self._encode("\n\n".join(read_text(path) for path in texts))

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _haystack(self, length: int, draws: random.Random) -> list[int]:
        tokens = self._text or self._encode(
            "".join(" " + " ".join(map(draws.choice, FILLER)) + "." for _ in range(length // 8 + 1))
        )
        return (tokens * (length // len(tokens) + 1))[:length]

    def _frame(self, name: str) -> tuple[list[int], list[int]]:
        """The tokens before and after the haystack. They end in the first words of the answer."""
        if self._task == "multivalue":
            question, opening = f"What are all the secret numbers for {name}?", f"The secret numbers for {name} are"
        else:
            question, opening = f"What is the secret number for {name}?", f"The secret number for {name} is"
        message = f"{INSTRUCTION}<haystack>\n\n{question}"
        if self._tokenizer.chat_template:
            turns = [{"role": "user", "content": message}]
            whole = self._tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
            head, tail = whole.split("<haystack>")
            return self._encode(head), self._encode(tail + opening)
        head, tail = message.split("<haystack>")
        return list(self._tokenizer(head)["input_ids"]), self._encode(f"{tail} {opening}")

    def _sentence_start(self, haystack: list[int], depth: Fraction) -> int:
        """The end of the last sentence before the depth, if there is one nearby."""
        wanted = int(depth * len(haystack))
        for place in range(wanted, max(0, wanted - 64), -1):
            if self._tokenizer.decode(haystack[place - 1]).rstrip().endswith("."):
                return place
        return wanted

    def make(self, length: int, depth: Fraction, seed: int) -> Prompt:
        draws = random.Random(f"{seed} {length} {depth}")
        count = NEEDLES[self._task]
        names = draws.sample(NAMES, count) if self._task == "multikey" else [draws.choice(NAMES)] * count
        values = [str(value) for value in draws.sample(range(1_000_000, 10_000_000), count)]
        leads = [self._encode(f" The secret number for {name} is") for name in names]
        numbers = [self._encode(f" {value}") for value in values]
        stop = self._encode(".")
        head, tail = self._frame(names[0])
        room = length - sum(map(len, [head, tail, *leads, *numbers, stop * count]))
        if room < 0:
            raise BadInputError(f"--keys {length} is too short: the question and needles take {length - room} tokens")
        haystack = self._haystack(room, draws)
        depths = [depth] + [(depth + Fraction(i, count)) % 1 for i in range(1, count)]
        asked = [i for i in range(count) if names[i] == names[0]]
        tokens, spans, used = head, [], 0
        for place, i in sorted((self._sentence_start(haystack, each), i) for i, each in enumerate(depths)):
            tokens += haystack[used:place] + leads[i]
            if i in asked:
                spans.append((len(tokens), len(tokens) + len(numbers[i])))
            tokens += numbers[i] + stop
            used = place
        answer_tokens = sum(len(numbers[i]) + 3 for i in asked)
        return Prompt(tokens + haystack[used:] + tail, spans, [values[i] for i in asked], answer_tokens)
