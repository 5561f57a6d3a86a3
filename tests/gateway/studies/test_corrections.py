"""A real Orthanc corrects studies as PACS do: it sends the same exposures again under new UIDs."""

import io

import pytest
from pydicom import dcmread, uid

from fourview_gateway.outbound.report import read_scores
from fourview_training.data.mammogram import Visit
from tests.support.archives import orthanc
from tests.support.phantoms import changed, corrected, dose_report, exam, rejection_note, retake, save
from tests.support.ports import free_port
from tests.support.results import NO_SCORES, flagged, scores, used
from tests.support.stepped import HOUR


class Pacs:
    def __init__(self, http, folder):
        self.http, self._folder = http, folder

    def post(self, path, **request):
        return self.http.post(path, **request).raise_for_status()

    def store(self, *images):
        """Returns Orthanc's IDs of the instances."""
        paths = save(images, self._folder)
        return [self.post("/instances", content=path.read_bytes()).json()["ID"] for path in paths]

    def send(self, gateway, *resources):
        self.http.put("/modalities/fourview", json=["FOURVIEW", "127.0.0.1", gateway.settings.dicom_port])
        self.post("/modalities/fourview/store", json=list(resources))

    def modify_instance(self, instance, **tags):
        """Returns the ID of the new instance, which has a new SOP Instance UID."""
        request = {"Replace": tags, "Remove": ["PatientOrientation"], "Force": True}
        file = self.post(f"/instances/{instance}/modify", json=request).content
        assert dcmread(io.BytesIO(file)).SOPInstanceUID != self._uid(instance)
        return self.post("/instances", content=file).json()["ID"]

    def modify_study(self, instance, **tags):
        """Keeps the Study Instance UID, and gives every series and instance a new UID."""
        study = self.http.get(f"/instances/{instance}/study").json()
        tags["StudyInstanceUID"] = study["MainDicomTags"]["StudyInstanceUID"]
        before = {found["ID"] for found in self.http.get(f"/studies/{study['ID']}/instances").json()}
        modified = self.post(f"/studies/{study['ID']}/modify", json={"Replace": tags, "Force": True}).json()
        after = self.http.get(f"/studies/{modified['ID']}/instances").json()
        return [found["ID"] for found in after if found["ID"] not in before]

    def merge_patient(self, instance, **tags):
        """Moves the study to another patient, with new series and instance UIDs."""
        patient = self.http.get(f"/instances/{instance}/patient").json()["ID"]
        request = {"Replace": tags, "Keep": ["StudyInstanceUID"], "Force": True}
        return self.post(f"/patients/{patient}/modify", json=request).json()["ID"]

    def _uid(self, instance):
        return self.http.get(f"/instances/{instance}").json()["MainDicomTags"]["SOPInstanceUID"]


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orthanc")
    with orthanc(folder, free_port(), 1) as http:
        yield Pacs(http, folder)


@pytest.fixture
def first_send(pacs, gateway):
    """Sends images through Orthanc and lets time pass. Returns the study and Orthanc's IDs."""

    def first_send(images, seconds=HOUR):
        stored = pacs.store(*images)
        pacs.send(gateway, *stored)
        return gateway.settled(images[0].StudyInstanceUID, seconds), stored

    return first_send


def other_side(image):
    return "R" if image.ImageLaterality == "L" else "L"


@pytest.mark.parametrize("after", [HOUR, 73 * HOUR], ids=["before retention", "after retention"])
def test_corrected_sides_move_the_score_to_the_other_breast(pacs, gateway, archive, first_send, after):
    images = list(exam("R").values())
    before, stored = first_send(images, after)
    swapped = [
        pacs.modify_instance(s, ImageLaterality=other_side(i)) for s, i in zip(stored, images, strict=True)
    ]
    pacs.send(gateway, *swapped)
    study = gateway.settled(before["study_uid"])
    assert scores(study) == pytest.approx({"L": scores(before)["R"], "R": scores(before)["L"]}, abs=0.02)
    assert (flagged(study), read_scores(archive.reports[-1])) == ("L", scores(study))
    assert "corrected: an image that was RCC is now LCC" in study["notes"]

    pacs.send(gateway, *stored)  # the whole study again, with the wrong images that the PACS has kept
    assert gateway.settled(before["study_uid"])["revision"] == study["revision"]


def test_one_side_corrected_after_retention_withdraws_the_score(pacs, gateway, archive, first_send):
    before, stored = first_send(list(exam("R").values()), 73 * HOUR)
    pacs.send(gateway, pacs.modify_instance(stored[2], ImageLaterality="L"))
    study = gateway.settled(before["study_uid"])
    assert read_scores(archive.reports[-1]) == scores(study) == NO_SCORES
    assert any("send the whole study again" in note for note in study["notes"])


def test_a_view_corrected_to_another_takes_the_image_out_of_the_exam(pacs, gateway, first_send):
    images = exam()
    mislabelled = changed(retake(images["LCC"], "L"), ViewCodeSequence=None)
    before, stored = first_send([*images.values(), mislabelled])
    assert flagged(before) == "L"
    pacs.send(gateway, pacs.modify_instance(stored[-1], ViewPosition="XCCL"))
    study = gateway.settled(before["study_uid"])
    assert (study["status"], flagged(study), len(study["views"]["LCC"])) == ("scored", "", 1)


def test_a_correction_that_mirrors_and_compresses_the_pixels(pacs, gateway, first_send):
    images = list(exam("R").values())
    before, _ = first_send(images)
    mirrored = [
        corrected(i, mirrored=True, ImageLaterality=other_side(i), PatientOrientation=None) for i in images
    ]
    lossless = {"Transcode": "1.2.840.10008.1.2.4.70"}
    files = [
        pacs.post(f"/instances/{stored}/modify", json=lossless).content for stored in pacs.store(*mirrored)
    ]
    study = gateway.settled(gateway.send(*(dcmread(io.BytesIO(file)) for file in files)))
    assert (flagged(before), flagged(study)) == ("R", "L")
    assert [len(stack) for stack in study["views"].values()] == [1, 1, 1, 1]


