"""Upload a site's outcomes, and judge the stored scores against them as `fourview validate` does."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from pydantic import Field
from sqlalchemy import delete, select

from fourview.data.dates import DateOrder, read_dates
from fourview.data.result_rows import real_date
from fourview.data.sheets import Sheet
from fourview.errors import FourviewError
from fourview.evaluation.figures import Targets
from fourview.evaluation.join import Joined, join
from fourview.evaluation.labels import label_exams
from fourview.evaluation.outcomes import OutcomeRules, Outcomes, read_outcomes
from fourview.evaluation.report import render_report
from fourview.evaluation.scores import read_scores
from fourview.evaluation.validation import Validation, require_usable, validate
from fourview.types import Frozen
from fourview_gateway.state.tables import OutcomeSheet, Study
from fourview_gateway.studies.decide import IGNORED
from fourview_gateway.web.records import Search
from fourview_gateway.web.services import Actor, Injected, Services
from fourview_gateway.web.tables import live_row, shadow_row

router = APIRouter()

_LARGEST_SHEET = 100 * 2**20
_WORKBOOK_SUFFIXES = {b"PK\x03\x04": ".xlsx", b"\xd0\xcf\x11\xe0": ".xls"}  # by their first bytes
_REPORT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_PARAMETERS = {  # in place of the command's options, which messages name
    "--unlisted-negative": "unlisted_negative=true with the upload",
    "--date-order dmy or mdy": "date_order=dmy or mdy with the upload",
}

_Rows = Sequence[dict[str, Any]]


class SheetRules(Frozen):
    unlisted_negative: bool = Field(False, description="An exam or breast without a row has no cancer")
    follow_up_months: int = Field(12, ge=1, le=1200, description="A cancer counts for exams this long before")
    complete_until: date | None = Field(
        None, description="Leave out exams whose follow-up ends after this day"
    )
    date_order: DateOrder | None = Field(None, description="For dates such as 03/04/2025")


class ReportOptions(Frozen):
    since: date | None = Field(None, description="The first study date")
    until: date | None = Field(None, description="The last study date")
    by: list[str] = Field([], description="Further columns to give the figures by")
    recall_rate: float = Field(0.1, ge=0.001, le=1)
    specificity: float = Field(0.9, ge=0.001, le=1)
    sensitivity: float = Field(0.95, ge=0.001, le=1)


class SheetSummary(Frozen):
    rows: int
    cancers: int


@router.put("/api/outcomes")
async def upload_outcomes(
    gateway: Injected, actor: Actor, rules: Annotated[SheetRules, Query()], request: Request
) -> SheetSummary:
    """Take the body, a CSV or Excel sheet, in place of any earlier outcomes."""
    sheet = bytearray()
    async for piece in request.stream():
        sheet += piece
        if len(sheet) > _LARGEST_SHEET:
            raise HTTPException(413, f"the sheet is over the limit of {_LARGEST_SHEET // 2**20} MB")
    return await run_in_threadpool(_store, gateway, actor, bytes(sheet), rules)


@router.delete("/api/outcomes", status_code=204)
def delete_outcomes(gateway: Injected, actor: Actor) -> None:
    """Remove the uploaded outcomes."""
    with gateway.records.database.write() as session:
        session.execute(delete(OutcomeSheet))
        gateway.audit.add(session, "outcomes deleted", actor)


@router.get("/api/validation")
def validation(
    gateway: Injected, actor: Actor, options: Annotated[ReportOptions, Query()]
) -> list[Validation]:
    """The live scores' figures against the uploaded outcomes, and then each shadow version's."""
    with gateway.records.database.read() as session:
        if (stored := session.scalar(select(OutcomeSheet))) is None:
            raise FourviewError("there are no outcomes yet; upload a sheet with PUT /api/outcomes")
    outcomes = _read(gateway, stored.sheet, SheetRules.model_validate_json(stored.rules))

    live, shadows = [], defaultdict(list)
    for page in gateway.records.pages(Search(since=options.since, until=options.until), actor):
        for study in page:
            live.append(live_row(study))
            for shadow in study.shadows:
                shadows[f"{shadow.model} version {shadow.model_version} in shadow"].append(
                    shadow_row(study, shadow)
                )
    if not live:
        raise FourviewError("no stored study has a date in that range")
    with _in_http_terms():
        joins = _join(gateway, outcomes, live, dict(shadows))
        require_usable(joins[0])
    targets = Targets(**options.model_dump(include={"recall_rate", "specificity", "sensitivity"}))
    return validate(joins, targets, options.by)


@router.get("/api/validation.html", response_class=HTMLResponse)
def validation_report(
    gateway: Injected, actor: Actor, options: Annotated[ReportOptions, Query()]
) -> HTMLResponse:
    """The same figures as one self-contained page, which names no patient."""
    report = render_report(validation(gateway, actor, options))
    return HTMLResponse(report, headers={"Content-Security-Policy": _REPORT_POLICY})


def _join(gateway: Services, outcomes: Outcomes, live: _Rows, shadows: dict[str, _Rows]) -> list[Joined]:
    """Return each set of rows with its labels, which are made among all stored studies.

    Among only some, a patient's cancer could fall on the wrong one of her exams.
    """
    stored = select(Study.uid, Study.patient_id, Study.accession, Study.study_date)
    with gateway.records.database.read() as session:
        ids = {uid: cells for uid, *cells in session.execute(stored.where(Study.state != IGNORED))}
    names = "patient_id", "accession", "study_date"
    ids |= {row["study_uid"]: [row[name] for name in names] for row in live}  # even if deleted meanwhile
    exams = Sheet.of(
        "the stored studies",
        (
            {"study_id": uid, "patient_id": patient, "accession": accession, "study_date": real_date(day)}
            for uid, (patient, accession, day) in ids.items()
        ),
    )
    labels = label_exams(exams, read_dates(exams, "study_date"), outcomes)
    places = {uid: place for place, uid in enumerate(ids)}
    return [
        join(read_scores(rows, name), outcomes, labels.take(np.array([places[r["study_uid"]] for r in rows])))
        for name, rows in {"the live models": live, **shadows}.items()
    ]


@contextmanager
def _in_http_terms() -> Iterator[None]:
    """Make an error name the upload's parameters, where it would name the command's options."""
    try:
        yield
    except FourviewError as error:
        message = str(error)
        for option, parameter in _PARAMETERS.items():
            message = message.replace(option, parameter)
        raise FourviewError(message) from None


def _store(gateway: Services, actor: str, sheet: bytes, rules: SheetRules) -> SheetSummary:
    try:
        labels = _read(gateway, sheet, rules).labels
    except FourviewError as error:
        raise HTTPException(422, str(error)) from None
    with gateway.records.database.write() as session:
        session.execute(delete(OutcomeSheet))
        session.add(OutcomeSheet(sheet=sheet, rules=rules.model_dump_json()))
        gateway.audit.add(session, "outcomes uploaded", actor, f"{len(labels)} rows")
    return SheetSummary(rows=len(labels), cancers=int((labels == 1).sum()))


def _read(gateway: Services, sheet: bytes, rules: SheetRules) -> Outcomes:
    """Read the sheet through a temporary file in the state folder, where patient data belongs."""
    with tempfile.TemporaryDirectory(dir=gateway.settings.state) as folder, _in_http_terms():
        (path := Path(folder) / f"outcomes{_WORKBOOK_SUFFIXES.get(sheet[:4], '')}").write_bytes(sheet)
        try:
            outcomes = read_outcomes(path, OutcomeRules(**dict(rules)))
        except FourviewError as error:
            raise FourviewError(str(error).replace(str(path), "the outcomes")) from None
    return replace(outcomes, sheet=replace(outcomes.sheet, name="the outcomes"))
