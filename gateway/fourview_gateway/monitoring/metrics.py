"""Prometheus metrics. No label takes its value from a sender."""

import threading
from collections import defaultdict, deque
from contextlib import AbstractContextManager
from typing import Any, get_args

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from fourview.errors import Cause
from fourview.result import Result

DRIFT_WINDOW = 400  # breasts
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "fourview", "registry": self.registry}
        self.objects = Counter("objects", "Objects received", ["outcome"], **common)
        self.deliveries = Counter("deliveries", "Attempts to deliver", ["destination", "outcome"], **common)
        self._results = Counter("results", "Revisions made", ["status"], **common)
        self._skips = Counter("skipped_images", "Images that a revision skipped", ["cause"], **common)
        self._stages = Histogram("stage_seconds", "Time in each stage", ["stage"], buckets=_SECONDS, **common)
        self._latency = Histogram(
            "time_to_result_seconds", "From the last image to scores", buckets=_SECONDS, **common
        )
        tenths = [step / 10 for step in range(1, 11)]
        self._scores = Histogram("score", "Scores of breasts", ["model"], buckets=tenths, **common)
        self._drift = Gauge(
            "score_drift_ratio", "How far recent scores lie from the card's", ["model"], **common
        )
        self._drift_count = Gauge(
            "score_drift_breasts", "How many scores the drift rests on", ["model"], **common
        )
        self._recent: dict[tuple[str, str | None], deque[float]] = defaultdict(
            lambda: deque(maxlen=DRIFT_WINDOW)
        )
        self._lock = threading.Lock()
        for counter, values in (
            (self.objects, ("stored", "duplicate", "refused")),
            (self._results, ("scored", "partial", "not_scored")),
            (self._skips, get_args(Cause)),
        ):
            for value in values:  # so that the first event shows as an increase
                counter.labels(value)

    def stage(self, name: str) -> AbstractContextManager[object]:
        timer: AbstractContextManager[object] = self._stages.labels(name).time()
        return timer

    def count_result(self, result: Result, seconds: float) -> None:
        self._results.labels(result.status).inc()
        if result.status == "scored":
            self._latency.observe(seconds)
        for image in result.skipped:
            self._skips.labels(image.cause).inc()
        for breast in result.breasts.values():
            if breast.model and breast.score is not None:
                self._scores.labels(breast.model).observe(breast.score)
            if breast.model and breast.percentile is not None:
                with self._lock:
                    recent = self._recent[breast.model, breast.model_version]
                    recent.append(breast.percentile)
                    self._drift.labels(breast.model).set(drift(list(recent)))
                    self._drift_count.labels(breast.model).set(len(recent))


def drift(percentiles: list[float]) -> float:
    """The Kolmogorov-Smirnov distance from the card's scores, whose percentiles are uniform."""
    ranks, steps = np.sort(percentiles) / 100, np.linspace(0, 1, len(percentiles) + 1)
    return float(max((steps[1:] - ranks).max(), (ranks - steps[:-1]).max()))