@pytest.mark.parametrize("after", [HOUR, 73 * HOUR], ids=["before retention", "after retention"])
def test_a_patient_merge_keeps_the_scores(pacs, gateway, archive, first_send, after):
    images = list(exam("L", visit=Visit(f"WRONG-{after}")).values())
    gateway.send(dose_report(images[0]))  # the PACS will not send this one again
    before, stored = first_send(images, after)
    pacs.send(gateway, pacs.merge_patient(stored[0], PatientID=f"MERGED-{after}", PatientName="Right^Name"))
    study = gateway.settled(before["study_uid"])
    assert (scores(study), study["patient_id"]) == (scores(before), f"MERGED-{after}")
    assert (archive.reports[-1].PatientID, read_scores(archive.reports[-1])) == (
        f"MERGED-{after}",
        scores(before),
    )
    assert "corrected: the Patient ID" in study["notes"] and used(study)["LCC"] != used(before)["LCC"]


def test_a_corrected_study_date_shows(pacs, gateway, archive, first_send):
    before, stored = first_send(list(exam().values()))
    pacs.send(gateway, *pacs.modify_study(stored[0], StudyDate="20240229"))
    study = gateway.settled(before["study_uid"])
    assert study["study_date"] == archive.reports[-1].StudyDate == "20240229"
    assert study["notes"] == ["corrected: the study date"]


def test_a_name_corrected_on_one_image_after_retention_keeps_the_scores(pacs, gateway, archive, first_send):
    before, stored = first_send(list(exam("L").values()), 73 * HOUR)
    pacs.send(gateway, pacs.modify_instance(stored[0], PatientName="Right^Name"))
    gateway.run()
    assert (archive.reports[-1].PatientName, read_scores(archive.reports[-1])) == (
        "Right^Name",
        scores(before),
    )


def test_a_rejection_of_the_wrong_copies_leaves_the_corrected_ones(gateway):
    images = list(exam("L").values())
    before = gateway.settled(gateway.send(*images))
    gateway.send(rejection_note(*images, title="113037"), *(corrected(i, PatientID="RIGHT") for i in images))
    study = gateway.settled(before["study_uid"])
    assert (scores(study), study["patient_id"]) == (scores(before), "RIGHT")


def test_a_correction_that_also_changes_the_window(pacs, gateway, first_send):
    images = list(exam("R").values())
    before, stored = first_send(images)
    changes = ({"ImageLaterality": other_side(image), "WindowWidth": "3000"} for image in images)
    pacs.send(gateway, *(pacs.modify_instance(s, **tags) for s, tags in zip(stored, changes, strict=True)))
    study = gateway.settled(before["study_uid"])
    assert [len(stack) for stack in study["views"].values()] == [1, 1, 1, 1] and scores(study)["R"] < 0.5


@pytest.mark.parametrize(
    ("stored_as", "correction"),
    [
        ({"SOPClassUID": uid.ComputedRadiographyImageStorage, "Modality": "CR"}, {"ViewPosition": "XCCL"}),
        ({}, {"QualityControlImage": "YES"}),
    ],
)
def test_a_correction_to_what_is_no_mammogram_takes_the_image_out(gateway, stored_as, correction):
    images = [changed(image, ViewCodeSequence=None, **stored_as) for image in exam().values()]
    wrong = changed(retake(images[0], "L"), ViewCodeSequence=None, **stored_as)
    assert flagged(gateway.settled(gateway.send(*images, wrong))) == "L"
    study = gateway.settled(gateway.send(corrected(wrong, **correction)))
    assert (study["status"], flagged(study)) == ("scored", "")


def test_a_study_that_turns_out_to_be_quality_control_has_its_scores_withdrawn(gateway, archive):
    images = exam("L").values()
    gateway.settled(gateway.send(*images))
    gateway.settled(gateway.send(*(changed(image, QualityControlImage="YES") for image in images)))
    assert (read_scores(archive.reports[-1]), archive.reports[-1].PatientID) == (NO_SCORES, "SECRET-ID")


def test_a_workstations_capture_of_an_image_corrects_nothing(gateway):
    images = exam("L")
    unlabelled = {"ViewCodeSequence": None, "ViewPosition": None}
    capture = corrected(images["LCC"], SOPClassUID=uid.SecondaryCaptureImageStorage, **unlabelled)
    assert flagged(gateway.settled(gateway.send(*images.values(), capture))) == "L"


def test_rejecting_a_wrong_merge_brings_the_originals_back(gateway, archive):
    images = list(exam("L").values())
    before = gateway.settled(gateway.send(*images))
    gateway.settled(gateway.send(*(wrong := [corrected(image, PatientID="WRONG") for image in images])))
    gateway.settled(gateway.send(rejection_note(*wrong, title="113037")))
    assert (archive.reports[-1].PatientID, read_scores(archive.reports[-1])) == ("SECRET-ID", scores(before))


def test_a_result_that_was_renamed_after_retention_can_still_be_withdrawn(gateway):
    images = exam()
    gateway.settled(gateway.send(*images.values(), lesion := retake(images["LCC"], "L")), 73 * HOUR)
    assert flagged(gateway.settled(gateway.send(corrected(images["RCC"], PatientName="Right^Name")))) == "L"
    assert scores(gateway.settled(gateway.send(rejection_note(lesion)))) == NO_SCORES
