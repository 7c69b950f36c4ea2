"""The shapes of released models' indexers. Every head has dimension 128."""

from typing import NamedTuple


class Model(NamedTuple):
    heads: int
    top_k: int = 2048
    layers: int = 1  # that have an indexer of their own
    pool: int = 1  # tokens for each key


PRESETS = {
    "deepseek-v3.2": Model(heads=64, layers=61),
    "glm-5": Model(heads=32, layers=78),
    "glm-5.2": Model(heads=32, layers=21),
    "deepseek-v4-flash": Model(heads=64, top_k=512, layers=21, pool=4),
    "deepseek-v4-pro": Model(heads=64, top_k=1024, layers=30, pool=4),
}
