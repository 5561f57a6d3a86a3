"""Define the dual-view model: a pathway for the CC view, one for the MLO view, and one fused head."""

from typing import Any

import torch
from torch import Tensor, nn

from fourview_training.models.backbone import Backbone
from fourview_training.models.network import Head, Network, parameter_group
from fourview_training.recipes.recipe import Recipe


class DualView(Network):
    def __init__(self, recipe: Recipe, download: bool = True) -> None:
        super().__init__()
        size = (recipe.preprocessing.height, recipe.preprocessing.width)
        self.cc = Backbone(recipe, size, download)
        self.mlo = Backbone(recipe, size, download)
        self.cc_dropout = nn.Dropout(recipe.cc_dropout)
        self.mlo_dropout = nn.Dropout(recipe.mlo_dropout)
        self.heads = nn.ModuleList([Head(2 * self.cc.channels)])

    def forward_maps(self, views: Tensor) -> Tensor:
        views = views.float()
        pathways = self.cc(views[:, 0]), self.mlo(views[:, 1])
        return torch.stack([maps.permute(0, 2, 3, 1) for maps in pathways], dim=1)

    def forward_head(self, features: Tensor) -> Tensor:
        cc, mlo = features.chunk(2, dim=2)
        return super().forward_head(torch.cat([self.cc_dropout(cc), self.mlo_dropout(mlo)], dim=2))

    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]:
        rate = recipe.learning_rate
        return [
            parameter_group(rate, self.cc),
            parameter_group(recipe.mlo_learning_rate or rate, self.mlo),
            parameter_group(recipe.head_learning_rate or rate, self.heads),
        ]
