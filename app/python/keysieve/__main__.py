"""What `keysieve capture`, `setup` and `train-spotlight` run, and the child that runs models for the other commands."""

import importlib
import sys

from .arguments import parse_arguments
from .environment import check_packages
from .errors import KeysieveError, one_line

MODULES = {"capture": ".capture", "serve": ".serve", "setup": ".environment", "train-spotlight": ".train_spotlight"}


def main(words: list[str]) -> int:
    arguments = parse_arguments(words)
    try:
        if arguments.command not in ("serve", "setup"):  # Those two say what is missing in their own ways.
            check_packages()
        importlib.import_module(MODULES[arguments.command], "keysieve").run(arguments)
    except KeysieveError as error:
        print(f"keysieve: {one_line(error)}", file=sys.stderr)
        return error.status
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
