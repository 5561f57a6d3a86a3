"""Compute FV-Net's bilateral contrastive joint loss (equations 7 to 10)."""

import math

import torch
from torch import Tensor

TEMPERATURE = 0.5
_EPSILON = 1e-6
_PATCHES_ACROSS = 4  # the paper's 5x5 patches on its 40x20 map


def patch_size(height: int, width: int) -> int:
    """Return the size that tiles the map and is nearest to the paper's proportion."""
    common = math.gcd(height, width)
    sizes = (size for size in range(1, common + 1) if common % size == 0)
    return min(sizes, key=lambda size: abs(size - width / _PATCHES_ACROSS))


def contrastive_loss(maps: Tensor, normal: Tensor) -> Tensor:
    """Return the loss of `maps` (B, 2, h, w, C). `normal` (B) is true where neither breast has cancer."""
    size = patch_size(maps.shape[2], maps.shape[3])
    patches = maps.float().unfold(2, size, size).unfold(3, size, size).flatten(4).flatten(2, 3)
    left, right = (patches / (patches.norm(dim=-1, keepdim=True) + _EPSILON)).unbind(1)
    similarity = (left @ right.transpose(1, 2)).float()
    pull = torch.exp(-similarity.amax(2) / TEMPERATURE).mean(1)
    push = torch.exp(similarity.amin(2) / TEMPERATURE).mean(1)
    return torch.where(normal, pull, (pull + push) / 2).mean()
