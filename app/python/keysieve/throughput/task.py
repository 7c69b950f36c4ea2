"""The task "throughput" of the model runner. This module loads without PyTorch."""

from pathlib import Path

from ..errors import BadInputError
from ..session import Method, Result, Session, Settings


def run(session: Session, settings: Settings, method: Method) -> Result:
    if settings["weights"] == "random" and "text" in settings:
        raise BadInputError("--weights random fills the cache with random numbers, so it takes no --text")
    if method.params.get("method") == "python":
        raise BadInputError("a script runs as plain PyTorch, so its time would say nothing about a kernel")
    from .bench import Bench
    from .filling import Load

    bench = session.part(Bench, settings)
    text = Path(settings["text"]) if "text" in settings else None
    tokens = int(settings.get("new-tokens", bench.usual_tokens))
    return bench.run(Load(int(settings["batch"]), int(settings["keys"]), tokens, text), method)
