"""Format 2: leases, all of an object's facts in its row, a result stored once, and the issued reports."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import context, op
from pydicom import Dataset, dcmread

from fourview.dicom.describe import describe_header, read_header
from fourview.dicom.image import Image
from fourview_gateway.state.facts import Attributes, dump_image, identity_digest, parse_image, read_attributes

revision = "0002"
down_revision = "0001"

_NEW_FACTS = ("modality", "exposed_at", "age", "manufacturer", "device_model")
_SELECTION = ("study_uid", "views", "skipped", "notes")


def upgrade() -> None:
    _change_tables()
    for study_id in _run("SELECT id FROM studies").scalars().all():
        _convert_study(_run("SELECT * FROM studies WHERE id = :id", id=study_id).one())
    _number_deleted_studies()


def _change_tables() -> None:
    for table, old, new in (
        ("studies", "generation", "version"),
        ("studies", "result", "selection"),
        ("instances", "description", "facts"),
        ("revisions", "basis", "scored_files"),
    ):
        op.alter_column(table, old, new_column_name=new)
    for table in ("studies", "deliveries"):
        op.add_column(table, sa.Column("lease", sa.String()))
        op.add_column(table, sa.Column("leased_until", sa.Double()))
    op.add_column("studies", sa.Column("conflict", sa.String()))
    op.add_column("studies", sa.Column("failing_since", sa.Double()))
    op.add_column("studies", sa.Column("arrivals", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("studies", sa.Column("in_doubt", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("studies", sa.Column("rescore", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("instances", sa.Column("attributes", sa.String(), nullable=False, server_default="{}"))
    op.drop_index("ix_instances_study_id", "instances")
    op.create_index("instances_by_uid", "instances", ["study_id", "sop_uid"])
    op.create_table(
        "issued_reports",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("study_uid", sa.String(), nullable=False, index=True),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("series_uid", sa.String(), nullable=False),
        sa.Column("sop_uid", sa.String(), nullable=False),
    )


def _convert_study(study: Any) -> None:
    revisions = _run(
        "SELECT id, number, identity_file, result, report_uid, report FROM revisions"
        " WHERE study_id = :id ORDER BY number",
        id=study.id,
    ).all()
    last_report = Dataset()
    for issued in (row for row in revisions if row.report_uid):
        last_report = dcmread(io.BytesIO(issued.report))
        _add_issued(study.uid, issued.number, str(last_report.SeriesInstanceUID), issued.report_uid)

    images = _convert_instances(study, last_report)
    has_mammogram = any(image.is_mammogram for image in images.values())
    for row in revisions:
        identity = identity_digest(images[row.identity_file])
        _run("UPDATE revisions SET identity = :identity WHERE id = :id", id=row.id, identity=identity)
        if row != revisions[-1]:
            _cancel_deliveries(row.id, f"replaced by revision {revisions[-1].number}")
        elif not has_mammogram:
            _cancel_deliveries(row.id, "the study holds no mammogram")

    shown = json.loads(study.selection)
    is_in_revision = revisions and shown == json.loads(revisions[-1].result)
    _run(
        "UPDATE studies SET selection = :selection, arrivals = :arrivals, in_doubt = :doubt WHERE id = :id",
        id=study.id,
        selection="" if is_in_revision else json.dumps({name: shown[name] for name in _SELECTION}),
        arrivals=len(images),
        doubt=study.state == "receiving",
    )
    # A study with files needs their fingerprints before retention. One set aside may lack its report.
    has_files = _run("SELECT 1 FROM instances WHERE study_id = :id AND NOT removed", id=study.id).first()
    if study.due_at is None and has_files:
        _run(
            "UPDATE studies SET due_at = last_image_at, backfill = :yes WHERE id = :id", id=study.id, yes=True
        )


def _cancel_deliveries(revision_id: int, why: str) -> None:
    cancel = (
        "UPDATE deliveries SET due_at = NULL, error = :why WHERE revision_id = :id AND due_at IS NOT NULL"
    )
    _run(cancel, id=revision_id, why=why)


def _convert_instances(study: Any, last_report: Dataset) -> dict[str, Image]:
    """Add each object's patient from its file or, after retention, from the report. Return them by file."""

    def read(header: Dataset) -> tuple[Attributes, Image]:
        return read_attributes(header), describe_header(Path(), header)

    reported, images = read(last_report), {}
    for row in _run("SELECT * FROM instances WHERE study_id = :id", id=study.id).all():
        image, path = parse_image(row.facts), context.config.attributes["folder"] / "images" / row.file
        attributes: Attributes = {}
        found = None
        if path.exists():
            attributes, found = read(read_header(path)[0])
            image = replace(image, **{name: getattr(found, name) for name in _NEW_FACTS})
        elif image.patient_id == reported[1].patient_id:
            attributes, found = reported
        if found:
            image = replace(image, identity=found.identity)
        _run(
            "UPDATE instances SET facts = :facts, attributes = :attributes WHERE id = :id",
            id=row.id,
            facts=dump_image(image),
            attributes=json.dumps(attributes),
        )
        images[row.file] = image
    return images


def _number_deleted_studies() -> None:
    """Only the audit record still knows how many revisions a deleted study had."""
    scored = _run(
        "SELECT study_uid, detail FROM audit WHERE action = 'scored'"
        " AND study_uid NOT IN (SELECT uid FROM studies)"
    )
    for event in scored.all():
        _add_issued(event.study_uid, int(re.findall(r"\d+", event.detail)[0]), "", "")


def _add_issued(study_uid: str, number: int, series_uid: str, sop_uid: str) -> None:
    _run(
        "INSERT INTO issued_reports (study_uid, number, series_uid, sop_uid) VALUES (:a, :b, :c, :d)",
        a=study_uid,
        b=number,
        c=series_uid,
        d=sop_uid,
    )


def _run(statement: str, **values: object) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), values)
