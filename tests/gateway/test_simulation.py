"""Random histories of a PACS and a gateway, judged by a model that knows only what the PACS has sent.

HISTORIES and HISTORY_SEED choose how many are run, and which.
"""

import itertools
import logging
import os
import shutil
import sys
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from sqlalchemy import event, select, true

from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.exams import copies, preparation
from fourview.types import Side, View
from fourview_gateway.outbound import outbox
from fourview_gateway.settings import Settings
from fourview_gateway.state import schedule
from fourview_gateway.state.database import Database
from fourview_gateway.state.tables import Table
from fourview_gateway.studies import worker
from tests.support.simulation import (
    Crash,
    SimulatedEngine,
    SimulatedLoader,
    SimulatedPacs,
    World,
    encode,
    logit,
    simulated_dicom,
)
from tests.support.stepped import FakeClock, Stepper

INCOMPLETE, LONGEST_RETRY, GIVE_UP, RETENTION = 20, 40, 150, 100
ENOUGH = INCOMPLETE + 2 * LONGEST_RETRY  # seconds for a study to be reported, if nothing is wrong with it
STUDIES = st.sampled_from("AAAB")
WHICH = st.integers(0, 7)


@dataclass
class Truth:
    """A study as the PACS has told it."""

    uid: str
    patient: str = "P"
    objects: list = field(default_factory=list)  # all that was acknowledged, with its exposure
    reports: list = field(default_factory=list)
    has_lost_files: bool = False  # by retention or damage, since they were last sent
    failing_since: float | None = None
    may_be_given_up: bool = False
    deleted_reports: int = 0

    @property
    def rejected(self):
        return {uid for note, _ in self.objects for uid in note.rejects}

    @property
    def images(self):
        """Each exposure's last copy, not counting those that were rejected as mislabelled."""
        blurred = {uid for note, _ in self.objects if note.rejects_for_quality for uid in note.rejects}
        void = self.rejected - blurred
        ordered = sorted(self.objects, key=lambda pair: pair[0].sop_uid not in void)
        return {number: image for image, number in ordered if number}

    def kept(self):
        rejected = self.rejected
        return {number: image for number, image in self.images.items() if image.sop_uid not in rejected}

    def patients(self):
        return {image.patient_id for image in self.kept().values()}

    def exposures(self, view):
        return {number for number, image in self.kept().items() if image.view == view}

    def expected_logit(self, side, version):
        if len(self.patients()) > 1 or not all(map(self.exposures, side.views)):
            return None
        return max(logit(number, version) for view in side.views for number in self.exposures(view))


