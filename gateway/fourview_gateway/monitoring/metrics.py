"""The Prometheus counters and histograms. No label takes its value from a sender."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from fourview.errors import Cause
from fourview.result import BreastScore, Result
from fourview.types import Side
from fourview_gateway.monitoring.drift import DriftCollector

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900)
_TENTHS = [step / 10 for step in range(1, 11)]
_AGREEMENT = {True: "agrees", False: "discordant", None: "not_compared"}


class Metrics:
    def __init__(self) -> None:
        self.registry, self.drift = CollectorRegistry(), DriftCollector()
        self.registry.register(self.drift)
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "fourview", "registry": self.registry}
        self.objects = Counter("objects", "Objects received", ["outcome"], **common)
        self.deliveries = Counter("deliveries", "Attempts to deliver", ["destination", "outcome"], **common)
        self.shadows = Counter("shadow_results", "Shadow scores", ["model", "version", "outcome"], **common)
        self._results = Counter("results", "Revisions made", ["status"], **common)
        self._flagged = Counter("flagged_results", "Revisions with a flagged breast", **common)
        self._skips = Counter("skipped_images", "Images that a revision skipped", ["cause"], **common)
        self._stages = Histogram("stage_seconds", "Time in each stage", ["stage"], buckets=_SECONDS, **common)
        self._latency = Histogram(
            "time_to_result_seconds", "From the last image to scores", buckets=_SECONDS, **common
        )
        self._scores = Histogram("score", "Scores of breasts", ["model"], buckets=_TENTHS, **common)
        self._shadow_scores = Histogram(
            "shadow_score", "The same in shadow", ["model"], buckets=_TENTHS, **common
        )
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

    def count_result(self, result: Result, seconds: float, device: str = "") -> None:
        self._results.labels(result.status).inc()
        self._flagged.inc(any(breast.flagged for breast in result.breasts.values()))
        if result.status == "scored":
            self._latency.observe(seconds)
        for image in result.skipped:
            self._skips.labels(image.cause).inc()
        _observe(self._scores, result.breasts)
        self.drift.add(result, device)

    def count_shadow(
        self, model: str, version: str, breasts: Mapping[Side, BreastScore], agrees: bool | None
    ) -> None:
        self.shadows.labels(model, version, _AGREEMENT[agrees]).inc()
        _observe(self._shadow_scores, breasts)


def _observe(histogram: Histogram, breasts: Mapping[Side, BreastScore]) -> None:
    for breast in breasts.values():
        if breast.score is not None:
            histogram.labels(breast.model).observe(breast.score)
