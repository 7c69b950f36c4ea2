"""keysieve setup: makes a Python environment with the packages that models need. This module needs none of them."""

import importlib.metadata
import importlib.util
import os
import shlex
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from .errors import KeysieveError

PACKAGES = ("numpy", "safetensors", "torch", "transformers")
OLDEST = {"torch": "2.11", "transformers": "5.17"}  # as in pyproject.toml, which a checkout's Python never sees
READY = "keysieve-ready"  # The program takes the environment only once it has this file.


def _requirements() -> list[str]:
    return ["numpy", "safetensors", f"torch>={OLDEST['torch']}", f"transformers>={OLDEST['transformers']},<6"]


def _fault() -> str:
    """What is wrong with this Python's packages; empty if nothing is."""
    if missing := [name for name in PACKAGES if importlib.util.find_spec(name) is None]:
        return f"Python lacks {', '.join(missing)}"
    from packaging.version import Version  # transformers brings it.

    for name, oldest in OLDEST.items():
        if Version(found := importlib.metadata.version(name)).release < Version(oldest).release:
            return f"{name} {found} is too old"
    return ""


def check_packages() -> None:
    if not (fault := _fault()):
        return
    if os.environ.get("KEYSIEVE_PYTHON"):
        remedy = shlex.join([sys.executable, "-m", "pip", "install", *_requirements()])
        raise KeysieveError(f"{fault}, and KEYSIEVE_PYTHON chose this Python; run: {remedy}")
    raise KeysieveError(f"{fault}; run: {shlex.quote(os.environ.get('KEYSIEVE_PROGRAM', 'keysieve'))} setup")


def _run(words: list[str], remedy: str) -> None:
    if subprocess.run(words, stdout=sys.stderr, check=False).returncode:
        raise KeysieveError(f"{shlex.join(words)} failed; {remedy}")


def run(arguments: Namespace) -> None:
    """A Python that the user chose is checked, and never changed."""
    if arguments.check or os.environ.get("KEYSIEVE_PYTHON") or not _fault():
        check_packages()
        print(f"{sys.executable} has all that models need.", file=sys.stderr)
        return
    folder = Path(os.environ["KEYSIEVE_ENVIRONMENT"])  # The program sets this when it starts Python.
    print(f"Installing PyTorch and transformers, a few GB, into {folder}", file=sys.stderr)
    if Path(sys.prefix) != folder:
        _run([sys.executable, "-m", "venv", "--clear", str(folder)], "on Debian or Ubuntu, install python3-venv")
    _run([str(folder / "bin/python"), "-m", "pip", "install", *_requirements()], "the same command tries again")
    (folder / READY).touch()
    print("The environment is ready.", file=sys.stderr)