class History(RuleBasedStateMachine):
    def __init__(self, settings, database):
        super().__init__()
        self.settings, self.database = settings, database
        self.world, self.clock = World(), FakeClock()
        self.engine = SimulatedEngine(self.world)
        self.studies = {uid: Truth(uid) for uid in "AB"}
        self.on_the_way, self.numbers, self.uids = [], itertools.count(1), itertools.count(1)
        self.wrong_reports = []  # not raised at once: the outbox would take that for a failed delivery
        with database.write() as session:
            for table in reversed(Table.metadata.sorted_tables):
                session.execute(table.delete())
        shutil.rmtree(settings.state / "images", ignore_errors=True)
        self.restart()

    # What the PACS does

    @initialize(
        order=st.permutations([(uid, view) for uid in "AB" for view in View]), count=st.integers(0, 12)
    )
    def begin(self, order, count):
        for uid, view in order:
            self.acquire(uid, view)
        self.arrive(count, 0)

    @rule(uid=STUDIES, view=st.sampled_from(list(View)))
    def acquire(self, uid, view):
        if (
            len(self.studies[uid].objects) + len(self.on_the_way) < 24
            and len(self.studies[uid].exposures(view)) < 4
        ):
            self._queue(uid, next(self.numbers), view=view, patient_id=self.studies[uid].patient)

    @rule(uid=STUDIES, which=WHICH, view=st.sampled_from([*View, None]), same_uid=st.booleans())
    def correct_view(self, uid, which, view, same_uid):
        for number, image in self._pick(self.studies[uid].kept().items(), which):
            if len(self.studies[uid].exposures(view)) < 4:
                named = {"sop_uid": image.sop_uid} if same_uid else {}
                self._queue(uid, number, view=view, patient_id=image.patient_id, **named)

    @rule(uid=STUDIES, patient=st.sampled_from("PQ"), count=st.integers(0, 9))
    def merge(self, uid, patient, count):
        self.studies[uid].patient = patient
        for number, image in self.studies[uid].kept().items():
            self._queue(uid, number, view=image.view, patient_id=patient)
        self.arrive(count, 0)

    @rule(uid=STUDIES, view=st.sampled_from(list(View)))
    def stray_image(self, uid, view):
        if len(self.studies[uid].exposures(view)) < 4:
            self._queue(uid, next(self.numbers), view=view, patient_id="STRANGER")

    @rule(uid=STUDIES, which=WHICH, for_quality=st.booleans())
    def reject(self, uid, which, for_quality):
        for image, _ in self._pick([pair for pair in self.studies[uid].objects if pair[1]], which):
            self._queue(uid, 0, rejects=(image.sop_uid,), rejects_for_quality=for_quality)
            self.arrive(1, -1)

    @rule(uid=st.sampled_from("ABC"))
    def dose_report(self, uid):
        self.studies.setdefault(uid, Truth(uid))
        self._queue(uid, 0, patient_id="STRANGER")

    @rule(uid=STUDIES, which=WHICH)
    def duplicate(self, uid, which):
        for image, number in self._pick(self._last_of_each_uid(self.studies[uid]), which):
            self._send(image, number)

    @rule(count=st.integers(1, 9), which=WHICH)
    def arrive(self, count, which):
        for _ in range(min(count, len(self.on_the_way))):
            self._send(*self.on_the_way.pop(which % len(self.on_the_way)))

    # What goes wrong

    @rule(what=st.sampled_from(["engine_down", "pacs_down"]), down=st.booleans())
    def outage(self, what, down):
        setattr(self.world, what, down)

    @rule(uid=STUDIES)
    def refuse_its_reports(self, uid):
        self.world.refused ^= {uid}

    @rule(uid=STUDIES, which=WHICH)
    def decoder_times_out(self, uid, which):
        study = self.studies[uid]
        self.world.undecodable |= set(self._pick(study.images, which))
        study.failing_since = study.failing_since or self.clock.now

    @rule(which=WHICH, missing=st.booleans())
    def harm_a_file(self, which, missing):
        rows = Table.metadata.tables["instances"].join(studies := Table.metadata.tables["studies"])
        with self.database.read() as session:
            found = session.execute(
                select(studies.c.uid, rows.left.c.file).select_from(rows).order_by(rows.left.c.id)
            )
            found = [(uid, self.settings.state / "images" / name) for uid, name in found]
        for uid, path in self._pick([pair for pair in found if pair[1].exists()], which):
            if missing:
                path.unlink()
            else:
                path.write_bytes(path.read_bytes()[:20])
            study = self.studies[uid]
            study.failing_since, study.has_lost_files = study.failing_since or self.clock.now, True

    @rule(
        stop=st.sampled_from(["decoding", "scoring", "connecting", "delivered"]),
        what=st.sampled_from(["crash", "arrival", "new model"]),
    )
    def interrupt(self, stop, what):
        def crash():
            raise Crash

        happenings = {"crash": crash, "arrival": lambda: self.arrive(1, -1), "new model": self.change_model}
        self.world.interruptions[stop] = happenings[what]

    @rule()
    def restart(self):
        pacs, loader = SimulatedPacs(self.world, self._on_report), SimulatedLoader(self.world)
        self.gateway = Stepper(self.settings, self.database, self.engine, loader, {"PACS": pacs}, self.clock)

    @rule(restart=st.booleans())
    def set_the_clock_back(self, restart):
        self.clock.now -= 3600
        for study in self.studies.values():
            study.failing_since = study.failing_since and study.failing_since - 3600
        if restart:
            self.restart()
        self.gateway.parts.schedule.follow_clock()

    # What people do

    @rule()
    def change_model(self):
        self.engine.serve(str(int(self.engine.cards["fvnet"].version) + 1))

    @rule(uid=STUDIES)
    def rescore(self, uid):
        try:
            self.gateway.parts.services.actions.rescore(uid, "test")
        except FourviewError:
            assert self.studies[uid].has_lost_files or not self.studies[uid].objects

    @rule(uid=STUDIES)
    def delete_and_send_again(self, uid):
        if (study := self.studies[uid]).objects:
            self.gateway.parts.services.actions.delete(uid, "test")
            self.studies[uid] = replace(
                study,
                objects=[],
                has_lost_files=False,
                deleted_reports=len(study.reports),
            )
            self.on_the_way += [(image, number) for number, image in study.kept().items()]

    # Time

    @rule(
        seconds=st.sampled_from([0.1, 1, 6, 6, INCOMPLETE + 1, RETENTION + 10, GIVE_UP + 2 * LONGEST_RETRY])
    )
    def wait(self, seconds):
        end = self.clock.now + seconds
        while True:
            self.gateway.health.probe(afresh=True, patience=None)
            try:
                self.gateway.run(end - self.clock.now)
                break
            except Crash:
                self.restart()
        assert not self.wrong_reports
        for study in self.studies.values():
            self._note_lasting_faults(study)
            if study.objects and not study.has_lost_files:
                study.has_lost_files = self._detail(study).images_removed

    @rule()
    def no_study_delays_another(self):
        self.world.engine_down = self.world.pacs_down = False
        self.world.interruptions.clear()
        self.wait(ENOUGH)
        for study in self.studies.values():
            if study.failing_since is None and study.uid not in self.world.refused:
                self._check_reported(study)

    def teardown(self):
        """Once every fault has passed, and lost files have been sent again, every report is exactly right."""
        if sys.exception():
            return
        self.world.refused.clear()
        self.world.undecodable.clear()
        self.arrive(99, 0)
        self.no_study_delays_another()
        for study in self.studies.values():
            if study.has_lost_files:
                for image, number in self._last_of_each_uid(study):
                    self._send(image, number)
            elif study.may_be_given_up and study.images:
                self.gateway.parts.services.actions.rescore(study.uid, "test")
            study.has_lost_files, study.may_be_given_up, study.failing_since = False, False, None
        self.no_study_delays_another()

    # The checks

    def _on_report(self, report):
        study = self.studies[report["result"]["study_uid"]]
        self._note_lasting_faults(study)
        earlier = {
            old["uid"]: old["result"]["revision"] for old in study.reports if old["uid"] != report["uid"]
        }
        if fault := self._fault_in(study, report):
            self.wrong_reports.append((fault, report))
        if not set(earlier) <= set(report["replaces"]):
            self.wrong_reports.append(("it does not name every earlier report", report))
        if any(number >= report["result"]["revision"] for number in earlier.values()):
            self.wrong_reports.append(("it looks older than an earlier report", report))
        study.reports.append(report)

    def _fault_in(self, study, report):
        if not study.images:
            return "the study has no mammogram"
        if report["patient"] not in (
            study.patients() or {image.patient_id for image in study.images.values()}
        ):
            return "it is under the wrong patient"
        exposure = {image.sop_uid: number for image, number in study.objects}
        for side in Side:
            breast = report["result"]["breasts"][side]
            expected = study.expected_logit(side, breast["model_version"] or 0)
            if breast["logit"] is None:
                if expected is not None and not (study.has_lost_files or study.may_be_given_up):
                    return f"the {side.word} breast has no score"
            elif breast["logit"] != expected:
                # A result outlasts retention if all that it saw is still true, whatever came later.
                seen = {v: {exposure[i["sop_uid"]] for i in report["result"]["views"][v]} for v in side.views}
                is_true = expected is not None and all(seen[v] <= study.exposures(v) for v in side.views)
                if not (is_true and study.has_lost_files and self._has_expired(study)):
                    return f"the {side.word} breast's score is wrong"
        return None

    def _check_reported(self, study):
        if not study.images:
            assert len(study.reports) == study.deleted_reports
            return
        assert len(study.reports) > study.deleted_reports, f"no report for {study}"
        assert self._fault_in(study, study.reports[-1]) is None, study
        assert study.reports[-1]["result"]["revision"] == self._detail(study).revision

    def _note_lasting_faults(self, study):
        if study.failing_since is not None and self.clock.now - study.failing_since >= GIVE_UP:
            study.may_be_given_up = True

    def _has_expired(self, study):
        return any(
            found.action == "expired" for found in self.gateway.parts.services.audit.read(0, 999, study.uid)
        )

    def _detail(self, study):
        return self.gateway.parts.services.records.study(study.uid, "test")

    # Sending

    def _queue(self, uid, number, view=None, **facts):
        """`number` is the exposure, or 0 for an object that is no image."""
        image = Image(Path(), uid, modality="MG", view=view, **{"sop_uid": f"uid{next(self.uids)}"} | facts)
        if not number:
            image = image.skip("not_mammogram", "a report or a note")
        elif view is None:
            image = image.skip("view", "XCCL view")
        self.on_the_way.append((image, number))

    def _send(self, image, number):
        services, study = self.gateway.parts.services, self.studies[image.study_uid]
        transfer = services.spool.begin()
        transfer.write(encode(image, number))
        services.intake.accept(transfer, "test")
        if (image, number) not in self._last_of_each_uid(study):
            study.objects.append((image, number))

    def _last_of_each_uid(self, study):
        return list({image.sop_uid: (image, number) for image, number in study.objects}.values())

    def _pick(self, items, which):
        items = list(items)
        return [items[which % len(items)]] if items else []


