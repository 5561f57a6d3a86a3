"""Build a network from its name and recipe."""

from fourview_training.models.dualview import DualView
from fourview_training.models.fvnet import FVNet
from fourview_training.models.network import Network
from fourview_training.recipes.recipe import ModelName, Recipe


def build_network(model: ModelName, recipe: Recipe, download: bool = True) -> Network:
    """Return a new network. Without `download`, its weights are random, for a run's to replace."""
    if model == "fvnet":
        return FVNet(recipe, download)
    return DualView(recipe, download)
