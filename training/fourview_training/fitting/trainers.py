"""Set Lightning's trainer up for this machine."""

import ctypes
import logging
import platform
import warnings
from typing import Any, Literal

import torch
from lightning import Trainer

from fourview.errors import FourviewError
from fourview.system.progress import messages

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # from malloc.h


def make_trainer(epochs: int, mixed_precision: bool, devices: int = 1, **options: Any) -> Trainer:
    if 0 < torch.cuda.device_count() < devices:
        raise FourviewError(f"--devices is {devices}, but there are {torch.cuda.device_count()} GPUs")
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module="lightning")
    if not torch.cuda.is_available():
        _reuse_memory()
    return Trainer(
        accelerator="cuda" if torch.cuda.is_available() else "cpu",
        devices=devices,
        strategy="ddp_find_unused_parameters_true" if devices > 1 else "auto",
        precision=_mixed_precision() if mixed_precision else "32-true",
        max_epochs=epochs,
        logger=False,
        enable_progress_bar=messages.is_terminal,
        enable_model_summary=False,
        use_distributed_sampler=False,
        **options,
    )


def _reuse_memory() -> None:
    """Stop glibc from unmapping each freed tensor, since mapping it anew takes a quarter of a step."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, -1)


def _mixed_precision() -> Literal["bf16-mixed", "16-mixed", "32-true"]:
    """Return the mixed precision that the hardware has, if any. Emulated bf16 is far slower than FP32."""
    if torch.cuda.is_available():
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"