@pytest.fixture
def simulate(tmp_path):
    timing = {"incomplete_seconds": INCOMPLETE, "longest_retry_seconds": LONGEST_RETRY}
    hours = {"give_up_hours": GIVE_UP / 3600, "retention_hours": RETENTION / 3600}
    given = Settings(state=tmp_path, min_free_mb=0, **timing, **hours)

    def simulate(histories, number=0, **options):
        chosen = settings(max_examples=histories, stateful_step_count=15, derandomize=False, **options)
        run_state_machine_as_test(seed(number)(lambda: History(given, database)), settings=chosen)

    logging.disable(logging.ERROR)
    with closing(Database(tmp_path)) as database, simulated_dicom():
        database.engine.dispose()
        event.listen(database.engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous=OFF"))
        yield simulate
    logging.disable(logging.NOTSET)


def test_every_history_ends_in_the_right_reports(simulate):
    simulate(int(os.environ.get("HISTORIES", 100)), int(os.environ.get("HISTORY_SEED", 0)))


def _take_mishaps_for_verdicts(decode):
    def decode_images(*arguments):
        images, views = decode(*arguments)
        failed = [image for image in images if image.unavailable and image.unavailable.cause == "temporary"]
        lost = {
            image: replace(image, decoded=preparation.Decoded(fault=image.unavailable), unavailable=None)
            for image in failed
        }
        return [lost.get(image, image) for image in images], views

    return decode_images


FAULTS = {
    "a correction counts as a retake": (
        copies,
        "_is_same_exposure",
        lambda _: lambda a, b: a.sop_uid == b.sop_uid,
    ),
    "a report in doubt is sent": (outbox, "_IS_TRUE_NOW", lambda _: true()),
    "a time-out removes the image": (worker, "decode_images", _take_mishaps_for_verdicts),
    "a clock set back stalls reports": (schedule.Schedule, "_pull_back", lambda _: lambda *_: None),
}


@pytest.mark.parametrize(("owner", "name", "broken"), FAULTS.values(), ids=FAULTS)
def test_it_catches_a_fault_that_is_put_back(simulate, monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken(getattr(owner, name)))
    with pytest.raises(AssertionError):
        simulate(2000, phases=[Phase.generate], report_multiple_bugs=False)
