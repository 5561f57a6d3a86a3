"""Read a run's folder: its record, card, weights and the exams for the parity gate."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError
from safetensors.torch import load_file

from fourview.errors import FourviewError, explain
from fourview.models.card import CARD_FILE, Card
from fourview.types import Frozen
from fourview_training.models.factory import build_network
from fourview_training.models.network import Network
from fourview_training.pretrained import Pretrained
from fourview_training.recipes.recipe import ModelName, Recipe

RECORD_FILE = "run.json"
WEIGHTS_FILE = "weights.safetensors"
VALIDATION_FILE = "validation.npz"


class Epoch(Frozen):
    train_loss: float
    validation_loss: float
    validation_auc: float
    seconds: float
    data_wait: float  # the share of those seconds spent waiting for batches


class ParentRun(Frozen):
    """The trained run that another was fine-tuned from."""

    folder: str
    weights_sha256: str
    demo: bool
    sources: tuple[str, ...]
    seen_patients: tuple[str, ...]  # hashed; by that run, and by every run that it came from


class RunRecord(Frozen):
    """The record, `run.json`, says how a run was trained and on whom."""

    format: Literal[1] = 1
    model: ModelName
    recipe: Recipe
    data_hash: str
    seen_patients: tuple[str, ...]  # hashed; trained or calibrated on
    held_out_patients: tuple[str, ...] = ()  # hashed; the fold that this run is judged on
    init: Pretrained | ParentRun | None = None
    versions: Mapping[str, str] = {}
    history: tuple[Epoch, ...] = ()

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            return cls.model_validate_json((folder / RECORD_FILE).read_bytes())
        except ValidationError as error:
            raise FourviewError(f"{folder} is not a run that this version reads: {explain(error)}") from None

    def save(self, folder: Path) -> None:
        (folder / RECORD_FILE).write_text(self.model_dump_json(indent=2) + "\n")


@dataclass(frozen=True)
class Run:
    folder: Path
    record: RunRecord
    card: Card

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not is_finished(folder):
            hint = "; name one of its folds" if fold_folders(folder) else ""
            if folder.suffix == ".onnx":
                hint = "; `fourview models add` takes an ONNX model"
            raise FourviewError(f"{folder} is not a finished run of `fourview train`{hint}")
        return cls(folder, RunRecord.load(folder), Card.load(folder))

    def network(self) -> Network:
        """Return the trained network, in evaluation mode."""
        network = build_network(self.record.model, self.record.recipe, download=False)
        network.load_state_dict(load_file(self.folder / WEIGHTS_FILE))
        return network.eval()


def is_finished(folder: Path) -> bool:
    return (folder / CARD_FILE).exists() and (folder / RECORD_FILE).exists()  # the card is written last


def fold_folders(folder: Path) -> list[Path]:
    return sorted(folder.glob("fold-*"))


def patient_key(patient: str) -> str:
    """Return the hash under which a record names a patient."""
    return hashlib.sha256(patient.encode()).hexdigest()[:16]
