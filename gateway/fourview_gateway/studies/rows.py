"""Read a study's rows as facts, and write an outcome back to them."""

import json
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fourview.data.result_rows import age_of
from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.models.scoring import unscored
from fourview.result import Result, Selection
from fourview_gateway.outbound.pictures import HEAT_MAPS
from fourview_gateway.state.facts import identity_digest, load_image
from fourview_gateway.state.tables import AuditEvent, IssuedReport, Revision, Study
from fourview_gateway.studies import revisions
from fourview_gateway.studies.decide import (
    IGNORED,
    Arrival,
    Ignore,
    Keep,
    LastRevision,
    Outcome,
    Report,
    Retry,
    Revise,
    StudyFacts,
    Wait,
)


class UnknownStudyError(FourviewError):
    pass


def find_study(session: Session, study_uid: str) -> Study:
    if (study := session.scalar(select(Study).filter_by(uid=study_uid))) is None:
        raise UnknownStudyError("no such study")
    return study


def shown_result(study: Study, demo: bool) -> Result:
    """Return the result that the API shows. While it is in doubt, it has no scores."""
    selection = read_selection(study)
    last = Result.model_validate_json(study.revisions[-1].result) if study.revisions else None
    if last and not study.in_doubt:
        return revisions.current_result(last, selection)
    selection = revisions.only_selection(selection or last or Selection(study_uid=study.uid))
    if study.state == IGNORED:
        return unscored(selection, "the study holds no mammogram").model_copy(update={"revision": 0})
    waiting = unscored(selection, "waiting for images or for the model", demo)
    return waiting.model_copy(update={"status": "pending", "revision": last.revision if last else 0})


def read_study(study: Study, folder: Path, arriving: bool) -> StudyFacts:
    revision = None
    for last in study.revisions[-1:]:
        result = Result.model_validate_json(last.result)
        revision = LastRevision(
            result, last.scored_files, last.identity, last.complete, bool(last.report_uid)
        )
    return StudyFacts(
        uid=study.uid,
        images=[load_image(row, folder) for row in study.instances],
        last_arrival_at=study.last_image_at,
        arriving=arriving,
        in_doubt=study.in_doubt,
        rescore=study.rescore,
        revision=revision,
        selection=read_selection(study),
        failures=study.failures,
        failing_since=study.failing_since,
    )


def read_selection(study: Study) -> Selection | None:
    return Selection.model_validate_json(study.selection) if study.selection else None


def reopen(study: Study, outcome: Outcome, now: float) -> None:
    """Make the study due after an arrival or a user's request. If it is queueing, it keeps its place."""
    is_queueing = study.due_at is not None and study.due_at <= now and not study.lease
    study.state, study.settled_at = outcome.state, None
    study.last_image_at = min(study.last_image_at, now)  # the clock may have been set back since
    if not is_queueing:
        study.due_at = outcome.due_at
    if isinstance(outcome, Arrival) and not outcome.raises_doubt:
        return
    study.version += 1
    study.failures, study.failing_since, study.error = 0, None, None
    if isinstance(outcome, Arrival):
        study.in_doubt, study.rank = True, None
    else:
        study.rescore = True


def write_outcome(session: Session, study: Study, outcome: Outcome, now: float) -> None:
    study.state, study.due_at = outcome.state, outcome.due_at
    study.version += 1
    if isinstance(outcome, Retry):
        if outcome.counts:
            study.failures, study.error = study.failures + 1, outcome.reason
            study.failing_since = study.failing_since or now
        return

    study.failures, study.failing_since = 0, None
    match outcome:
        case Ignore(selection=selection):
            study.selection, study.in_doubt, study.rescore = selection.model_dump_json(), False, False
            study.error = None
        case Wait(exam=exam):
            study.selection = exam.selection(with_paths=False).model_dump_json()
            study.in_doubt, study.rank, study.error = True, None, None
            show_patients(study, exam.patients)
        case Keep():
            _keep(study, outcome)
        case Revise():
            _revise(session, study, outcome, now)
        case Report(result=result):
            study.revisions[-1].result = result.model_dump_json()
            _trust(study, result)


def show_patients(study: Study, patients: Sequence[Image]) -> None:
    """Put the first patient in the worklist, and keep all of them if there are several."""
    identity = patients[0].identity
    study.patient_id, study.patient_name = patients[0].patient_id, identity.name
    study.accession, study.study_date = identity.accession, identity.study_date
    study.age, study.manufacturer = age_of(patients[0]), patients[0].manufacturer
    study.device_model = patients[0].device_model
    named = [
        {"patient_id": image.patient_id}
        | {name: getattr(image.identity, name) for name in ("issuer", "name", "birth_date")}
        for image in patients
    ]
    study.conflict = json.dumps(named) if len(patients) > 1 else None


def _keep(study: Study, outcome: Keep) -> None:
    revision = study.revisions[-1]
    if outcome.exam:
        show_patients(study, outcome.exam.patients)
    if outcome.exam and outcome.rescored:
        revision.scored_files = revisions.digest(outcome.exam)
        revision.heat_maps = HEAT_MAPS.dump_json(outcome.rescored.heat_maps)
    result = Result.model_validate_json(revision.result)
    _trust(study, result)
    if outcome.selection.skipped != result.skipped:
        study.selection = revisions.only_selection(outcome.selection).model_dump_json()


def _revise(session: Session, study: Study, outcome: Revise, now: float) -> None:
    # Numbers go on after a deleted study's, so that a PACS shows the newest report last.
    issued = session.scalar(select(func.max(IssuedReport.number)).filter_by(study_uid=study.uid)) or 0
    number = 1 + max([issued, *(revision.number for revision in study.revisions)])
    for delivery in study.deliveries:
        if delivery.due_at is not None:
            delivery.due_at, delivery.error = None, f"replaced by revision {number}"
    study.shadows.clear()
    exam, result = outcome.exam, outcome.scored.result.model_copy(update={"revision": number})
    study.revisions.append(
        Revision(
            number=number,
            created_at=now,
            result=result.model_dump_json(),
            heat_maps=HEAT_MAPS.dump_json(outcome.scored.heat_maps),
            scored_files="" if outcome.error else revisions.digest(exam),
            complete=exam.complete or bool(outcome.error),
            identity=identity_digest(exam.patients[0]),
            identity_file=exam.patients[0].path.name,
        )
    )
    study.error = outcome.error
    show_patients(study, exam.patients)
    _trust(study, result)
    detail = f"revision {number}: {result.status}"
    session.add(AuditEvent(time=now, action="scored", actor="gateway", study_uid=study.uid, detail=detail))


def _trust(study: Study, result: Result) -> None:
    """Let the last revision's result be shown and sent."""
    study.selection, study.in_doubt, study.rescore = "", False, False
    percentiles = (breast.percentile for breast in result.breasts.values() if breast.percentile is not None)
    study.rank = max(percentiles, default=None)
    if study.revisions[-1].scored_files:
        study.error = None
    else:
        study.error = study.error or "scoring keeps failing"
