"""The child that runs models for the program. It lives for many runs, so a model is loaded once.

Each side writes one JSON object to a line. A request has an `id`, a `request` and that request's fields:

    expand   `lists`: each parameter of the workload with its values. The reply's `prompts` are the settings of every
             prompt that they stand for. Nothing here loads PyTorch.
    resolve  `lists`, with one value each. The reply has the first such `prompt`, and the `inputs` that it has now: a
             text that changes whenever the model's or the prompt's files do.
    run      `prompt` and `method`, both resolved, the `layers` that have a method of their own, and the `inputs` that
             are expected. The reply is a session.Result.
    capture  Writes that `prompt` to a `file` as a workload, with the queries of at most so many scored `tokens`. The
             reply says how many `prompt_keys` lie before them.
    script   Loads a user's `script`, and replays it if the request has a `file`. See scripts/replay.py.
    cancel   Has no reply.

A reply repeats the `id`. Lines with a `stage` and how much of it is `done` may come before it. A failure has an `error`
and the program's exit `status` for it. A run is abandoned, without a reply, when another request arrives or the program
ends. In strings each byte travels as the character of that number, since a path need not be UTF-8.
"""

import dataclasses
import functools
import json
import os
import select
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .environment import check_packages
from .errors import BadInputError, KeysieveError, one_line
from .session import Cancelled, Method, Session, Stage

REPORT_SECONDS = 0.1

_check_packages_once = functools.cache(check_packages)


def _map_strings(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _map_strings(change, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def _from_wire(text: str) -> str:
    return os.fsdecode(text.encode("latin-1"))


def _to_wire(text: str) -> str:
    return text.replace("\0", "").encode(errors="surrogateescape").decode("latin-1")


class Channel:
    """The connection to the program."""

    def __init__(self) -> None:
        self._input = sys.stdin.fileno()
        self._output = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Whatever a library prints stays out of the replies.
        self._unread = b""
        self._request_id = 0
        self._reported = 0.0

    def requests(self) -> Iterator[dict[str, Any]]:
        while chunk := os.read(self._input, 1 << 16):
            self._unread += chunk
            while b"\n" in self._unread:
                line, self._unread = self._unread.split(b"\n", 1)
                request = _map_strings(_from_wire, json.loads(line))
                self._request_id = request["id"]
                yield request

    def send(self, reply: dict[str, Any]) -> None:
        line = json.dumps({"id": self._request_id, **_map_strings(_to_wire, reply)}, allow_nan=False)
        print(line, file=self._output, flush=True)

    def report(self, stage: Stage, done: float) -> None:
        if self._unread or select.select([self._input], [], [], 0)[0]:
            raise Cancelled
        if time.monotonic() - self._reported >= REPORT_SECONDS:
            self._reported = time.monotonic()
            self.send({"stage": stage, "done": done})


def answer(request: dict[str, Any], session: Session) -> dict[str, Any]:
    _check_packages_once()
    from .evaluation import tasks

    if request["request"] == "script":
        from .scripts import replay

        return replay.answer(request, session)
    if request["request"] == "expand":
        return {"prompts": tasks.expand(request["lists"])}
    if request["request"] == "resolve":
        prompt = tasks.resolve(request["lists"])
        return {"prompt": prompt, "inputs": tasks.identify(prompt)}
    prompt = request["prompt"]
    if request["request"] == "capture":
        from .evaluation.judge import Judge

        return session.part(Judge, prompt).capture(
            tasks.prompt_source(prompt), request["tokens"], Path(request["file"])
        )
    method = Method(request["method"], {int(layer): own for layer, own in request["layers"].items()})
    result = tasks.TASKS[prompt["task"]].run(session, prompt, method)
    if tasks.identify(prompt) != request["inputs"]:
        raise BadInputError("the model's or the prompt's files changed during the run, so it is not stored")
    return dataclasses.asdict(result)


def describe(error: Exception) -> dict[str, Any]:
    if isinstance(error, KeysieveError):
        return {"error": one_line(error), "status": error.status}
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return {"error": f"the model ran out of memory: {one_line(error)}", "status": BadInputError.status}
    return {"error": f"the model failed with {type(error).__name__}: {one_line(error)}", "status": KeysieveError.status}


def run(_: Namespace) -> None:
    channel = Channel()
    session = Session(channel.report)
    try:
        for request in channel.requests():
            try:
                if request["request"] != "cancel":
                    channel.send(answer(request, session))
            except Cancelled:
                continue
            except Exception as error:  # A model's own code may raise anything, and the next run may still succeed.
                channel.send(describe(error))
    except ConnectionError:
        os._exit(0)  # The program has gone, so there is nobody to flush the last reply to.
