"""Lay out the report's charts, which its template draws as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass

from fourview.evaluation.figures import Curves, Figures

Point = tuple[float, float]

COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#444444")  # one for each set of scores


@dataclass(frozen=True)
class Chart:
    """Both axes of a chart run from 0 to `top`. It has a line for each set of scores, and maybe a dot."""

    title: str
    across: str
    up: str
    lines: Sequence[Sequence[Point]]
    dots: Sequence[Sequence[Point]]
    top: float = 1


def level_charts(level: str, curves: Sequence[Curves], figures: Sequence[Figures]) -> list[Chart]:
    """Return the ROC and calibration charts of the exams or the breasts, where they have any points."""
    bins = [[(b.mean_score, b.cancer_share) for b in each.calibration] for each in curves]
    highest = max((value for line in bins for point in line for value in point), default=1)
    top = next(top for top in (0.02, 0.04, 0.1, 0.2, 0.4, 1) if top >= highest)
    roc, at_threshold = [each.roc for each in curves], [_operating_point(each) for each in figures]
    charts = (
        Chart(f"ROC, per {level}", "1 - specificity", "Sensitivity", roc, at_threshold),
        Chart(f"Calibration, per {level}", "Mean score", "Share with cancer", bins, bins, top),
    )
    return [chart for chart in charts if any(chart.lines)]


def _operating_point(figures: Figures) -> list[Point]:
    if not figures.metrics:
        return []
    specificity, sensitivity = (figures.metrics[name].value for name in ("specificity", "sensitivity"))
    return [] if specificity is None or sensitivity is None else [(1 - specificity, sensitivity)]
