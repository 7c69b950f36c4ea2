"""An indexer's queries and keys as DeepSeek-V3.2 and GLM-5 are served: rotated, and in FP8 with a scale for each."""

import torch
from torch import Tensor

from .errors import BadInputError

LARGEST = torch.finfo(torch.float8_e4m3fn).max


def _hadamard(dim: int, device: torch.device) -> Tensor:
    if dim & (dim - 1):
        raise BadInputError(f"the rotation before FP8 needs a dimension that is a power of two, not {dim}")
    matrix = torch.full((1, 1), dim**-0.5, device=device)
    while len(matrix) < dim:
        matrix = torch.cat([torch.cat([matrix, matrix], 1), torch.cat([matrix, -matrix], 1)])
    return matrix


def rotate_and_round(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """E4M3 vectors, and their scales, which are powers of two.

    The rotation keeps every dot product, and spreads a large channel over all the others before they are rounded.
    """
    rotated = vectors.float() @ _hadamard(vectors.shape[-1], vectors.device)
    scales = (rotated.abs().amax(-1).clamp(min=1e-4) / LARGEST).log2().ceil().exp2()
    return (rotated / scales[..., None]).to(torch.float8_e4m3fn), scales
