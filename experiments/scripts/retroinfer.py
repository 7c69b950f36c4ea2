"""RetroInfer (Chen et al., 2025) as a keysieve script: it reads the best clusters of keys and estimates the next.

The first 4 keys, the last 64 of the prompt and those not yet clustered are read on top of the budget. As in its
authors' code, the budget and the estimated zone are counted in clusters, so the keys read vary from step to step.
Unlike there, the last round of k-means stays within each segment, which matters only above 8,192 keys.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

FIRST_KEYS, LAST_KEYS = 4, 64
CLUSTER_KEYS = 16
SEGMENT_KEYS, UPDATE_KEYS = 8192, 1024  # that are clustered together, of the prompt and after it
ROUNDS = 10
ESTIMATED_SHARE = 0.232
BYTES_PER_KEY = 32  # A cluster has a centroid and a sum of values, of 256 bytes each.


@dataclass
class Clusters:
    owners: Tensor  # [kv_heads, keys]: the cluster of each key from FIRST_KEYS on
    sizes: Tensor  # [kv_heads, clusters]
    centroids: Tensor  # [kv_heads, clusters, dim]
    value_sums: Tensor  # [kv_heads, clusters, value_dim]

    @property
    def end(self) -> int:
        return FIRST_KEYS + self.owners.shape[1]

    def extend(self, k: Tensor, v: Tensor, end: int) -> None:
        """Clusters the keys up to `end` by spherical k-means around their mean."""
        keys, values = k[:, self.end : end], v[:, self.end : end]
        centred = keys - keys.mean(1, keepdim=True)
        count = max(keys.shape[1] // CLUSTER_KEYS, 1)
        directions = centred[:, ((torch.arange(count) + 0.5) * keys.shape[1] / count).long()]
        for _ in range(ROUNDS):
            owners = (centred @ directions.mT).argmax(2)
            members = one_hot(owners, count).to(k).mT
            directions = normalize(members @ centred, dim=2)
        sizes = members.sum(2)
        self.owners = torch.cat([self.owners, owners + self.sizes.shape[1]], 1)
        self.sizes = torch.cat([self.sizes, sizes], 1)
        self.centroids = torch.cat([self.centroids, members @ keys / sizes.clamp(min=1)[..., None]], 1)
        self.value_sums = torch.cat([self.value_sums, members @ values], 1)


def index(k: Tensor, v: Tensor, queries: Tensor) -> Clusters:
    clusters = Clusters(k[:, :0, 0].long(), k[:, :0, 0], k[:, :0], v[:, :0])
    while clusters.end < k.shape[1] - LAST_KEYS:
        clusters.extend(k, v, min(clusters.end + SEGMENT_KEYS, k.shape[1] - LAST_KEYS))
    return clusters


def attend(q: Tensor, k: Tensor, v: Tensor, budget: int, clusters: Clusters) -> tuple[Tensor, Tensor]:
    kv_heads, keys, _ = k.shape
    if keys - LAST_KEYS - clusters.end >= UPDATE_KEYS:
        clusters.extend(k, v, clusters.end + UPDATE_KEYS)

    # A group's heads share their clusters, which rank by the sum of the heads' probabilities.
    logits = (q @ clusters.centroids.mT).masked_fill(clusters.sizes[:, None] == 0, -torch.inf)
    ranks = logits.softmax(2).sum(1).argsort(descending=True, stable=True).argsort()
    read = max(round(budget / CLUSTER_KEYS), 1)
    is_estimated = (ranks >= read) & (ranks < read + round(ESTIMATED_SHARE * ranks.shape[1]))
    is_read = torch.ones(kv_heads, keys, dtype=torch.bool, device=k.device)
    is_read[:, FIRST_KEYS : clusters.end] = (ranks < read).gather(1, clusters.owners)

    exact = (q @ k.mT).masked_fill(~is_read[:, None], -torch.inf)
    estimated = logits.masked_fill(~is_estimated[:, None], -torch.inf)
    weights = torch.cat([exact, estimated], 2).softmax(2)
    exact, estimated = weights[..., :keys], weights[..., keys:]
    total = exact.sum(2, keepdim=True) + estimated @ clusters.sizes[..., None]
    output = (exact @ v + estimated @ clusters.value_sums) / total
    return output, torch.where(is_read, torch.arange(keys, device=k.device), -1)
