"""The released gateway state, seen only through HTTP and DICOM."""

import csv
import html
import re
import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest
from pydicom import dcmread, uid

from fourview.engines.in_process import InProcessEngine
from tests.released.answers import ROUNDING, assert_holds, recorded
from tests.released.observing import AT_REST, STORED, received_digests, wait_for_delivery
from tests.support import service
from tests.support.archives import storescp
from tests.support.phantoms import corrected, rejection_note

RECORDED = recorded("gateway")
UIDS, STUDIES = RECORDED["uids"], RECORDED["studies"]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """On a copy, since a version gets its checksums when it is first opened."""
    return InProcessEngine(shutil.copytree(STORED / "repository", tmp_path_factory.mktemp("models") / "copy"))


@pytest.fixture
def start(stored, engine):
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(
            service.gateway(stored / "state", engine, **AT_REST | changes)
        )


@pytest.fixture
def archive(stored):
    """The address of a destination that writes what it receives, bit for bit, into `received`."""
    with storescp(stored / "received", "+B") as port:
        yield f"ARCHIVE@127.0.0.1:{port}"


@pytest.fixture
def gateway(start, archive):
    return start(destinations=[archive], quiet_seconds=0.1)


def spooled(name):
    """Return the objects that the release kept of that study."""
    objects = map(dcmread, sorted((STORED / "state/images").iterdir()))
    return [found for found in objects if found.StudyInstanceUID == UIDS[name]]


def received_report(stored, study):
    (path,) = (stored / "received").glob(f"*{study['revisions'][-1]['report_uid']}")
    return dcmread(path)


def assert_unrevised(gateway, name):
    """Assert that the study comes to rest with the result, revisions and deliveries that it had."""
    study = gateway.wait(UIDS[name])
    assert_holds(study, {field: STUDIES[name][field] for field in ("breasts", "views", "revision")}, ROUNDING)
    assert_holds(study["revisions"], STUDIES[name]["revisions"])


def test_every_record_is_as_it_was(start):
    gateway = start()
    assert_holds(gateway.http.get("/api/audit").json()[: len(RECORDED["audit"])], RECORDED["audit"])
    assert_holds({name: gateway.study(UIDS[name]) for name in STUDIES}, STUDIES)
    assert gateway.http.get(f"/api/studies/{UIDS['deleted']}").status_code == 404
    for query, study_uids in RECORDED["searches"].items():
        assert [
            study["study_uid"] for study in gateway.http.get(f"/api/studies?{query}").json()
        ] == study_uids
    sheets = gateway.http.get("/api/studies.csv?names=true").text, RECORDED["csv"]
    assert_holds(*(list(csv.DictReader(sheet.splitlines())) for sheet in sheets))
    assert gateway.http.put("/api/backfills", params={"study_uid": UIDS["backfilled"]}).json() == "pulled"


def test_each_study_has_its_page_and_pictures(start):
    gateway, pictures = start(), {}
    for name in STUDIES:
        page = gateway.http.get(f"/studies/{UIDS[name]}").raise_for_status().text
        pictures[name] = [html.unescape(link) for link in re.findall(r'src="(/pictures/heat[^"]+)"', page)]
    assert [len(pictures[name]) for name in ("waiting", "retaken", "expired")] == [4, 5, 0]
    assert all(gateway.http.get(link).content.startswith(b"\x89PNG") for link in pictures["retaken"])


@pytest.mark.parametrize("destination", ["the same", "another"])
def test_the_waiting_report_is_delivered_byte_for_byte(stored, start, archive, destination):
    if destination == "the same":  # its port was a free one, so the copy is given today's
        with closing(sqlite3.connect(stored / "state/fourview.db")) as database, database:
            database.execute("UPDATE deliveries SET destination = ?", [archive])
    gateway = start(destinations=[archive], send_heat_maps=True)
    study = wait_for_delivery(gateway, UIDS["waiting"])
    assert [revision["report_uid"] for revision in study["revisions"]] == [
        STUDIES["waiting"]["revisions"][0]["report_uid"]
    ]
    assert received_digests(stored / "received", UIDS["waiting"]) == RECORDED["afterwards"]["waiting_digests"]
    assert {dcmread(path).StudyInstanceUID for path in (stored / "received").iterdir()} == {UIDS["waiting"]}


