"""The templates and scorers of LongBench and InfiniteBench, read from the lm-eval package where it is installed."""

import functools
import importlib.util
import shlex
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import BadInputError, KeysieveError

REQUIREMENT = "lm-eval[longbench]>=0.4.13"
# The task files that start with these give part of a point. InfiniteBench's others score 0 or 1.
GRADED_TASKS = ("longbench/", "infinitebench/infinitebench_longbook_qa", "infinitebench/infinitebench_longbook_sum")


@dataclass(frozen=True)
class HarnessTask:
    """One of lm-eval's task files. A `document` is a row under the field names that the file expects."""

    config: Mapping[str, Any]
    is_graded: bool

    @property
    def reply_tokens(self) -> int:
        return int(self.config["generation_kwargs"]["max_gen_toks"])

    @property
    def stops(self) -> list[str]:
        return list(self.config["generation_kwargs"]["until"])

    def question(self, document: Mapping[str, Any]) -> str:
        from lm_eval.utils import apply_template

        template = self.config["doc_to_text"]
        text = template(document) if callable(template) else apply_template(template, document)
        return str(self.config.get("description", "") + text)

    def score(self, document: Mapping[str, Any], reply: str) -> float:
        return float(self.config["process_results"](document, [reply])["score"])


def _missing(cause: object) -> KeysieveError:
    return KeysieveError(
        f"this benchmark's template and scorer come from lm-eval ({cause}); "
        f"run: {shlex.quote(sys.executable)} -m pip install {shlex.quote(REQUIREMENT)}"
    )


@functools.cache
def find_task(benchmark: str, file_stem: str) -> HarnessTask:
    """The task of the file lm_eval/tasks/BENCHMARK/FILE_STEM.yaml."""
    package = importlib.util.find_spec("lm_eval")
    if not package or not package.origin:
        raise _missing("it is not installed")
    files = {path.stem: path for path in Path(package.origin).parent.glob(f"tasks/{benchmark}/[!_]*.yaml")}
    if not files:
        raise _missing("this version lacks them")
    if file_stem not in files:
        raise BadInputError(f"lm-eval has no template or scorer for the {benchmark} task '{file_stem}'")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The scorers' own imports warn of slow fallbacks and old interfaces.
            from lm_eval.tasks._yaml_loader import load_yaml

            return HarnessTask(load_yaml(files[file_stem]), f"{benchmark}/{file_stem}".startswith(GRADED_TASKS))
    except ImportError as error:
        raise _missing(error) from error
