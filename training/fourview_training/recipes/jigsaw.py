"""Define the settings of pre-training and of its comparison. The defaults are the paper's."""

from pydantic import Field

from fourview.types import Frozen


class JigsawSettings(Frozen):
    backbone: str = "resnet50.a1_in1k"
    pretrained: bool = True
    patch_share: float = Field(0.22, gt=0, le=1)  # of the image's longer side
    patch_size: int = Field(512, ge=48)  # in pixels, after resizing
    patches_per_image: int = Field(1, ge=1)  # for the puzzle; all but the first are random
    epochs: int = Field(100, ge=1)
    batch_size: int = Field(128, ge=2)
    learning_rate: float = Field(1e-3, gt=0)
    classifier_epochs: int = Field(100, ge=1)
    classifier_batch_size: int = Field(64, ge=2)
    folds: int = Field(5, ge=2)
    repeats: int = Field(10, ge=2)
    seed: int = Field(0, ge=0, lt=2**31)
