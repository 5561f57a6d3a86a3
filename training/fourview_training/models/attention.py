"""Define FV-Net's cross-mammogram dual-pathway attention (equations 5 and 6)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from fourview.errors import FourviewError


class Pathway(nn.Module):
    """A pathway holds one side's projections."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        if channels % heads:
            raise FourviewError(f"attention_heads must divide the backbone's {channels} channels")
        self.heads = heads
        self.qkv = nn.Linear(channels, 3 * channels)
        self.out = nn.Linear(channels, channels)
        # Training starts from the backbone's own features.
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def split(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Return the queries, keys and values of the tokens (B, L, C), each as (B, heads, L, d)."""
        projected: Tensor = self.qkv(tokens)
        return tuple(map(self.by_head, projected.chunk(3, dim=2)))

    def by_head(self, tokens: Tensor) -> Tensor:
        return torch.unflatten(tokens, 2, (self.heads, -1)).transpose(1, 2)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        merged: Tensor = self.out(
            scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        )
        return merged


class CrossAttention(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.left = Pathway(channels, heads)
        self.right = Pathway(channels, heads)

    def forward(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        """Return each side plus what it reads from the other, whose values alone would otherwise score it."""
        q_left, k_left, v_left = self.left.split(left)
        q_right, k_right, v_right = self.right.split(right)
        return left + self.left.attend(q_left, k_right, v_right), right + self.right.attend(
            q_right, k_left, v_left
        )


class PooledAttention:
    """This computes the mean and one weighted sum of what attention adds to a side, and nothing else.

    Both are linear, so the value and output projections can follow them, on one vector instead of on every
    position. That is exact, and halves the arithmetic.
    """

    def __init__(self, own: Pathway, tokens: Tensor, other: Pathway, other_tokens: Tensor) -> None:
        weights, biases = own.qkv.weight.chunk(3), own.qkv.bias.chunk(3)
        other_weights, other_biases = other.qkv.weight.chunk(3), other.qkv.bias.chunk(3)
        scale = (tokens.shape[2] // own.heads) ** -0.5
        queries = own.by_head(linear(tokens, weights[0] * scale, biases[0] * scale))
        keys = other.by_head(linear(other_tokens, other_weights[1], other_biases[1]))
        self._attention = (queries @ keys.transpose(2, 3)).softmax(3)  # (B, heads, L, L)
        self._value_weight = other_weights[2].unflatten(0, (own.heads, -1))  # (heads, d, C)
        self._value_bias, self._out, self._others = other_biases[2], own.out, other_tokens

    def mean(self) -> Tensor:
        """Return the mean over the positions, as (B, C)."""
        gathered = self._attention.mean(2) @ self._others  # (B, heads, C)
        values = (gathered.unsqueeze(2) @ self._value_weight.transpose(1, 2)).flatten(1)
        merged: Tensor = self._out(values + self._value_bias)
        return merged

    def weigh(self, weights: Tensor) -> Tensor:
        """Return the sum over the channels, weighted by (B, C), at each position: (B, L)."""
        inner = weights @ self._out.weight
        constant = inner @ self._value_bias.unsqueeze(1) + weights @ self._out.bias.unsqueeze(1)
        by_head = (inner.unflatten(1, (len(self._value_weight), 1, -1)) @ self._value_weight).squeeze(2)
        offered = by_head @ self._others.transpose(1, 2)  # (B, heads, L)
        weighed: Tensor = (self._attention @ offered.unsqueeze(3)).squeeze(3).sum(1) + constant
        return weighed
