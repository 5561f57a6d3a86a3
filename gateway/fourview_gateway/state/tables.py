"""The gateway's tables. Times are seconds since the epoch. Every change needs a migration."""

from sqlalchemy import ForeignKey, Index, UniqueConstraint, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from fourview_gateway.state.sqlite import CASELESS_TEXT, NEVER_REUSE_IDS, due_index


class Table(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class Work(Table):
    """A row that a worker leases when it is due."""

    __abstract__ = True

    due_at: Mapped[float | None]  # unset while there is nothing to do
    lease: Mapped[str | None]  # a token that names the present lease
    leased_until: Mapped[float | None]
    failures: Mapped[int] = mapped_column(default=0)  # in a row
    error: Mapped[str | None]


class Study(Work):
    __tablename__ = "studies"
    __table_args__ = (
        due_index("studies_due", "backfill"),
        Index("studies_state_rank", "state", "rank"),
        NEVER_REUSE_IDS,  # logs name a study by its id
    )

    uid: Mapped[str] = mapped_column(unique=True)
    state: Mapped[str] = mapped_column(index=True)  # as `decide` has chosen it
    backfill: Mapped[bool] = mapped_column(default=False)
    patient_id: Mapped[str] = mapped_column(CASELESS_TEXT, index=True, default="")
    patient_name: Mapped[str] = mapped_column(CASELESS_TEXT, index=True, default="")
    accession: Mapped[str] = mapped_column(CASELESS_TEXT, index=True, default="")
    study_date: Mapped[str] = mapped_column(default="")
    age: Mapped[int | None]
    manufacturer: Mapped[str] = mapped_column(default="")
    device_model: Mapped[str] = mapped_column(default="")
    conflict: Mapped[str | None]  # the patients, as JSON, if there are several
    last_image_at: Mapped[float]
    arrivals: Mapped[int] = mapped_column(default=0)
    version: Mapped[int] = mapped_column(default=0)  # rises with each change that makes work in hand stale
    in_doubt: Mapped[bool] = mapped_column(default=False)  # the result is neither shown nor sent
    rescore: Mapped[bool] = mapped_column(default=False)  # a user has asked for it
    failing_since: Mapped[float | None]
    selection: Mapped[str] = mapped_column(default="")  # as JSON, if newer than the last revision's
    rank: Mapped[float | None] = mapped_column(index=True)  # the higher breast's percentile
    settled_at: Mapped[float | None] = mapped_column(index=True)  # retention counts from here

    instances: Mapped[list["Instance"]] = relationship(order_by="Instance.id", cascade="all, delete-orphan")
    revisions: Mapped[list["Revision"]] = relationship(
        order_by="Revision.number", back_populates="study", cascade="all, delete-orphan"
    )
    shadows: Mapped[list["ShadowScore"]] = relationship(
        order_by="ShadowScore.id", back_populates="study", cascade="all, delete-orphan"
    )

    @property
    def deliveries(self) -> list["Delivery"]:
        return [delivery for revision in self.revisions for delivery in revision.deliveries]

    def has_files(self, session: Session) -> bool:
        return (
            session.scalar(select(Instance.id).filter_by(study_id=self.id, removed=False).limit(1))
            is not None
        )

    def settle(self, now: float) -> None:
        """Start the retention period, if nothing is left to do, to mend or to deliver."""
        if self.due_at is None and not self.error and all(row.due_at is None for row in self.deliveries):
            self.settled_at = self.settled_at or now


class Instance(Table):
    """A received object. The row outlives the file, and its id is the order of arrival."""

    __tablename__ = "instances"
    __table_args__ = (Index("instances_by_uid", "study_id", "sop_uid"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    sop_uid: Mapped[str]
    digest: Mapped[str]  # of the bytes received; empty if they are unknown
    file: Mapped[str] = mapped_column(unique=True)
    removed: Mapped[bool] = mapped_column(default=False)  # by retention
    facts: Mapped[str]  # an Image, as JSON
    attributes: Mapped[str] = mapped_column(deferred=True, default="{}")  # for reports to copy, as JSON


class Revision(Table):
    __tablename__ = "revisions"
    __table_args__ = (UniqueConstraint("study_id", "number"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    number: Mapped[int]
    created_at: Mapped[float]
    scored_files: Mapped[str]  # a digest of the exam; empty if scoring kept failing
    complete: Mapped[bool]
    identity: Mapped[str]  # a digest of whose result it is
    identity_file: Mapped[str]  # the instance that its report copies the patient from
    result: Mapped[str]  # as JSON
    report_uid: Mapped[str | None]  # unset until the study is quiet
    report: Mapped[bytes | None] = mapped_column(deferred=True)
    heat_maps: Mapped[bytes] = mapped_column(deferred=True, default=b"[]")  # JSON
    capture: Mapped[bytes | None] = mapped_column(deferred=True)  # the heat maps as a DICOM image

    study: Mapped[Study] = relationship(back_populates="revisions")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="revision", cascade="all, delete-orphan"
    )


class IssuedReport(Table):
    """A report that a PACS may hold. It outlives a deleted study, so that a later report can replace it."""

    __tablename__ = "issued_reports"

    study_uid: Mapped[str] = mapped_column(index=True)
    number: Mapped[int]  # of its revision
    series_uid: Mapped[str]  # empty if unknown
    sop_uid: Mapped[str]  # likewise


class Delivery(Work):
    __tablename__ = "deliveries"
    __table_args__ = (
        UniqueConstraint("revision_id", "destination"),
        due_index("deliveries_due", "destination"),
        NEVER_REUSE_IDS,  # a send in flight must not meet another report under its id
    )

    revision_id: Mapped[int] = mapped_column(ForeignKey("revisions.id"))
    destination: Mapped[str]
    delivered_at: Mapped[float | None]

    revision: Mapped[Revision] = relationship(back_populates="deliveries")


class ShadowScore(Work):
    """What a shadow model makes of a study's last revision."""

    __tablename__ = "shadow_scores"
    __table_args__ = (due_index("shadow_scores_due"), NEVER_REUSE_IDS)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    model: Mapped[str]
    version: Mapped[str]
    demo: Mapped[bool]
    breasts: Mapped[str | None]  # as JSON
    agrees: Mapped[bool | None]  # with the live flags

    study: Mapped[Study] = relationship(back_populates="shadows")


class OutcomeSheet(Table):
    """The outcomes as they were last uploaded."""

    __tablename__ = "outcome_sheets"

    sheet: Mapped[bytes]
    rules: Mapped[str]  # for reading it, as JSON


class Backfill(Table):
    __tablename__ = "backfills"

    study_uid: Mapped[str] = mapped_column(unique=True)
    pulled: Mapped[bool] = mapped_column(default=False)


class AuditEvent(Table):
    __tablename__ = "audit"

    time: Mapped[float]
    action: Mapped[str]
    actor: Mapped[str]
    study_uid: Mapped[str] = mapped_column(index=True, default="")
    detail: Mapped[str] = mapped_column(default="")
