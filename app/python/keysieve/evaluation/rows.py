"""The file of --prompts: JSON Lines, one JSON list, or Parquet. Every row is checked when the file is read."""

import functools
import hashlib
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..chat import encode_messages, encode_question, encode_text, question_text
from ..errors import BadInputError, KeysieveError
from ..prompts import Prompt, read_text
from .formats import Row, recognise

SPACE = re.compile(r"\s*")
SEPARATOR = re.compile(r"\s*,?\s*")


@dataclass(frozen=True)
class FileRow:
    row: Row
    place: str  # such as "line 3"
    digest: str  # of its fields


def _json_values(path: Path) -> Iterator[tuple[str, Any]]:
    text = read_text(path).rstrip()
    is_list = text.lstrip().startswith("[")
    start = text.index("[") + 1 if is_list else 0
    end = len(text) - 1 if is_list and text.endswith("]") else len(text)
    line, counted = 1, 0
    while (start := (SEPARATOR if counted else SPACE).match(text, start).end()) < end:  # type: ignore[union-attr]
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, start = json.JSONDecoder().raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A row of JSON Lines that lacks its end is noticed only on the next line.
            wrong_line = error.lineno if is_list else line
            raise BadInputError(f"{path}, line {wrong_line}: this is not JSON ({error.msg})") from error
        yield f"line {line}", value
        line += text.count("\n", counted, start)
        counted = start
    if is_list and start != len(text) - 1:
        raise BadInputError(f"{path}, line {line}: the list has no closing bracket, so the file may be cut short")


def _parquet_values(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        import pyarrow.parquet

        values = pyarrow.parquet.read_table(path).to_pylist()
    except ImportError as error:
        raise KeysieveError(f"{path} needs pyarrow; run: {sys.executable} -m pip install pyarrow") from error
    except (OSError, ValueError) as error:
        raise BadInputError(f"cannot read {path}: {error}") from error
    return ((f"row {number}", value) for number, value in enumerate(values, 1))


@functools.lru_cache(maxsize=8)
def _read(path: Path, _state: tuple[int, ...]) -> list[FileRow]:
    rows = []
    for place, fields in (_parquet_values if path.suffix.lower() == ".parquet" else _json_values)(path):
        try:
            spelled = json.dumps(fields, ensure_ascii=False, sort_keys=True, default=str).encode()
            rows.append(FileRow(recognise(fields, path), place, hashlib.sha256(spelled).hexdigest()))
        except UnicodeEncodeError as error:
            raise BadInputError(f"{path}, {place}: a string holds half of a surrogate pair") from error
        except BadInputError as error:
            raise BadInputError(f"{path}, {place}: {error}") from error
    if not rows:
        raise BadInputError(f"{path} holds no rows")
    if unused := sorted(set().union(*(each.row.unused for each in rows))):
        print(f"keysieve: these fields of {ascii(path.name)} are unused: {ascii(unused)[1:-1]}", file=sys.stderr)
    return rows


def read_rows(path: Path) -> list[FileRow]:
    """The file is read again only when it has changed."""
    try:
        state = path.stat()
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from error
    return _read(path, (state.st_ino, state.st_size, state.st_mtime_ns))


def make_prompt(tokenizer: Any, row: Row, most_tokens: int, reply_tokens: int) -> Prompt:
    """A prompt of over `most_tokens` loses its middle, as in LongBench, and so keeps its instruction and question."""
    if row.messages:
        tokens = encode_messages(tokenizer, row.messages)
    elif row.question:
        tokens = encode_question(tokenizer, question_text(tokenizer, row.question, row.opening))
    else:
        tokens = encode_text(tokenizer, row.text)
    facts = {name: value for name, value in (("benchmark", row.benchmark), ("dataset", row.dataset)) if value}
    if (excess := len(tokens) - most_tokens) > 0:
        facts["cut"] = f"the middle {excess} of {len(tokens)} tokens were dropped"
        tokens = tokens[: most_tokens // 2] + tokens[most_tokens // 2 + excess :]
    return Prompt(
        tokens, answers=list(row.answers), answer_tokens=reply_tokens, scorer=row.scorer, stops=row.stops, facts=facts
    )
