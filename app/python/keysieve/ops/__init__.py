"""The in-place operations over PyTorch tensors, registered with torch.library."""

from .indexer import indexer_topk, indexer_topk_paged
from .indexer_plan import IndexerPlan
from .plan import Plan
from .shape import Shape

__all__ = ["IndexerPlan", "Plan", "Shape", "indexer_topk", "indexer_topk_paged"]
