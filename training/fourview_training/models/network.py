"""What both networks share: feature maps, a pooled head for each breast, and Grad-CAM."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fourview_training.recipes.recipe import Recipe

Weigh = Callable[[Tensor], Tensor]


def weigh_channels(maps: Tensor, weights: Tensor) -> Tensor:
    """(B, 2, h, w, C) and (B, 2, C) to (B, 2, h, w)."""
    return torch.unflatten((maps.flatten(2, 3) @ weights.unsqueeze(3)).squeeze(3), 2, maps.shape[2:4])


class Head(nn.Module):
    """Pooled features to a logit, through an optional hidden layer."""

    def __init__(self, channels: int, hidden: int = 0) -> None:
        super().__init__()
        self.hidden = nn.Linear(channels, hidden) if hidden else None
        self.out = nn.Linear(hidden or channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        logit: Tensor = self.out(self.hidden(features).relu() if self.hidden else features)
        return logit

    def gradient(self, features: Tensor) -> Tensor:
        """Of the logit with respect to the features, in closed form."""
        if self.hidden is None:
            return self.out.weight.expand_as(features)
        active: Tensor = self.hidden(features) > 0
        return (active.to(features.dtype) * self.out.weight) @ self.hidden.weight


class Network(nn.Module, ABC):
    heads: nn.ModuleList  # one for each breast

    @abstractmethod
    def forward_maps(self, views: Tensor) -> Tensor:
        """(B, V, H, W) uint8 views to (B, 2, h, w, C): FV-Net's two sides, or the two pathways.

        The cast to float must come first: TensorRT takes uint8 for nothing else.
        """

    @abstractmethod
    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]: ...

    def pool(self, maps: Tensor) -> Tensor:
        """(B, breasts, F): a head gets its side's mean, or both pathways' means side by side."""
        return torch.unflatten(maps.mean((2, 3)).flatten(1), 1, (len(self.heads), -1))

    def forward_head(self, features: Tensor) -> Tensor:
        return torch.cat([head(features[:, i]) for i, head in enumerate(self.heads)], dim=1)

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`logit` (B, breasts), `heatmap` (B, V, h, w) and `features` (B, breasts, F).

        The heat map is Grad-CAM. Pooling is a mean, so each position has an equal share of the gradient.
        """
        features, weigh = self.summarise(views)
        gradients = torch.cat([head.gradient(features[:, i]) for i, head in enumerate(self._heads())], dim=1)
        heat = weigh(gradients.unflatten(1, (2, -1)))
        heat = heat.relu() / (heat.shape[2] * heat.shape[3])
        return self.forward_head(features), heat.flatten(1, 2).unflatten(1, (views.shape[1], -1)), features

    def summarise(self, views: Tensor) -> tuple[Tensor, Weigh]:
        """All that inference needs of the maps: their means, and their sum over weighted channels."""
        maps = self.forward_maps(views)
        return self.pool(maps), partial(weigh_channels, maps)

    def _heads(self) -> list[Head]:
        return [head for head in self.heads if isinstance(head, Head)]

    @torch.no_grad()
    def calibrate(self, slope: float, intercept: float) -> None:
        """Fold a calibration into the last layer, so that the score is the logit's sigmoid everywhere."""
        for head in self._heads():
            head.out.weight.mul_(slope)
            head.out.bias.mul_(slope).add_(intercept)


def group(rate: float, *modules: nn.Module) -> dict[str, Any]:
    return {"lr": rate, "params": [p for module in modules for p in module.parameters() if p.requires_grad]}
