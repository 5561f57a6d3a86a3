"""Run the training loop, on Lightning."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.metrics import log_loss, roc_auc_score
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau
from torch.utils.data import DataLoader

from fourview.errors import FourviewError
from fourview.models.scoring import sigmoid
from fourview.system.progress import messages
from fourview.system.workload import core_count
from fourview_training.data.batches import EpochSampler, TrainingSet
from fourview_training.data.samples import Sample
from fourview_training.fitting.predict import predict
from fourview_training.models.contrast import contrastive_loss
from fourview_training.models.network import Network
from fourview_training.recipes.recipe import Recipe
from fourview_training.runs import Epoch

_DECAY_STEPS = 4  # the step schedule halves the rate this often


class Fitting(LightningModule):
    """This module trains a network, and validates it after each epoch as serving would score it."""

    def __init__(
        self, network: Network, recipe: Recipe, train: Sequence[Sample], validation: Sequence[Sample]
    ):
        super().__init__()
        self.network, self.recipe = network, recipe
        self._train, self._validation = train, validation
        self.history: list[Epoch] = []
        self.best_weights: dict[str, Tensor] = {}

    def train_dataloader(self) -> DataLoader[tuple[Tensor, Tensor]]:
        workers = min(max(core_count() // self.trainer.world_size - 1, 0), 8)
        return DataLoader(
            TrainingSet(self._train, self.recipe),
            self.recipe.batch_size,
            sampler=EpochSampler(self._train, self.recipe, self.global_rank, self.trainer.world_size),
            num_workers=workers,
            persistent_workers=workers > 0,
        )

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        views, labels = batch
        maps = self.network.forward_maps(views)
        logits = self.network.forward_head(self.network.pool(maps))
        per_breast = binary_cross_entropy_with_logits(logits.float(), labels)
        self._losses.append(per_breast.item())
        if labels.shape[1] == 1:
            return per_breast
        loss = self.recipe.class_weight * 2 * per_breast
        if self.recipe.contrast_weight:
            loss = loss + self.recipe.contrast_weight * contrastive_loss(maps, labels.sum(1) == 0)
        return loss

    def configure_optimizers(self) -> Any:
        recipe = self.recipe
        kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
        optimizer = kind(self.network.parameter_groups(recipe), weight_decay=recipe.weight_decay, fused=True)
        if recipe.schedule == "plateau":
            schedule = {
                "scheduler": ReduceLROnPlateau(optimizer, factor=0.1, patience=2),
                "monitor": "val_loss",
            }
        else:
            steps = self.trainer.estimated_stepping_batches
            factors = LambdaLR(optimizer, lambda step: rate_factor(recipe, (step + 0.5) / steps))
            schedule = {"scheduler": factors, "interval": "step"}
        return {"optimizer": optimizer, "lr_scheduler": schedule}

    def configure_callbacks(self) -> list[Callback]:
        if not self.recipe.patience:
            return []
        return [EarlyStopping("val_loss", patience=self.recipe.patience, check_on_train_epoch_end=True)]

    def on_train_epoch_start(self) -> None:
        self.network.train()
        self._losses: list[float] = []
        self._started = self._idle_since = time.perf_counter()
        self._waited = 0.0

    def on_train_batch_start(self, *_: Any) -> None:
        self._waited += time.perf_counter() - self._idle_since

    def on_train_batch_end(self, *_: Any) -> None:
        self._idle_since = time.perf_counter()

    def on_train_epoch_end(self) -> None:
        seconds = time.perf_counter() - self._started
        with self.trainer.precision_plugin.forward_context():
            scores = sigmoid(predict(self.network, self._validation)).ravel()
        if not np.isfinite(scores).all():
            raise FourviewError("training has diverged; lower learning_rate, and choose another --out")
        labels = np.ravel([sample.labels for sample in self._validation])
        epoch = Epoch(
            train_loss=float(np.mean(self._losses)),
            validation_loss=self.trainer.strategy.broadcast(log_loss(labels, scores)),
            validation_auc=roc_auc_score(labels, scores),
            seconds=seconds,
            data_wait=self._waited / seconds,
        )
        if self.recipe.patience and all(
            epoch.validation_loss < past.validation_loss for past in self.history
        ):
            self.best_weights = {name: value.clone() for name, value in self.network.state_dict().items()}
        self.history.append(epoch)
        self.log("val_loss", epoch.validation_loss)
        if self.trainer.is_global_zero:
            messages.print(
                f"  epoch {len(self.history)}/{self.recipe.epochs}: loss {epoch.train_loss:.3f}, validation "
                f"loss {epoch.validation_loss:.3f} and AUC {epoch.validation_auc:.3f}, {seconds:.0f} s"
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = [epoch.model_dump() for epoch in self.history]
        checkpoint["best_weights"] = self.best_weights

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = [Epoch(**epoch) for epoch in checkpoint["history"]]
        self.best_weights = checkpoint["best_weights"]


def rate_factor(recipe: Recipe, done: float) -> float:
    """Return the learning rate's factor when that share of the steps is done: a warm-up, then decay."""
    if done < recipe.warmup:
        return done / recipe.warmup
    after = min((done - recipe.warmup) / (1 - recipe.warmup), 1)
    return (
        0.5 ** int(after * _DECAY_STEPS) if recipe.schedule == "step" else (1 + math.cos(math.pi * after)) / 2
    )
