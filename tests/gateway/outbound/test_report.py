import io
from dataclasses import replace

import pytest
from pydicom import DataElement, config, dcmread

from fourview.dicom.describe import read_header
from fourview_gateway.outbound.report import read_scores, write_report
from fourview_gateway.state.facts import REQUIRED_ATTRIBUTES, read_facts
from tests.support.commands import dicom_errors, run
from tests.support.engines import score_study
from tests.support.forms import write_form
from tests.support.phantoms import changed, exam, save


@pytest.fixture
def report(engine, loader, tmp_path):
    def report(paths, edit=lambda result: result, predecessors=()):
        facts = [read_facts(path, *read_header(path)) for path in paths]
        images = [replace(found.image, arrival=i) for i, found in enumerate(facts)]
        result = edit(score_study(images[0].study_uid, images, engine, loader))
        written = write_report(result, images, images[-1], facts[-1].attributes, predecessors)
        (tmp_path / "report.dcm").write_bytes(written.file)
        return tmp_path / "report.dcm", result

    return report


@pytest.mark.parametrize("count", [4, 3, 1])
def test_valid_whatever_was_scored(report, count, tmp_path):
    paths = save(list(exam("L").values())[:count], tmp_path)
    path, result = report(paths, predecessors=[("1.2.3", "1.2.3.1"), ("1.2.4", "1.2.4.1")])
    assert dicom_errors(path) == []
    document, dump = dcmread(path), run("dsrdump", "+Pl", "+Pc", path)
    assert read_scores(document) == {side: breast.score for side, breast in result.breasts.items()}
    assert (document.VerificationFlag, document.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")
    assert document.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    evidence = document.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0]
    assert len(evidence.ReferencedSOPSequence) == count
    assert evidence.SeriesInstanceUID != document.SeriesInstanceUID
    assert "Demo model" in dump.stdout and "111047" not in dump.stdout and "E:" not in dump.stderr
    assert ("no usable" in dump.stdout) == (count < 4)


def test_valid_for_a_study_without_a_usable_image(report, tmp_path):
    raw = changed(exam()["LCC"], PresentationIntentType="FOR PROCESSING", AccessionNumber=None)
    path, _ = report(save([raw], tmp_path))
    assert dicom_errors(path) == []
    assert "FOR PROCESSING image" in run("dsrdump", "+Pl", path).stdout


def test_a_platt_fit_gives_its_threshold_and_prevalence_but_no_probability_of_cancer(report, tmp_path):
    def calibrated(result):
        fit = {"calibrated": True, "prevalence": 0.375}
        breasts = {side: breast.model_copy(update=fit) for side, breast in result.breasts.items()}
        return result.model_copy(update={"breasts": breasts})

    path, _ = report(save(list(exam().values()), tmp_path), calibrated)
    dump = run("dsrdump", "+Pc", path).stdout
    assert dicom_errors(path) == [] and "111047" not in dump
    assert dump.count('"Operating point")="0.5"') == dump.count('calibration data")="37.5"') == 2


def test_a_sites_calibration_gives_the_probability_of_cancer_in_percent(report, tmp_path):
    def calibrated(result):
        left = result.breasts["L"].model_copy(update={"probability": 0.012345})
        return result.model_copy(update={"breasts": {**result.breasts, "L": left}})

    path, _ = report(save(list(exam().values()), tmp_path), calibrated)
    dump = run("dsrdump", "+Pc", path).stdout
    assert dicom_errors(path) == [] and dump.count("111047") == 1
    assert '(111047,DCM,"Probability of cancer")="1.2345" (%,UCUM' in dump


def test_every_copied_attribute_is_the_images(report, tmp_path):
    values = {
        "IssuerOfPatientID": "NORTH",
        "StudyDescription": "Screening",
        "ReferringPhysicianName": "Made^Up",
    }
    image = changed(exam()["LCC"], PatientBirthDate="19600101", AccessionNumber="A1", StudyID="77", **values)
    document = dcmread(report(save([image], tmp_path))[0])
    for keyword in (*REQUIRED_ATTRIBUTES, *values):
        assert document[keyword].value == image[keyword].value != ""


@pytest.mark.parametrize("form", ["plain", "implicit"])
@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        (["", "ISO 2022 IR 87"], "Yamada^Hanako=山田^花子".encode("iso2022_jp")),
        ("GB18030", "Wang^Fang=王^芳".encode("gb18030")),
        ("ISO_IR 192", "Müller^Zoë".encode()),
        ("ISO_IR 192", b"M\xfcller^Zo\xeb"),
        ("NO SUCH SET", b"M\xfcller^Zo\xeb"),
        (None, "Müller^Zoë".encode()),
    ],
)
def test_the_report_carries_the_same_name(report, character_set, name, form, tmp_path):
    paths = []
    for view, image in exam().items():
        changed(image, SpecificCharacterSet=character_set, PatientName="N" * len(name))
        image["PatientBirthDate"] = DataElement(
            "PatientBirthDate", "DA", "1.1.1950", validation_mode=config.IGNORE
        )
        paths.append(path := write_form(form, image, tmp_path / view))
        path.write_bytes(path.read_bytes().replace(b"N" * len(name), name, 1))
    path, result = report(paths)
    assert result.status == "scored" and name in path.read_bytes()
    assert dcmread(io.BytesIO(path.read_bytes())).PatientName == dcmread(paths[0]).PatientName
