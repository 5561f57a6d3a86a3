"""FV-Net's cross-mammogram dual-pathway attention (equations 5 and 6)."""

from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from fourview.errors import FourviewError


class Pathway(nn.Module):
    """One side's projections."""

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
        """(B, L, C) to queries, keys and values, each (B, heads, L, d)."""
        projected: Tensor = self.qkv(tokens)
        return tuple(
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in projected.chunk(3, dim=2)
        )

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
        """Each side queries the other. Without the residual, a side would hold only the other's values."""
        q_left, k_left, v_left = self.left.split(left)
        q_right, k_right, v_right = self.right.split(right)
        return left + self.left.attend(q_left, k_right, v_right), right + self.right.attend(
            q_right, k_left, v_left
        )
