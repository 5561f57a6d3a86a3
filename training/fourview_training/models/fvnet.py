"""Define FV-Net: one backbone for both breasts, attention across them, and a head for each."""

from typing import Any

import torch
from torch import Tensor, nn

from fourview_training.models.attention import CrossAttention, PooledAttention
from fourview_training.models.backbone import Backbone
from fourview_training.models.network import Head, Network, WeighChannels, parameter_group, weigh_channels
from fourview_training.recipes.recipe import Recipe


class FVNet(Network):
    def __init__(self, recipe: Recipe, download: bool = True) -> None:
        super().__init__()
        self.backbone = Backbone(
            recipe, (2 * recipe.preprocessing.height, recipe.preprocessing.width), download
        )
        channels = self.backbone.channels
        self.attention = CrossAttention(channels, recipe.attention_heads) if recipe.attention else None
        self.heads = nn.ModuleList(Head(channels, channels // 2) for _ in range(2))

    def forward_maps(self, views: Tensor) -> Tensor:
        maps = self.backbone(self._stack_breasts(views).flatten(0, 1))
        maps = torch.unflatten(maps.permute(0, 2, 3, 1), 0, (-1, 2))
        if self.attention is None:
            return maps
        left, right = self.attention(*maps.flatten(2, 3).unbind(1))
        return torch.stack([left, right], dim=1).reshape(maps.shape)

    def forward_pooled(self, views: Tensor) -> tuple[Tensor, WeighChannels]:
        """Return what the base class would, without ever making the attended maps."""
        if self.attention is None:
            return super().forward_pooled(views)
        # One breast at a time keeps more of each map in a processor's cache.
        sides = [self.backbone(breast) for breast in self._stack_breasts(views).unbind(1)]
        tokens = torch.stack([side.flatten(2).transpose(1, 2) for side in sides], dim=1)
        maps = torch.unflatten(tokens, 2, sides[0].shape[2:])
        left, right = zip((self.attention.left, self.attention.right), tokens.unbind(1), strict=True)
        attended = PooledAttention(*left, *right), PooledAttention(*right, *left)

        def weigh(weights: Tensor) -> Tensor:
            added = torch.stack(
                [pooled.weigh(weights[:, side]) for side, pooled in enumerate(attended)], dim=1
            )
            return weigh_channels(maps, weights) + torch.unflatten(added, 2, maps.shape[2:4])

        return self.pool(maps) + torch.stack([pooled.mean() for pooled in attended], dim=1), weigh

    def _stack_breasts(self, views: Tensor) -> Tensor:
        """Return each breast's CC view above its MLO view, as (B, 2, 2H, W)."""
        _, _, height, width = views.shape
        return views.float().reshape(-1, 2, 2 * height, width)

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        rate = recipe.learning_rate
        groups = [
            parameter_group(rate, self.backbone),
            parameter_group(recipe.head_learning_rate or rate, self.heads),
        ]
        if self.attention:
            groups.append(parameter_group(recipe.attention_learning_rate or rate, self.attention))
        return groups
