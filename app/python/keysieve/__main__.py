"""What `keysieve capture` and `train-spotlight` run, and the child that runs models for the other commands."""

import importlib
import importlib.util
import shlex
import sys

from .arguments import parse_arguments
from .errors import KeysieveError, one_line

PACKAGES = ("numpy", "safetensors", "torch", "transformers")


def check_packages() -> None:
    missing = [name for name in PACKAGES if importlib.util.find_spec(name) is None]
    if missing:
        raise KeysieveError(
            f"Python lacks {', '.join(missing)}; run: {shlex.quote(sys.executable)} -m pip install {' '.join(missing)}"
            " (or set KEYSIEVE_PYTHON to a Python that has them)"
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
