"""The gateway's tables. Times are seconds since the epoch. Every change needs a migration."""

import time
from typing import Literal

from sqlalchemy import ForeignKey, Index, String, UniqueConstraint, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from fourview.result import Result

State = Literal["receiving", "scored", "reported", "set_aside"]
_SEARCHABLE = String(collation="NOCASE")


class Table(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class Study(Table):
    """receiving -> scored -> reported. A new image starts it over; repeated failure sets it aside."""

    __tablename__ = "studies"
    __table_args__ = (
        Index("studies_due", "backfill", "due_at", sqlite_where=text("due_at IS NOT NULL")),
        Index("studies_state_rank", "state", "rank"),
        {"sqlite_autoincrement": True},  # logs name a study by its id
    )

    uid: Mapped[str] = mapped_column(unique=True)
    state: Mapped[State] = mapped_column(String, index=True, default="receiving")
    backfill: Mapped[bool] = mapped_column(default=False)
    patient_id: Mapped[str] = mapped_column(_SEARCHABLE, index=True, default="")
    patient_name: Mapped[str] = mapped_column(_SEARCHABLE, index=True, default="")
    accession: Mapped[str] = mapped_column(_SEARCHABLE, index=True, default="")
    study_date: Mapped[str] = mapped_column(default="")
    last_image_at: Mapped[float] = mapped_column(default=time.time)
    generation: Mapped[int] = mapped_column(
        default=0
    )  # rises with each change, so that stale work is dropped
    due_at: Mapped[float | None]  # when the pipeline looks next
    failures: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    result: Mapped[str]  # what the API shows, as JSON
    rank: Mapped[float | None] = mapped_column(index=True)  # the higher breast's percentile
    settled_at: Mapped[float | None] = mapped_column(index=True)  # retention counts from here

    instances: Mapped[list["Instance"]] = relationship(order_by="Instance.id", cascade="all, delete-orphan")
    revisions: Mapped[list["Revision"]] = relationship(
        order_by="Revision.number", back_populates="study", cascade="all, delete-orphan"
    )

    def restart(self, after: float = 0) -> None:
        """Have the pipeline look at the study afresh, keeping any earlier place in the queue."""
        due = time.time() + after
        self.state, self.failures, self.error, self.settled_at = "receiving", 0, None, None
        self.due_at = min(self.due_at or due, due)
        self.generation += 1

    def show(self, result: Result) -> None:
        self.result = result.model_dump_json()
        self.rank = max(
            (b.percentile for b in result.breasts.values() if b.percentile is not None), default=None
        )

    def settle(self) -> None:
        """Start the retention clock, if the study is reported and every report has been delivered."""
        waiting = any(delivery.due_at for revision in self.revisions for delivery in revision.deliveries)
        if self.state == "reported" and not waiting:
            self.settled_at = time.time()


class Instance(Table):
    __tablename__ = "instances"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    sop_uid: Mapped[str]
    digest: Mapped[str]  # of the bytes received
    file: Mapped[str] = mapped_column(unique=True)
    removed: Mapped[bool] = mapped_column(default=False)  # by retention
    description: Mapped[str]  # an Image, as JSON


class Revision(Table):
    __tablename__ = "revisions"
    __table_args__ = (UniqueConstraint("study_id", "number"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    number: Mapped[int]
    created_at: Mapped[float] = mapped_column(default=time.time)
    basis: Mapped[str]  # names the files that were scored
    complete: Mapped[bool]
    identity: Mapped[str]  # a digest
    identity_file: Mapped[str]
    result: Mapped[str]
    report_uid: Mapped[str | None]  # unset until the study is quiet
    report: Mapped[bytes | None] = mapped_column(deferred=True)
    heat_maps: Mapped[bytes] = mapped_column(deferred=True, default=b"[]")  # JSON
    capture: Mapped[bytes | None] = mapped_column(deferred=True)  # the heat maps as a DICOM image

    study: Mapped[Study] = relationship(back_populates="revisions")
    deliveries: Mapped[list["Delivery"]] = relationship(
        back_populates="revision", cascade="all, delete-orphan"
    )


class Delivery(Table):
    __tablename__ = "deliveries"
    __table_args__ = (
        UniqueConstraint("revision_id", "destination"),
        Index("deliveries_due", "destination", "due_at", sqlite_where=text("due_at IS NOT NULL")),
        {"sqlite_autoincrement": True},  # a send in flight must not meet another report under its id
    )

    revision_id: Mapped[int] = mapped_column(ForeignKey("revisions.id"))
    destination: Mapped[str]
    due_at: Mapped[float | None]  # unset once delivered or withdrawn
    delivered_at: Mapped[float | None]
    failures: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]

    revision: Mapped[Revision] = relationship(back_populates="deliveries")


class Backfill(Table):
    __tablename__ = "backfills"

    study_uid: Mapped[str] = mapped_column(unique=True)
    pulled: Mapped[bool] = mapped_column(default=False)


class AuditEvent(Table):
    __tablename__ = "audit"

    time: Mapped[float] = mapped_column(default=time.time)
    action: Mapped[str]
    actor: Mapped[str]
    study_uid: Mapped[str] = mapped_column(index=True, default="")
    detail: Mapped[str] = mapped_column(default="")
