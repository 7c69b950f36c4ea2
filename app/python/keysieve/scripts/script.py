"""Loads a user's file, and calls its functions so that an error shows the file's own line."""

import contextlib
import functools
import math
import sys
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from ..errors import BadInputError


class Script:
    def __init__(self, path: Path, source: bytes) -> None:
        self.path = path
        self._lines = source.decode(errors="replace").splitlines()
        self._module = types.ModuleType(f"keysieve_script_{path.stem}")
        self._module.__file__ = str(path)
        sys.modules[self._module.__name__] = self._module  # Dataclasses look their module up.
        with self._blamed("loading"):
            exec(compile(source, str(path), "exec"), vars(self._module))
        self.bytes_per_key = self._read_bytes_per_key()
        self.has_index = hasattr(self._module, "index")
        self.attends = hasattr(self._module, "attend")
        if self.attends == hasattr(self._module, "scores"):
            raise self.fault("it must define either scores(q, k) or attend(q, k, v, budget), and not both")

    def _read_bytes_per_key(self) -> float:
        declared = getattr(self._module, "BYTES_PER_KEY", None)
        if isinstance(declared, bool) or not isinstance(declared, int | float) or not 0 <= declared < math.inf:
            raise self.fault("it must set BYTES_PER_KEY to what a step reads to rank one key of one KV head")
        return float(declared)

    def fault(self, cause: str, function: str = "") -> BadInputError:
        """The error for something that is wrong with the file, or with what one of its functions gave."""
        code = getattr(getattr(self._module, function, None), "__code__", None)
        return BadInputError(f"{self.path}{f', line {code.co_firstlineno}' if code else ''}: {cause}")

    @contextlib.contextmanager
    def _blamed(self, function: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            if isinstance(error, SyntaxError) and error.filename == str(self.path):
                lines.append(error.lineno)
            if not lines or not lines[-1] or lines[-1] > len(self._lines):
                raise self.fault(cause, function) from error
            line = self._lines[lines[-1] - 1].strip()
            raise BadInputError(f"{self.path}, line {lines[-1]}: {cause}, in: {line}") from error

    def call(self, function: str, *arguments: Any) -> Any:
        """The keys and values may be the model's own cache, so a function that writes to an argument is refused."""
        tensors = [each for each in arguments[:3] if isinstance(each, Tensor) and not each.is_inference()]
        versions = [tensor._version for tensor in tensors]
        with self._blamed(function):
            result = getattr(self._module, function)(*arguments)
        if versions != [tensor._version for tensor in tensors]:
            raise self.fault(f"{function} changes one of its arguments in place; let it work on a copy", function)
        return result


_load_source = functools.lru_cache(maxsize=8)(Script)


def load(path: str) -> Script:
    """The file's code runs once for each state of its contents."""
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise BadInputError(f"cannot read the script {path}: {error.strerror}") from error
    return _load_source(Path(path), source)
