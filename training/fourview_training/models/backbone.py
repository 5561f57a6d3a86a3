"""Wrap any timm network as a function from grey images to feature maps."""

from typing import Any, Self

import timm
import torch
from timm.models import get_pretrained_cfg, group_parameters
from torch import Tensor, nn

from fourview.errors import FourviewError
from fourview_training.recipes.recipe import Recipe

_MEAN, _DEVIATION = 0.449 * 255, 0.226 * 255  # ImageNet's, averaged over the colours


class Backbone(nn.Module):
    def __init__(self, recipe: Recipe, size: tuple[int, int], download: bool) -> None:
        super().__init__()
        self.net: Any = _create(recipe.backbone, size, recipe.pretrained and download)
        self.channels: int = self.net.num_features
        self.frozen_norms = recipe.frozen_norms and recipe.pretrained
        if recipe.pretrained:
            stages = group_parameters(self.net, self.net.group_matcher(coarse=True), return_values=True)
            for stage in list(stages.values())[: recipe.frozen_stages]:
                for parameter in stage:
                    parameter.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        """Return the maps (N, C, h, w) of images (N, H, W) whose values run from 0 to 255."""
        pixels = ((images - _MEAN) / _DEVIATION).unsqueeze(1)
        maps: Tensor = self.net.forward_features(pixels)
        if maps.ndim == 3:  # a transformer's tokens
            maps = maps[:, getattr(self.net, "num_prefix_tokens", 0) :]
            rows = round((maps.shape[1] * images.shape[1] / images.shape[2]) ** 0.5)
            return torch.unflatten(maps, 1, (rows, -1)).permute(0, 3, 1, 2)
        return maps.permute(0, 3, 1, 2) if getattr(self.net, "output_fmt", "") == "NHWC" else maps

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.frozen_norms:
            for module in self.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        return self


def _create(name: str, size: tuple[int, int], pretrained: bool) -> Any:
    if not timm.is_model(name):
        raise FourviewError(f"timm has no backbone named {name}")
    try:
        config = get_pretrained_cfg(name)
        options: dict[str, Any] = {"img_size": size} if config and config.fixed_input_size else {}
        net = timm.create_model(name, pretrained, in_chans=1, num_classes=0, **options)
    except Exception as error:  # the hub's errors share no base class
        raise FourviewError(
            f"cannot make the backbone {name}: {error}. To train without its weights, set pretrained=false"
        ) from error
    return net.to(memory_format=torch.channels_last)
