"""What `keysieve capture` and `train-spotlight` run, and the child that runs models for the other commands."""

import importlib
import importlib.metadata
import importlib.util
import shlex
import sys

from .arguments import parse_arguments
from .errors import KeysieveError, one_line

PACKAGES = ("numpy", "safetensors", "torch", "transformers")
OLDEST = {"torch": "2.11", "transformers": "5.17"}  # as in pyproject.toml, which a checkout's Python never sees


def check_packages() -> None:
    missing = [name for name in PACKAGES if importlib.util.find_spec(name) is None]
    if missing:
        raise KeysieveError(
            f"Python lacks {', '.join(missing)}; run: {shlex.quote(sys.executable)} -m pip install {' '.join(missing)}"
            " (or set KEYSIEVE_PYTHON to a Python that has them)"
        )
    from packaging.version import Version  # transformers brings it.

    for name, oldest in OLDEST.items():
        if Version(found := importlib.metadata.version(name)).release < Version(oldest).release:
            raise KeysieveError(
                f"{name} {found} is too old; run: {shlex.quote(sys.executable)} -m pip install '{name}>={oldest}'"
            )


def main(words: list[str]) -> int:
    arguments = parse_arguments(words)
    try:
        check_packages()
        importlib.import_module(f".{arguments.command.replace('-', '_')}", "keysieve").run(arguments)
    except KeysieveError as error:
        print(f"keysieve: {one_line(error)}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
