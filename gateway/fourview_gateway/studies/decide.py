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

    @property
    def was_given_up(self) -> bool:
        return not self.scored_files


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

    @property
    def needs_review(self) -> bool:
        return self.revision is None or self.in_doubt or self.rescore


@dataclass(frozen=True)
class Decode:
    images: Sequence[Image]


@dataclass(frozen=True)
class Score:
    images: Sequence[Image]


@dataclass(frozen=True)
class Outcome:
    state: State
    due_at: float | None  # when to decide again


@dataclass(frozen=True)
class Arrival(Outcome):
    """An object has come. One that may change the result puts it in doubt."""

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
    """The attempt has failed, for a reason that may pass."""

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
    """There is a new result."""

    exam: Exam
    scored: Scored
    error: str | None = None  # why some or all of the exam was given up


@dataclass(frozen=True)
class Report(Outcome):
    """The study is quiet, so its last revision gets a report."""

    result: Result
    with_pictures: bool


def on_arrival(image: Image, state: str | None, count: int, contradicts: bool, now: float) -> Arrival:
    """Return what a study's `count`-th object means for it, without a look at the others.

    `contradicts` says that the study has another object of this UID, or another Patient ID.
    """
    is_view = image.view is not None or (image.is_mammogram and image.cause == "unreadable")
    raises_doubt = is_view or image.is_other_view or bool(image.rejects) or contradicts
    # A look at a study costs more with each object, so it waits for a pause, unless an exam may be complete.
    may_complete = raises_doubt and len(View) <= count <= _USUAL_OBJECTS
    due_at = now if may_complete else now + _SOON + count / 1000
    is_ignored = state in (None, "ignored") and not image.is_mammogram
    return Arrival("ignored" if is_ignored else "receiving", due_at, raises_doubt)


def on_rescore(state: str, now: float) -> Outcome:
    return Outcome("ignored" if state == "ignored" else "receiving", now)


def decide(study: StudyFacts, cards: Cards, timing: Timing, now: float) -> Decode | Score | Outcome:
    """Return the next step or the outcome for a study that is due."""
    return _Situation(study, cards, timing, now).decide()


def retry(study: StudyFacts, mishap: Mishap, timing: Timing, now: float) -> Retry:
    state: State = "receiving" if study.needs_review else "scored"
    if mishap.engine_down:
        return Retry(state, now + _SOON, mishap.reason, counts=False)
    pause = back_off(study.failures + 1, timing.longest_retry_seconds)
    return Retry(state, now + pause, mishap.reason, counts=True)


@dataclass(frozen=True)
class _Situation:
    study: StudyFacts
    cards: Cards
    timing: Timing
    now: float

    def decide(self) -> Decode | Score | Outcome:
        study, revision = self.study, self.study.revision
        if not any(image.is_mammogram for image in study.images):
            if not (revision and revision.reported):
                return Ignore("ignored", None, assemble(study.uid, study.images).selection(with_paths=False))
        elif revision is None or study.needs_review:
            return self._review()
        if study.mishap:
            return retry(study, study.mishap, self.timing, self.now)
        if self.cards and (wanted := undecoded(study.images, accepted_kinds(self.cards))):
            return Decode(wanted)  # of a migrated study, which has no fingerprints yet

        selection = revisions.with_new_objects(study.selection or revision.result, study.images)
        if revision.reported or self._busy_until(revision.complete):
            return self._keep(revision, selection)
        result = revisions.current_result(revision.result, selection)
        return Report(_at_rest(revision), None, result, with_pictures=study.failures < FEWEST_ATTEMPTS)

    def _review(self) -> Decode | Score | Outcome:
        """Decide whether the study needs a new result."""
        study, cards = self.study, self.cards
        mishap = study.mishap if cards else Mishap("there is no model yet", engine_down=True)
        if mishap and (mishap.engine_down or not self._has_failed_for_hours()):
            return retry(study, mishap, self.timing, self.now)
        if not mishap and (wanted := undecoded(study.images, accepted_kinds(cards))):
            return Decode(wanted)

        old = study.revision.result if study.revision else None
        images = revisions.without_replaced_files(study.images, old, cards)
        exam = assemble_for(study.uid, images, cards)
        error = mishap.reason if mishap else _temporary_fault(exam)
        if error and not self._has_failed_for_hours():
            return retry(study, Mishap(error), self.timing, self.now)

        scored = study.scored
        standing = revisions.outlasts_retention(old, exam, images, cards) if old else None
        if mishap:
            reason = f"scoring keeps failing: {error}"
            scored = Scored(unscored(exam.selection(with_paths=False), reason, is_demo(cards)), [])
        elif standing:
            scored = Scored(standing, [])

        if (revision := study.revision) and revision.identity == identity_digest(exam.patients[0]):
            if standing:
                return self._keep_after_retention(revision, standing, exam)
            if self._is_still_right(revision, exam, scored, error):
                return self._keep(revision, exam.selection(with_paths=False), exam, None if error else scored)
        until = self._busy_until(exam.complete)
        if until and not exam.complete:
            return Wait("receiving", until, exam)
        return Revise("scored", until or self.now, exam, scored, error) if scored else Score(images)

    def _is_still_right(
        self, revision: LastRevision, exam: Exam, scored: Scored | None, error: str | None
    ) -> bool:
        """Compare the results if the exam has been scored, and else the files."""
        if scored:
            is_same = revisions.says_the_same(scored.result, revision.result)
            return is_same and bool(error) == revision.was_given_up
        is_same = revision.scored_files == revisions.digest(exam) and revisions.covers(exam, revision.result)
        return is_same and not self.study.rescore

    def _keep(
        self,
        revision: LastRevision,
        selection: Selection,
        exam: Exam | None = None,
        rescored: Scored | None = None,
    ) -> Keep:
        if revision.reported:
            return Keep(_at_rest(revision), None, selection, exam, rescored)
        return Keep("scored", self._busy_until(revision.complete) or self.now, selection, exam, rescored)

    def _keep_after_retention(self, revision: LastRevision, standing: Result, exam: Exam) -> Keep:
        """Hold on to the files that have come late for a while, since the rest may be on its way again."""
        has_files = any(image.view and not image.unavailable for image in self.study.images)
        if revision.reported and has_files and (until := self._busy_until(exam.complete)):
            return Keep("receiving", until, standing, exam)
        return self._keep(revision, standing, exam)

    def _busy_until(self, complete: bool) -> float | None:
        """Return when to look again, or None if the study has been quiet for long enough."""
        wait = self.timing.quiet_seconds if complete else self.timing.incomplete_seconds
        if (until := self.study.last_arrival_at + wait) > self.now:
            return until
        return self.now + _SOON if self.study.arriving else None

    def _has_failed_for_hours(self) -> bool:
        if self.study.failing_since is None or self.study.failures + 1 < FEWEST_ATTEMPTS:
            return False
        return self.now - self.study.failing_since >= 3600 * self.timing.give_up_hours


def _at_rest(revision: LastRevision) -> State:
    return "set_aside" if revision.was_given_up else "reported"


def _temporary_fault(exam: Exam) -> str | None:
    """Return why an image that matters cannot be read at present, if one cannot."""
    faults = (image.unavailable for image in exam.skipped if image.cause not in ("rejected", "replaced"))
    return next((fault.reason for fault in faults if fault and fault.cause == "temporary"), None)
