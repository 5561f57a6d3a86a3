"""The two networks."""

from fourview.models.card import ModelName
from fourview_training.models.dualview import DualView
from fourview_training.models.fvnet import FVNet
from fourview_training.models.network import Network
from fourview_training.recipes.recipe import Recipe

__all__ = ["Network", "build"]


def build(model: ModelName, recipe: Recipe, download: bool = True) -> Network:
    """Without `download`, the weights are random and await a run's."""
    return (FVNet if model == "fvnet" else DualView)(recipe, download)
