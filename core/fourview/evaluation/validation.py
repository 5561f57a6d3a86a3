"""Validate scores against outcomes: the flow of exams, the figures, the subgroups and the comparisons."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fourview.data.sheets import column_name
from fourview.errors import FourviewError
from fourview.evaluation.comparisons import DECISION_COLUMNS, Comparison, against_decisions, against_scores
from fourview.evaluation.figures import (
    Curves,
    Figures,
    Targets,
    curves,
    figures,
)
from fourview.evaluation.flow import Flow, count_flow
from fourview.evaluation.join import Joined
from fourview.evaluation.outcomes import KEYS
from fourview.evaluation.subgroups import Grouping, groupings
from fourview.types import Frozen

_FEW_CANCERS = 30


class Subgroup(Frozen):
    per_exam: Figures
    per_breast: Figures


class Validation(Frozen):
    """A validation holds all that is known of one set of scores. `validate --json` prints it."""

    scores: str
    outcomes: str
    exams: int  # that are used
    cancers: int  # among them
    auc: float | None  # per exam
    demo: bool
    models: Sequence[str]
    warnings: Sequence[str]
    labelling: str  # how the labels were made, in words
    targets: Targets
    flow: Flow
    per_exam: Figures
    per_breast: Figures
    exam_curves: Curves
    breast_curves: Curves
    subgroups: Mapping[str, Mapping[str, Subgroup]]  # by column and value
    comparisons: Sequence[Comparison]


def validate(
    joins: Sequence[Joined],
    targets: Targets | None = None,
    by: Sequence[str] = (),
    decisions: Sequence[str] | None = None,
) -> list[Validation]:
    """Return a validation of each set of scores, compared with each earlier one and with the `decisions`.

    `by` names columns to divide by, besides those with a few values. `decisions` names columns of the
    outcomes that say whether the radiologists recalled; by default, one with a name such as "recalled".
    """
    if decisions is None:
        decisions = [name for name in DECISION_COLUMNS if name in joins[0].outcomes.sheet.columns]
    by, decisions = [column_name(name) for name in by], [column_name(name) for name in decisions]
    return [
        _validate(joined, joins[:number], targets or Targets(), by, decisions)
        for number, joined in enumerate(joins)
    ]


def require_usable(joined: Joined) -> None:
    """Refuse a join from which no figure, or only misleading ones, can come."""
    scores, outcomes = joined.scores.sheet, joined.outcomes.sheet
    if not joined.labels.is_row_matched.any():
        shared = [key for key in KEYS if any(scores.column(key)) and key in outcomes.columns]
        cause = f"no {' or '.join(shared)} is in both" if shared else f"they share none of {', '.join(KEYS)}"
        raise FourviewError(f"no row of {outcomes.name} matches an exam of {scores.name}: {cause}")
    if (joined.outcomes.labels == 1).all() and not joined.outcomes.rules.unlisted_negative:
        raise FourviewError(
            f"{outcomes.name} lists cancers only; give --unlisted-negative if every other exam had none"
        )


def _validate(
    joined: Joined, earlier: Sequence[Joined], targets: Targets, by: Sequence[str], decisions: Sequence[str]
) -> Validation:
    comparisons = [*against_scores(joined, earlier, targets), *against_decisions(joined, decisions)]
    divided = {
        g.column: dict(_subgroups(joined, g, targets, g.column in by))
        for g in groupings(joined, by, decisions)
    }
    per_exam, flow = figures(joined.exams, targets), count_flow(joined)
    return Validation(
        scores=joined.scores.sheet.name,
        outcomes=joined.outcomes.sheet.name,
        exams=per_exam.count,
        cancers=per_exam.cancers,
        auc=per_exam.metrics["auc"].value if per_exam.metrics else None,
        demo=joined.scores.is_demo,
        models=joined.scores.models,
        warnings=list(_warnings(joined, flow, per_exam)),
        labelling=describe_labelling(joined),
        targets=targets,
        flow=flow,
        per_exam=per_exam,
        per_breast=figures(joined.breasts, targets),
        exam_curves=curves(joined.exams),
        breast_curves=curves(joined.breasts),
        subgroups={column: groups for column, groups in divided.items() if groups},
        comparisons=comparisons,
    )


def _subgroups(
    joined: Joined, grouping: Grouping, targets: Targets, is_named: bool
) -> Iterator[tuple[str, Subgroup]]:
    """Yield each group's name and figures, unless all the cases are in one that nobody asked for."""
    of_exams, of_breasts = grouping.numbers(joined.exams), grouping.numbers(joined.breasts)
    present = np.union1d(of_exams, of_breasts)
    if len(present) > 1 or is_named:
        for number in sorted(present, key=lambda number: number == 0):
            exams, breasts = joined.exams.take(of_exams == number), joined.breasts.take(of_breasts == number)
            yield (
                grouping.names[number],
                Subgroup(per_exam=figures(exams, targets), per_breast=figures(breasts, targets)),
            )


def _warnings(joined: Joined, flow: Flow, per_exam: Figures) -> Iterator[str]:
    left_out = sum(loss.cancers for loss in flow.losses if loss.stage == "left_out")
    for count, what in (
        (flow.unscored_cancers, "Exams with cancer that got no score, and are in no figure"),
        (
            flow.cancers_in_unscored_breasts,
            "Cancers in an unscored breast, whose exam counts with its other breast's score",
        ),
        (left_out, "Exams with a cancer, or a possible one, that are left out"),
        (flow.cancers_without_side, "Cancers with no side, which count per exam but not per breast"),
    ):
        if count:
            yield f"{what}: {count:,}."
    yield from flow.unused_cancer_warnings()
    if not per_exam.cancers:
        yield "No exam in the figures has cancer, so they say nothing of how cancers are found."
    elif per_exam.cancers < _FEW_CANCERS:
        yield f"With few cancers ({per_exam.cancers}), the figures and their intervals are rough."
    if np.isnan(joined.exams.flags).any():
        yield "Some scores have no flag, so there are no figures at a threshold."


def describe_labelling(joined: Joined) -> str:
    """Return how the labels were made, in words."""
    sheet, rules = joined.outcomes.sheet, joined.outcomes.rules
    keys = [
        key for key in (*KEYS, "study_date") if key in sheet.columns and any(joined.scores.sheet.column(key))
    ]
    sentences = [f"Rows are matched to exams by {', '.join(keys)}."]
    if "diagnosis_date" in sheet.columns:
        sentences.append(
            f"A cancer counts for the exams of the {rules.follow_up_months} months up to its diagnosis."
        )
    if not (column := joined.outcomes.label_column):
        which = "each row with a date of diagnosis" if "diagnosis_date" in sheet.columns else "every row"
        sentences.append(f"With no label column, {which} is a cancer.")
    elif column != "label":
        sentences.append(f"The labels are from the column {column}.")
    if rules.unlisted_negative:
        sentences.append("An exam or breast without a row has no cancer.")
    if rules.complete_until:
        sentences.append(f"Outcomes are complete until {rules.complete_until}.")
    if sheet.is_windows_1252:
        sentences.append("The sheet was read as Windows-1252; if a name looks wrong, save it as CSV UTF-8.")
    return " ".join(sentences)
