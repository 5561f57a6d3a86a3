"""FV-Net: one backbone for both breasts, attention across them, and a head for each."""

from typing import Any

import torch
from torch import Tensor, nn

from fourview_training.models.attention import CrossAttention
from fourview_training.models.backbone import Backbone
from fourview_training.models.network import Head, Network, group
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
        _, _, height, width = views.shape
        breasts = views.float().reshape(-1, 2 * height, width)  # CC above MLO
        maps: Tensor = self.backbone(breasts).permute(0, 2, 3, 1).unflatten(0, (-1, 2))
        if self.attention is None:
            return maps
        left, right = self.attention(*maps.flatten(2, 3).unbind(1))
        return torch.stack([left, right], dim=1).reshape(maps.shape)

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        rate = recipe.learning_rate
        groups = [group(rate, self.backbone), group(recipe.head_learning_rate or rate, self.heads)]
        return groups + (
            [group(recipe.attention_learning_rate or rate, self.attention)] if self.attention else []
        )
