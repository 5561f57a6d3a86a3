"""FV-Net: one backbone for both breasts, attention across them, and a head for each."""

from typing import Any

import torch
from torch import Tensor, nn

from fourview_training.models.attention import CrossAttention, PooledAttention
from fourview_training.models.backbone import Backbone
from fourview_training.models.network import Head, Network, Weigh, group, weigh_channels
from fourview_training.recipe import Recipe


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
        maps = self._backbone_maps(views)
        if self.attention is None:
            return maps
        left, right = self.attention(*maps.flatten(2, 3).unbind(1))
        return torch.stack([left, right], dim=1).reshape(maps.shape)

    def summarise(self, views: Tensor) -> tuple[Tensor, Weigh]:
        """The same as from `forward_maps`, without ever making the attended maps."""
        if self.attention is None:
            return super().summarise(views)
        maps = self._backbone_maps(views)
        left, right = zip(
            (self.attention.left, self.attention.right), maps.flatten(2, 3).unbind(1), strict=True
        )
        gains = PooledAttention(*left, *right), PooledAttention(*right, *left)

        def weigh(weights: Tensor) -> Tensor:
            gained = torch.stack([gain.weigh(weights[:, side]) for side, gain in enumerate(gains)], dim=1)
            return weigh_channels(maps, weights) + torch.unflatten(gained, 2, maps.shape[2:4])

        return self.pool(maps) + torch.stack([gain.mean() for gain in gains], dim=1), weigh

    def _backbone_maps(self, views: Tensor) -> Tensor:
        _, _, height, width = views.shape
        breasts = views.float().reshape(-1, 2 * height, width)  # CC above MLO
        return torch.unflatten(self.backbone(breasts).permute(0, 2, 3, 1), 0, (-1, 2))

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        rate = recipe.learning_rate
        groups = [group(rate, self.backbone), group(recipe.head_learning_rate or rate, self.heads)]
        return groups + (
            [group(recipe.attention_learning_rate or rate, self.attention)] if self.attention else []
        )
