"""The task "throughput" of the model runner. This module loads without PyTorch."""

from pathlib import Path

from .. import model_files
from ..errors import BadInputError
from ..session import Result, Session, Settings


def run(session: Session, settings: Settings, method: Settings) -> Result:
    if settings["weights"] == "random" and "text" in settings:
        raise BadInputError("--weights random fills the cache with random numbers, so it takes no --text")
    from .bench import Bench
    from .filling import Load

    name = settings["source"].removeprefix("model:")
    loading = (name, settings.get("device"), settings.get("dtype"), settings["weights"] == "random")
    bench = session.hold((Bench, *loading, model_files.version(name)), lambda: Bench(session, *loading))
    text = Path(settings["text"]) if "text" in settings else None
    tokens = int(settings.get("new-tokens", bench.usual_tokens))
    return bench.run(Load(int(settings["batch"]), int(settings["keys"]), tokens, text), method)
