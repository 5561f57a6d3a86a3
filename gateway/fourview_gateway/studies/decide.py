"""The one place that chooses what happens to a study next. Nothing here touches a disk, socket or clock.

    ignored -> receiving -> scored -> reported, or set_aside after hours of failures

`decide` answers with a step or with an outcome. After a step (`Decode`, `Score`) the worker asks again, with
what it has learnt. An outcome is written in one transaction. Any new object leads back to `receiving`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from fourview.dicom.image import Image
from fourview.exams.exam import Exam, assemble
from fourview.exams.preparation import undecoded
from fourview.models.engine import Cards
from fourview.models.scoring import Scored, accepted_kinds, assemble_for, is_demo, unscored
from fourview.result import Result, Selection
from fourview.system.retry import back_off
from fourview.types import View
from fourview_gateway.state.facts import identity_digest
from fourview_gateway.studies import revisions

State = Literal["ignored", "receiving", "scored", "reported", "set_aside"]
IGNORED: State = "ignored"
SET_ASIDE: State = "set_aside"

FEWEST_ATTEMPTS = 5  # before giving up, however long they took
_SOON = 0.25
_USUAL_OBJECTS = 32


class Timing(Protocol):
    @property
    def quiet_seconds(self) -> float: ...
    @property
    def incomplete_seconds(self) -> float: ...
    @property
    def longest_retry_seconds(self) -> float: ...
    @property
    def give_up_hours(self) -> float: ...


@dataclass(frozen=True)
class LastRevision:
    result: Result
    scored_files: str  # empty if scoring kept failing
    identity: str
    complete: bool
    reported: bool


@dataclass(frozen=True)
class Mishap:
    """Why this attempt has failed."""

    reason: str
    engine_down: bool = False  # then any study would have failed


@dataclass(frozen=True)
class StudyFacts:
    uid: str
    images: Sequence[Image]
    last_arrival_at: float
    arriving: bool = False  # a transfer is in progress
    in_doubt: bool = False
    rescore: bool = False
    revision: LastRevision | None = None
    selection: Selection | None = None  # if newer than the revision's
    failures: int = 0
    failing_since: float | None = None
    scored: Scored | None = None  # by this attempt
    mishap: Mishap | None = None


@dataclass(frozen=True)
class Decode:
    images: Sequence[Image]


@dataclass(frozen=True)
class Score:
    pass


@dataclass(frozen=True)
class Outcome:
    state: State
    due_at: float | None  # when to decide again


@dataclass(frozen=True)
class Arrival(Outcome):
    raises_doubt: bool


@dataclass(frozen=True)
class Ignore(Outcome):
    """There is no mammogram, so there is no report."""

    selection: Selection


@dataclass(frozen=True)
class Wait(Outcome):
    """The exam is incomplete, and more may come."""

    exam: Exam


@dataclass(frozen=True)
class Retry(Outcome):
    reason: str
    counts: bool  # towards giving up


@dataclass(frozen=True)
class Keep(Outcome):
    """The last revision is still right. With `rescored`, it now rests on other files."""

    selection: Selection
    exam: Exam | None = None
    rescored: Scored | None = None


@dataclass(frozen=True)
class Revise(Outcome):
    exam: Exam
    scored: Scored
    error: str | None = None  # why some or all of the exam was given up


@dataclass(frozen=True)
class Report(Outcome):
    result: Result
    with_pictures: bool


def on_arrival(image: Image, state: str | None, count: int, contradicts: bool, now: float) -> Arrival:
    """Return what a study's `count`-th object means for it, without a look at the others.

    `contradicts` says that the study has another object of this UID, or another Patient ID.
    """
    is_view = image.is_mammogram and (not image.reason or image.cause in ("view", "label"))
    raises_doubt = is_view or bool(image.rejects) or contradicts
    # A look at a study costs more with each object, so it waits for a pause, unless an exam may be complete.
    may_complete = raises_doubt and len(View) <= count <= _USUAL_OBJECTS
    due_at = now if may_complete else now + _SOON + count / 1000
    is_ignored = state in (None, "ignored") and not image.is_mammogram
    return Arrival("ignored" if is_ignored else "receiving", due_at, raises_doubt)


def on_rescore(state: str, now: float) -> Outcome:
    return Outcome("ignored" if state == "ignored" else "receiving", now)


def decide(study: StudyFacts, cards: Cards, timing: Timing, now: float) -> Decode | Score | Outcome:
    revision = study.revision
    if not any(image.is_mammogram for image in study.images):
        if not (revision and revision.reported):
            return Ignore("ignored", None, assemble(study.uid, study.images).selection(with_paths=False))
    elif revision is None or study.in_doubt or study.rescore:
        return _review(study, cards, timing, now)
    if study.mishap:
        return _retry("scored", study, study.mishap, timing, now)

    selection = revisions.with_new_objects(study.selection or revision.result, study.images)
    if revision.reported or _busy_until(study, revision.complete, timing, now):
        return _keep(study, revision, selection, timing, now)
    result = revisions.current_result(revision.result, selection)
    return Report(_at_rest(revision), None, result, with_pictures=study.failures < FEWEST_ATTEMPTS)


def _review(study: StudyFacts, cards: Cards, timing: Timing, now: float) -> Decode | Score | Outcome:
    """Decide whether the study needs a new result."""
    mishap = study.mishap if cards else Mishap("there is no model yet", engine_down=True)
    if mishap and (mishap.engine_down or not _gives_up(study, timing, now)):
        return _retry("receiving", study, mishap, timing, now)
    if not mishap and (images := undecoded(study.images, accepted_kinds(cards))):
        return Decode(images)

    exam = assemble_for(study.uid, study.images, cards)
    trouble = mishap.reason if mishap else _temporary_fault(exam)
    if trouble and not _gives_up(study, timing, now):
        return _retry("receiving", study, Mishap(trouble), timing, now)

    selection, until = exam.selection(with_paths=False), _busy_until(study, exam.complete, timing, now)
    revision = study.revision
    same_patient = revision is not None and revision.identity == identity_digest(exam.patients[0])
    scored = study.scored
    if mishap:
        scored = Scored(unscored(selection, f"scoring keeps failing: {trouble}", is_demo(cards)), [])
    elif revision and (standing := revisions.outlasts_retention(revision.result, exam, study.images, cards)):
        has_files = any(image.view and not image.unavailable for image in study.images)
        if same_patient and until and has_files:  # keep those: the rest may be on its way again
            return Keep("receiving", until, standing, exam)
        if same_patient:
            return _keep(study, revision, standing, timing, now, exam)
        scored = Scored(standing, [])
    elif revision and same_patient and not study.rescore and revision.scored_files == revisions.digest(exam):
        return _keep(study, revision, selection, timing, now, exam)

    if until and not exam.complete:
        return Wait("receiving", until, exam)
    if scored is None:
        return Score()
    if revision and same_patient and revisions.says_the_same(scored.result, revision.result):
        was_given_up = not revision.scored_files
        if was_given_up == bool(trouble):
            return _keep(study, revision, selection, timing, now, exam, None if trouble else scored)
    return Revise("scored", until or now, exam, scored, trouble or None)


def _keep(
    study: StudyFacts,
    revision: LastRevision,
    selection: Selection,
    timing: Timing,
    now: float,
    exam: Exam | None = None,
    rescored: Scored | None = None,
) -> Keep:
    if revision.reported:
        return Keep(_at_rest(revision), None, selection, exam, rescored)
    return Keep(
        "scored", _busy_until(study, revision.complete, timing, now) or now, selection, exam, rescored
    )


def _at_rest(revision: LastRevision) -> State:
    return "reported" if revision.scored_files else "set_aside"


def _busy_until(study: StudyFacts, complete: bool, timing: Timing, now: float) -> float | None:
    """Return when to look again, or None if the study has been quiet for long enough."""
    until = study.last_arrival_at + (timing.quiet_seconds if complete else timing.incomplete_seconds)
    if until > now:
        return until
    return now + _SOON if study.arriving else None


def _retry(state: State, study: StudyFacts, mishap: Mishap, timing: Timing, now: float) -> Retry:
    if mishap.engine_down:
        return Retry(state, now + _SOON, mishap.reason, counts=False)
    pause = back_off(study.failures + 1, timing.longest_retry_seconds)
    return Retry(state, now + pause, mishap.reason, counts=True)


def _gives_up(study: StudyFacts, timing: Timing, now: float) -> bool:
    if study.failing_since is None or study.failures + 1 < FEWEST_ATTEMPTS:
        return False
    return now - study.failing_since >= 3600 * timing.give_up_hours


def _temporary_fault(exam: Exam) -> str:
    """Return why an image that matters cannot be read at present, or ""."""
    faults = (image.unavailable for image in exam.skipped if image.cause not in ("rejected", "replaced"))
    return next((fault.reason for fault in faults if fault and fault.cause == "temporary"), "")
