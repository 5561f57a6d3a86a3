"""Define the context-free network, and the patch classifier that inherits its backbone."""

from abc import ABC, abstractmethod

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from fourview_training.fitting.trainers import make_trainer
from fourview_training.jigsaw.puzzle import ORDERS, make_puzzles, tile_size
from fourview_training.models.backbone import Backbone
from fourview_training.recipes.jigsaw import JigsawSettings
from fourview_training.recipes.recipe import Recipe


class PatchNetwork(LightningModule, ABC):
    def __init__(self, settings: JigsawSettings, size: int) -> None:
        super().__init__()
        self.settings = settings
        recipe = Recipe(
            backbone=settings.backbone, pretrained=settings.pretrained, frozen_stages=0, frozen_norms=False
        )
        self.backbone = Backbone(recipe, (size, size), download=True)

    @abstractmethod
    def training_step(self, batch: list[Tensor]) -> Tensor: ...

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.settings.learning_rate, fused=True)

    def fit(self, tensors: list[Tensor], epochs: int, batch_size: int) -> None:
        count = len(tensors[0])
        batches = DataLoader(TensorDataset(*tensors), min(batch_size, count), shuffle=True, drop_last=True)
        # A tile can shrink to one pixel, where PyTorch 2.14 gives garbage for bf16 gradients on a CPU.
        make_trainer(epochs, torch.cuda.is_available(), enable_checkpointing=False).fit(self, batches)
        self.eval()


class ContextFreeNetwork(PatchNetwork):
    """One backbone sees each tile alone; only the last layer sees them together."""

    def __init__(self, settings: JigsawSettings) -> None:
        super().__init__(settings, tile_size(settings.patch_size))
        self.head = nn.Linear(9 * self.backbone.channels, ORDERS)

    def forward(self, tiles: Tensor) -> Tensor:
        features = self.backbone(tiles.flatten(0, 1).float()).mean((2, 3))
        logits: Tensor = self.head(features.reshape(len(tiles), -1))
        return logits

    def training_step(self, batch: list[Tensor]) -> Tensor:
        tiles, numbers = make_puzzles(batch[0])
        return cross_entropy(self(tiles), numbers)

    @torch.no_grad()
    def accuracy(self, patches: Tensor, rounds: int = 8) -> float:
        """Return the share of random puzzles from these patches that the network solves."""
        puzzles = (make_puzzles(patches) for _ in range(rounds))
        return float(
            torch.cat([self(tiles).argmax(1) == numbers for tiles, numbers in puzzles]).float().mean()
        )


class PatchClassifier(PatchNetwork):
    def __init__(self, settings: JigsawSettings) -> None:
        super().__init__(settings, settings.patch_size)
        self.head = nn.Linear(self.backbone.channels, 1)

    def forward(self, patches: Tensor) -> Tensor:
        """Return logits (B, h, w) whose mean is the patch's logit. Less the bias, they are its Grad-CAM."""
        logits: Tensor = self.head(self.backbone(patches.float()).permute(0, 2, 3, 1)).squeeze(3)
        return logits

    def training_step(self, batch: list[Tensor]) -> Tensor:
        patches, labels = batch
        return binary_cross_entropy_with_logits(self(patches).mean((1, 2)), labels)
