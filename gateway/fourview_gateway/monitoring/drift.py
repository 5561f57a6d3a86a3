"""Compare each model's recent scores with its card's: in all, and for each device."""

import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fourview.models.card import Cards
from fourview.result import BreastScore, Result

DRIFT_WINDOW = 400  # breasts
_MOST_DEVICES = 30
_LONGEST_NAME = 48


class DriftCollector(Collector):
    def __init__(self) -> None:
        self._windows: dict[tuple[str, ...], deque[BreastScore]] = defaultdict(
            lambda: deque(maxlen=DRIFT_WINDOW)
        )
        self._devices: set[str] = set()
        self._lock = threading.Lock()

    def add(self, result: Result, device: str) -> None:
        """Add a result's breasts. A model's windows start anew with each of its versions."""
        with self._lock:
            for breast in result.breasts.values():
                if breast.model is None or breast.score is None:
                    continue
                window = self._windows[breast.model,]
                if window and window[-1].model_version != breast.model_version:
                    for key in [key for key in self._windows if key[0] == breast.model]:
                        del self._windows[key]
                for key in ((breast.model,), (breast.model, self._label(device))):
                    self._windows[key].append(breast)

    def keep_only(self, cards: Cards) -> None:
        """Forget the versions that have left service, so that their alerts end."""
        with self._lock:
            for key, window in list(self._windows.items()):
                if key[0] not in cards or cards[key[0]].version != window[-1].model_version:
                    del self._windows[key]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._lock:
            windows = {key: list(window) for key, window in self._windows.items()}
        for prefix, labels in (("fourview", ["model"]), ("fourview_device", ["model", "device"])):
            distances, counts, flags = (
                GaugeMetricFamily(f"{prefix}_{name}", documentation, labels=labels)
                for name, documentation in (
                    ("score_drift_ratio", "How far recent scores lie from the card's"),
                    ("score_drift_breasts", "How many recent scores there are"),
                    ("flag_ratio", "The share of recent breasts that were flagged"),
                )
            )
            for key, breasts in windows.items():
                if len(key) == len(labels):
                    counts.add_metric(key, len(breasts))
                    flags.add_metric(key, sum(bool(breast.flagged) for breast in breasts) / len(breasts))
                    if percentiles := [each.percentile for each in breasts if each.percentile is not None]:
                        distances.add_metric(key, drift(percentiles))
            yield from (distances, counts, flags)

    def _label(self, device: str) -> str:
        """Return the device's name as a label. It is a sender's text, so it is kept plain, short and rare."""
        name = " ".join(re.findall(r"[A-Za-z0-9.+-]+", device))[:_LONGEST_NAME] or "unknown"
        if len(self._devices) < _MOST_DEVICES:
            self._devices.add(name)
        return name if name in self._devices else "other"


def drift(percentiles: list[float]) -> float:
    """Return the Kolmogorov-Smirnov distance from the card's scores, whose percentiles are uniform."""
    ranks, steps = np.sort(percentiles) / 100, np.linspace(0, 1, len(percentiles) + 1)
    return float(max((steps[1:] - ranks).max(), (ranks - steps[:-1]).max()))