def test_the_scored_study_gets_its_report(stored, gateway):
    study = wait_for_delivery(gateway, UIDS["scored"])
    assert_holds([r["result"] for r in study["revisions"]], [STUDIES["scored"]["revisions"][0]["result"]])
    assert received_report(stored, study).PatientID == "PATIENT-SCORED"


def test_the_receiving_study_is_completed_by_its_fourth_view(stored, gateway):
    study = wait_for_delivery(gateway, gateway.send(dcmread("fourth_view.dcm")))
    assert_holds(study, RECORDED["afterwards"]["results"]["receiving"], ROUNDING)
    assert received_report(stored, study).PatientID == "PATIENT-RECEIVING"


def test_the_study_that_was_set_aside_is_corrected_by_a_rescore(stored, gateway):
    gateway.http.post(f"/api/studies/{UIDS['set_aside']}/rescore").raise_for_status()
    study = wait_for_delivery(gateway, UIDS["set_aside"], revision=2)
    assert_holds(study, RECORDED["afterwards"]["results"]["set_aside"], ROUNDING)
    (predecessor,) = received_report(stored, study).PredecessorDocumentsSequence
    (instance,) = predecessor.ReferencedSeriesSequence[0].ReferencedSOPSequence
    assert instance.ReferencedSOPInstanceUID == STUDIES["set_aside"]["revisions"][0]["report_uid"]


def test_a_rescore_makes_no_new_revision(start, archive):
    gateway = start(destinations=[archive], quiet_seconds=0.1, incomplete_seconds=0.1)
    for name in ("retaken", "rejected", "backfilled", "dose"):
        gateway.http.post(f"/api/studies/{UIDS[name]}/rescore").raise_for_status()
        assert_unrevised(gateway, name)


def test_the_same_images_again_make_no_new_revision(gateway):
    kept = len(gateway.files())
    gateway.send(*spooled("retaken"))
    assert len(gateway.files()) == kept
    assert_unrevised(gateway, "retaken")

    image = spooled("backfilled")[0]
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian  # the same pixels in other bytes
    gateway.send(image)
    assert_unrevised(gateway, "backfilled")


def test_a_rejected_image_stays_rejected(start):
    gateway = start(quiet_seconds=0.1, incomplete_seconds=0.1)
    for image in spooled("rejected"):
        if image.Modality == "MG":
            image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            gateway.send(image)
    assert gateway.wait(UIDS["rejected"])["breasts"]["L"]["score"] is None


def test_a_rejection_withdraws_a_score_whose_images_are_gone(start):
    gateway = start(quiet_seconds=0.1, incomplete_seconds=0.1)
    image = spooled("retaken")[0]
    image.StudyInstanceUID, image.AccessionNumber = UIDS["expired"], STUDIES["expired"]["accession"]
    image.PatientID, image.PatientName = STUDIES["expired"]["patient_id"], STUDIES["expired"]["patient_name"]
    image.SOPInstanceUID = STUDIES["expired"]["views"]["LCC"][0]["sop_uid"]
    gateway.send(rejection_note(image))
    assert gateway.wait(UIDS["expired"], state="reported", revision=2)["breasts"]["L"]["score"] is None


def test_retention_takes_only_the_images_of_delivered_studies(start):
    gateway = start(retention_hours=72)
    for name in ("retaken", "dose", "rejected", "backfilled"):
        gateway.wait(UIDS[name], images_removed=True)
    assert len(gateway.files()) == sum(
        len(spooled(name)) for name in ("waiting", "scored", "receiving", "set_aside")
    )


def test_a_study_that_expires_after_the_upgrade_can_be_corrected_under_new_uids(start):
    gateway = start(retention_hours=72, quiet_seconds=0.1, incomplete_seconds=0.1)
    gateway.wait(UIDS["backfilled"], images_removed=True)
    image = next(image for image in spooled("backfilled") if image.ImageLaterality == "L")
    gateway.send(corrected(image, ImageLaterality="R", PatientOrientation=None))
    study = gateway.wait(UIDS["backfilled"], state="reported", revision=2)
    assert study["status"] == "not_scored" and any("corrected" in note for note in study["notes"])


def test_a_study_that_had_expired_takes_a_merge_if_it_is_sent_whole(start):
    gateway = start(quiet_seconds=0.1, incomplete_seconds=300)
    moved = {"StudyInstanceUID": UIDS["expired"], "PatientID": "MERGED"}
    study = gateway.wait(gateway.send(*(corrected(image, **moved) for image in spooled("backfilled"))))
    assert (study["status"], study["patient_id"]) == ("scored", "MERGED")
