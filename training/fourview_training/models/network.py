"""Define what both networks share: feature maps, a pooled head for each breast, and Grad-CAM."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fourview_training.recipes.recipe import Recipe

WeighChannels = Callable[[Tensor], Tensor]


def weigh_channels(maps: Tensor, weights: Tensor) -> Tensor:
    """Return the sum of maps (B, 2, h, w, C) over their channels, weighted by (B, 2, C)."""
    return torch.unflatten((maps.flatten(2, 3) @ weights.unsqueeze(3)).squeeze(3), 2, maps.shape[2:4])


class Head(nn.Module):
    """A head turns pooled features into a logit, through an optional hidden layer."""

    def __init__(self, channels: int, hidden: int = 0) -> None:
        super().__init__()
        self.hidden = nn.Linear(channels, hidden) if hidden else None
        self.out = nn.Linear(hidden or channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        logit: Tensor = self.out(self.hidden(features).relu() if self.hidden else features)
        return logit

    def gradient(self, features: Tensor) -> Tensor:
        """Return the logit's gradient with respect to the features, in closed form."""
        if self.hidden is None:
            return self.out.weight.expand_as(features)
        active: Tensor = self.hidden(features) > 0
        return (active.to(features.dtype) * self.out.weight) @ self.hidden.weight


class Network(nn.Module, ABC):
    heads: nn.ModuleList  # one for each breast

    @abstractmethod
    def forward_maps(self, views: Tensor) -> Tensor:
        """Return maps (B, 2, h, w, C) of uint8 views (B, V, H, W): FV-Net's sides, or the two pathways.

        The cast to float must come first: TensorRT takes uint8 for nothing else.
        """

    @abstractmethod
    def parameter_groups(self, recipe: Recipe) -> list[dict[str, Any]]: ...

    def pool(self, maps: Tensor) -> Tensor:
        """Return (B, breasts, F): a head gets its side's mean, or both pathways' means side by side."""
        return torch.unflatten(maps.mean((2, 3)).flatten(1), 1, (len(self.heads), -1))

    def forward_head(self, features: Tensor) -> Tensor:
        return torch.cat([head(features[:, i]) for i, head in enumerate(self.heads)], dim=1)

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return `logit` (B, breasts), `heatmap` (B, V, h, w) and `features` (B, breasts, F).

        The heat map is Grad-CAM. Pooling is a mean, so each position has an equal share of the gradient.
        """
        features, weigh = self.forward_pooled(views)
        gradients = torch.cat([head.gradient(features[:, i]) for i, head in enumerate(self._heads())], dim=1)
        heat = weigh(gradients.unflatten(1, (2, -1)))
        heat = heat.relu() / (heat.shape[2] * heat.shape[3])
        return self.forward_head(features), heat.flatten(1, 2).unflatten(1, (views.shape[1], -1)), features

    def forward_pooled(self, views: Tensor) -> tuple[Tensor, WeighChannels]:
        """Return all that inference needs: the maps' means, and a function that weighs their channels."""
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


def parameter_group(rate: float, *modules: nn.Module) -> dict[str, Any]:
    """Return the modules' trainable parameters as an optimizer's group with that learning rate."""
    return {"lr": rate, "params": [p for module in modules for p in module.parameters() if p.requires_grad]}
