"""Make puzzles of nine tiles with random gaps, in one of 31 orders."""

import functools
import itertools

import numpy as np
import torch
from torch import Tensor

ORDERS = 31
_TILE_SHARE = 150 / 170  # of its cell; the rest is the gap, which keeps edges from giving the answer


@functools.cache
def permutations() -> Tensor:
    """Return the orders: the identity, then in turn the one that moves every tile and differs the most."""
    orders = np.array(list(itertools.permutations(range(9))), np.int8)
    chosen = [orders[0]]
    candidates = orders[(orders != orders[0]).all(axis=1)]
    total, nearest = np.zeros(len(candidates), int), np.full(len(candidates), 9)
    while len(chosen) < ORDERS:
        distance = (candidates != chosen[-1]).sum(axis=1)
        total, nearest = total + distance, np.minimum(nearest, distance)
        chosen.append(candidates[np.argmax(np.where(nearest > 0, 10 * total + nearest, -1))])
    return torch.tensor(np.array(chosen), dtype=torch.long)


def tile_size(patch_size: int) -> int:
    return round(patch_size // 3 * _TILE_SHARE)


def make_puzzles(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return shuffled tiles (B, 9, s, s) of the patches (B, S, S), and the number of each one's order."""
    cell, size = patches.shape[1] // 3, tile_size(patches.shape[1])
    numbers = torch.randint(ORDERS, (len(patches),))
    places = permutations()[numbers]
    tops, lefts = (
        cell * part + torch.randint(cell - size + 1, places.shape) for part in (places // 3, places % 3)
    )
    windows = patches.unfold(1, size, 1).unfold(2, size, 1)
    return windows[torch.arange(len(patches))[:, None], tops, lefts], numbers.to(patches.device)
