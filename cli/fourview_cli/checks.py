"""The checks of `fourview doctor`."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import imagecodecs
import numpy as np

from fourview.errors import FourviewError
from fourview.models.repository import active_cards
from fourview.pixels import jpeg, jpeg2000
from fourview.system.gpu import has_nvidia_driver
from fourview.triton.process import free_ports
from fourview_cli.gpu_check import check_gpu, expects_gpu
from fourview_cli.running import running_engine
from fourview_gateway.models.engine_health import require_deliverable
from fourview_gateway.outbound.senders import make_sender
from fourview_gateway.peers import tls
from fourview_gateway.peers.addresses import Destination
from fourview_gateway.settings import Settings, load_settings


@dataclass(frozen=True)
class CheckResult:
    subject: str
    detail: str
    remedy: str | None = None  # set if the check failed


def run_checks(flags: dict[str, Any]) -> Iterator[CheckResult]:
    """Yield the outcome of each check in turn. Invalid settings end the checks."""
    try:
        settings = load_settings(**flags)
        tls.client_context(settings)
    except (FourviewError, OSError) as error:
        yield CheckResult("settings", str(error), "correct the flag, FOURVIEW_* variable or line of the file")
        return
    yield CheckResult("settings", "valid")
    yield _check("decoders", _decoders, "reinstall imagecodecs and pillow")
    yield _check(
        "disk",
        partial(_disk, settings),
        "free some space, mend the folder's owner, or choose another --state",
    )
    if not settings.engine.startswith("grpc://"):
        yield _check("models", partial(_models, settings), "run `fourview export RUN --repository DIR`")
        if has_nvidia_driver() or expects_gpu():
            yield _check("gpu", check_gpu, 'follow "A GPU host without containers" in docs/deployment.md')
    yield _check("engine", partial(_engine, settings), "follow the message, or try --engine in-process")
    for destination in settings.destinations:
        remedy = (
            f"check its address and firewall, and that it accepts Comprehensive SR from {settings.ae_title}"
        )
        yield _check(f"destination {destination.name}", partial(_destination, destination, settings), remedy)


def _check(subject: str, check: Callable[[], str], remedy: str) -> CheckResult:
    try:
        return CheckResult(subject, check())
    except Exception as error:  # noqa: BLE001  (a broken installation may raise anything)
        return CheckResult(subject, str(error), remedy)


def _decoders() -> str:
    ramp = np.add.outer(np.arange(128), np.arange(128)).astype(np.uint16) * 16
    wavelet = imagecodecs.jpeg2k_encode(ramp, codecformat="J2K", reversible=True, resolutions=3)
    decoded = {
        "JPEG lossless": jpeg.Frame.parse(
            bytes(imagecodecs.jpeg8_encode(ramp, lossless=True, bitspersample=12))
        ).decode(),
        "JPEG-LS": jpeg.Frame.parse(bytes(imagecodecs.jpegls_encode(ramp))).decode(),
        "JPEG 2000": jpeg2000.CodeStream.parse(bytes(wavelet)).decode(1).repeat(2, 0).repeat(2, 1),
        "HTJ2K": jpeg2000.CodeStream.parse(bytes(imagecodecs.htj2k_encode(ramp, reversible=True))).decode(0),
    }
    if wrong := [name for name, pixels in decoded.items() if np.abs(pixels - ramp.astype(int)).max() > 64]:
        raise FourviewError(f"wrong pixels from {', '.join(wrong)}")
    return ", ".join(decoded)


def _disk(settings: Settings) -> str:
    state = settings.state.resolve()
    folder = next(path for path in (state, *state.parents) if path.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise FourviewError(f"cannot write in {folder}")
    if (free := shutil.disk_usage(folder).free // 2**20) <= settings.min_free_mb:
        raise FourviewError(f"{free} MB free, and min_free_mb is {settings.min_free_mb}")
    return f"{free:,} MB free in {folder}"


def _models(settings: Settings) -> str:
    if settings.repository is None:
        raise FourviewError("no repository is set")
    cards = active_cards(settings.repository).values()
    return ", ".join(f"{card.model} version {card.version}{' (demo)' if card.demo else ''}" for card in cards)


def _engine(settings: Settings) -> str:
    """Run the canaries. A Triton of our own gets free ports, since the service may be running."""
    ports = dict(
        zip(("triton_http_port", "triton_grpc_port", "triton_metrics_port"), free_ports(3), strict=True)
    )
    with running_engine(settings.model_copy(update=ports)) as (engine, _):
        engine.check()
        require_deliverable(engine.cards, settings)
        ran = ", ".join(
            f"{model} ({engine.runtime(card) or 'runtime not known'})" for model, card in engine.cards.items()
        )
        return f"{settings.engine} gives the canary's recorded scores for {ran}"


def _destination(destination: Destination, settings: Settings) -> str:
    make_sender(destination, settings).check()
    return "answers"
