import shutil

import cv2
import numpy as np
import pytest
from pydicom import uid

from fourview.data.manifest import read_manifest
from fourview.errors import FourviewError
from fourview.models.card import Card
from fourview.pixels.settings import Preprocessing
from fourview_training.data.importers.files import MASK_REASON
from fourview_training.data.importing import hold_out_test, import_data
from fourview_training.data.mammogram import Visit
from fourview_training.data.samples import load_samples
from tests.support.commands import fourview
from tests.support.phantoms import changed, exam, retake, save
from tests.support.samples import samples


def labels(entries):
    return {(entry.patient_id, entry.view.side): entry.label for entry in entries}


def place(root, sheet, text, files):
    (root / sheet).write_text(text)
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


def test_mini_ddsm_labels_belong_to_a_breast():
    entries, _ = import_data("mini-ddsm", samples() / "mini-ddsm")
    found = labels(entries)
    assert len(entries) == 64 and (found["C_0001_1", "L"], found["C_0001_1", "R"]) == (0, 1)
    assert sum(found.values()) == 4  # the OVERLAY calls one of case 0007's two lesions benign


@pytest.mark.parametrize(
    ("kind", "folder", "images", "positive"),
    [
        ("cdd-cesm", "cdd-cesm", 792, 273),
        ("cbis-ddsm", "cbis-ddsm-mass", 1231, 607),
        ("mias", "mini-mias", 322, 52),
    ],
)
def test_published_sheets(kind, folder, images, positive):
    entries, _ = import_data(kind, samples() / folder)
    assert len(entries) == images and sum(entry.label for entry in entries) == positive


def test_cbis_takes_full_images_and_not_their_masks(tmp_path):
    text = "patient_id,left or right breast,image view,pathology\nP_00001,LEFT,CC,BENIGN\nP_00001,LEFT,CC,MALIGNANT\n"
    files = [f"CBIS-DDSM/Mass-Test_P_00001_LEFT_CC{suffix}/1.2/3.4/1-1.dcm" for suffix in ("", "_1")]
    (entry,), _ = import_data("cbis-ddsm", place(tmp_path, "mass_case_description_test_set.csv", text, files))
    assert (entry.path, entry.label, entry.extra["split"]) == (tmp_path / files[0], 1, "test")


def test_vindr_keeps_its_split(tmp_path):
    text = "study_id,image_id,laterality,view_position,breast_birads,breast_density,split\n"
    text += "s1,a,L,CC,BI-RADS 4,DENSITY C,training\ns2,b,R,MLO,BI-RADS 3,DENSITY B,test\ns2,c,R,CC,BI-RADS 3,,test\n"
    entries, dropped = import_data(
        "vindr",
        place(tmp_path, "breast-level_annotations.csv", text, ["images/s1/a.dicom", "images/s2/b.dicom"]),
    )
    assert labels(entries) == {("s1", "L"): 1, ("s2", "R"): 0}
    assert [entry.extra["split"] for entry in hold_out_test(entries, 0.9, 0)] == ["train", "test"]
    assert "row 4" in dropped[0].where


def test_rsna_files_take_side_and_view_from_the_sheet(tmp_path):
    text = "site_id,patient_id,image_id,laterality,view,cancer,implant\n1,9,1,L,CC,1,0\n1,9,2,L,MLO,1,0\n1,9,3,L,AT,1,0\n1,8,4,R,CC,0,1\n"
    place(tmp_path, "train.csv", text, [f"train_images/9/{n}.dcm" for n in "123"])
    for number, image in zip("12", exam().values(), strict=False):
        changed(
            image,
            SOPClassUID=uid.DigitalXRayImageStorageForPresentation,
            Modality=None,
            ViewPosition=None,
            ViewCodeSequence=None,
        )
        image.save_as(tmp_path / f"train_images/9/{number}.dcm", enforce_file_format=True)
    entries, dropped = import_data("rsna", tmp_path)
    assert [item.reason.split(",")[0] for item in dropped] == ["AT view", "implant"]
    assert load_samples(
        entries, Card(model="dualview", takes="breast", backbone="", preprocessing=Preprocessing())
    )[0].labels == [1]


def test_inbreast(tmp_path):
    text = "Patient ID;Laterality;View;Acquisition date;File Name;ACR;Bi-Rads\nremoved;R;MLO;201001;11;4;4a\nremoved;R;CC;200902;12;4;2\n"
    files = ["AllDICOMs/11_abc_MG_R_ML_ANON.dcm", "AllDICOMs/12_abc_MG_R_CC_ANON.dcm"]
    entries, _ = import_data("inbreast", place(tmp_path, "INbreast.csv", text, files))
    assert [(e.patient_id, e.study_id, e.view, e.label) for e in entries] == [
        ("abc", "abc-201001", "RMLO", 1),
        ("abc", "abc-200902", "RCC", 0),
    ]


def test_cmmd_with_its_own_sheet(tmp_path):
    shutil.copy(samples() / "cmmd-labels/CMMD_clinicaldata_revision.xlsx", tmp_path)
    for patient in ("D1-0001", "D2-0001"):
        save(
            [changed(image, ViewPosition=None) for image in exam(visit=Visit(patient)).values()],
            tmp_path / "CMMD" / patient,
        )
    found = labels(import_data("cmmd", tmp_path)[0])
    assert found["D1-0001", "R"] == 0 and sorted(found["D2-0001", side] for side in "LR") == [0, 1]


@pytest.fixture
def export(tmp_path):
    for patient in ("007", "0012"):
        save(list(exam(visit=Visit(patient)).values()), tmp_path / "export")

    def load(text):
        (tmp_path / "labels.csv").write_text(text)
        return import_data("dicom", tmp_path / "export", tmp_path / "labels.csv")

    return load


def test_a_typed_sheet_reads_like_a_clean_one(export):
    clean, dropped = export("patient_id,laterality,label\n007,L,1\n007,R,0\n0012,R,0\n")
    assert labels(clean) == {("007", "L"): 1, ("007", "R"): 0, ("0012", "R"): 0} and len(dropped) == 2
    assert export("Biopsies\n\nPatient ID;Side;Cancer\n7;Left;yes\n;;\n7;RIGHT;no\n12;r;benign\n")[0] == clean


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("007,upper,1", "row 2: laterality is 'upper'"),
        ("007,L,1\n007,L,0", "row 3: the label differs"),
        ("007,L,1\n7,L,0", "ambiguous"),
    ],
)
def test_a_doubtful_sheet_is_refused(export, rows, message):
    with pytest.raises(FourviewError, match=message):
        export(f"patient_id,laterality,label\n{rows}\n")


def test_import_and_merge_from_the_command_line(tmp_path):
    printed = fourview(
        "data", "import", "mini-ddsm", samples() / "mini-ddsm", "-o", tmp_path / "a/ddsm.csv"
    ).stdout
    assert "Dropped 7744: the image file is missing" in printed and "test: 12 images, 3 patients" in printed
    fourview("data", "import", "mias", samples() / "mini-mias", "-o", tmp_path / "mias.csv")
    fourview("data", "merge", tmp_path / "a/ddsm.csv", tmp_path / "mias.csv", "-o", tmp_path / "b/c/all.csv")
    merged = read_manifest(tmp_path / "b/c/all.csv")
    assert len(merged) == 64 + 322 and all(entry.path.exists() for entry in merged)


def test_the_sheets_patient_counts_where_headers_are_anonymised_by_study(export, tmp_path):
    uids = {entry.study_id for entry in export("patient_id,laterality,label\n007,L,1\n0012,L,0\n")[0]}
    entries, _ = export("patient_id,study_id,laterality,label\n" + "".join(f"A,{uid},L,0\n" for uid in uids))
    assert len(uids) == 2 and {entry.patient for entry in entries} == {"dicom/A"}


@pytest.mark.parametrize("masks", ["a", "masks"])
def test_cbis_masks_are_not_taken_for_mammograms_wherever_they_sort(masks, tmp_path):
    for path in (samples() / "cbis-ddsm-mass").glob("*.csv"):
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / masks).symlink_to(samples() / "cbis-ddsm-masks")
    entries, dropped = import_data("cbis-ddsm", tmp_path)
    assert not entries and len({item.where for item in dropped if item.reason == MASK_REASON}) == 1231

    (tmp_path / "images").symlink_to(samples() / "cbis-ddsm-mass/images")
    entries, _ = import_data("cbis-ddsm", tmp_path)
    assert len(entries) == 1231 and {entry.path.parent.name for entry in entries} == {"images"}


def test_a_cbis_film_under_both_kinds_of_lesion_is_one_image_and_stays_in_the_test_split(tmp_path):
    text = "patient_id,left or right breast,image view,pathology\nP_00001,LEFT,CC,BENIGN\n"
    place(tmp_path, "calc_case_description_test_set.csv", text, ["Calc-Test_P_00001_LEFT_CC/1-1.dcm"])
    place(tmp_path, "mass_case_description_train_set.csv", text, ["Mass-Training_P_00001_LEFT_CC/1-1.dcm"])
    (entry,), dropped = import_data("cbis-ddsm", tmp_path)
    assert entry.extra["split"] == "test" and not dropped


# For each importer, a sheet of one row and the name of that row's file.
ONE_IMAGE = {
    "cbis-ddsm": ("mass_case_description_test_set.csv", "patient_id,left or right breast,image view,pathology\nP_1,LEFT,CC,BENIGN", "Mass-Test_P_1_LEFT_CC.png"),
    "cdd-cesm": ("Radiology-manual-annotations.csv", "Image_name,Patient_ID,Side,Type,View,Pathology Classification/ Follow up\nP1_L_CM_CC,1,L,CESM,CC,Normal", "P1_L_CM_CC.jpg"),
    "inbreast": ("INbreast.csv", "Laterality;View;Acquisition date;File Name;Bi-Rads\nL;CC;201001;11;2", "11_abc_MG_L_CC_ANON.dcm"),
    "mias": ("Info.txt", "mdb002 G NORM", "mdb002.pgm"),
    "mini-ddsm": ("DataWMask.csv", "fileName,View,Side,Status\nA_1.LEFT_CC.png,CC,LEFT,Normal", "A_1.LEFT_CC.png"),
    "rsna": ("train.csv", "patient_id,image_id,laterality,view,cancer\n9,1,L,CC,0", "1.tif"),
    "vindr": ("breast-level_annotations.csv", "study_id,image_id,laterality,view_position,breast_birads\ns,a,L,CC,2", "a.dicom"),
}  # fmt: skip


def as_mask(image):
    return changed(
        image, PixelData=cv2.circle(np.zeros_like(image.pixel_array), (150, 256), 40, 4095, -1).tobytes()
    )


def write(image, path):
    path.parent.mkdir(exist_ok=True)
    if path.suffix in (".dcm", ".dicom"):
        image.save_as(path, enforce_file_format=True)
    else:
        cv2.imwrite(str(path), (image.pixel_array >> 4).astype("u1"))
    return path


@pytest.mark.parametrize("kind", ONE_IMAGE)
@pytest.mark.parametrize("rival", ["a", "z"])
def test_two_files_for_one_view_are_not_settled_by_their_order(kind, rival, tmp_path):
    sheet, text, name = ONE_IMAGE[kind]
    (tmp_path / sheet).write_text(text)
    real, other = write(exam()["LCC"], tmp_path / "m" / name), tmp_path / rival / name

    write(as_mask(exam()["LCC"]), other)
    assert [entry.path for entry in import_data(kind, tmp_path)[0]] == [real]

    write(exam(seed=1)["LCC"], other)
    entries, (dropped,) = import_data(kind, tmp_path)
    assert not entries and "claim the same view" in dropped.reason
    assert str(real) in dropped.where and str(other) in dropped.where

    shutil.copy(real, other)
    assert len(import_data(kind, tmp_path)[0]) == 1


def test_a_file_that_two_rows_give_to_different_views_is_dropped(tmp_path):
    text = "patient_id,image_id,laterality,view,cancer\n9,1,L,CC,1\n9,1,R,CC,0\n9,2,R,MLO,0\n"
    entries, dropped = import_data("rsna", place(tmp_path, "train.csv", text, ["1.dcm", "2.dcm"]))
    assert [entry.path.name for entry in entries] == ["2.dcm"] and "different" in dropped[0].reason


def test_a_dicom_folder_keeps_both_images_of_one_uid_and_no_mask(tmp_path):
    first = exam(visit=Visit("7"))["LCC"]
    second = changed(retake(first, seed=1), SOPInstanceUID=first.SOPInstanceUID)
    *kept, mask = save([first, second, as_mask(retake(first))], tmp_path / "export")
    (tmp_path / "labels.csv").write_text("patient_id,laterality,label\n7,L,1\n")
    entries, dropped = import_data("dicom", tmp_path / "export", tmp_path / "labels.csv")
    assert {entry.path for entry in entries} == set(kept)
    assert [(item.reason, item.where) for item in dropped] == [(MASK_REASON, str(mask))]


@pytest.mark.parametrize("variant", ["BONN", "Bonn.", ""])
def test_one_source_cell_of_a_label_sheet_does_not_split_a_patient(export, variant):
    entries, _ = export(
        f"patient_id,laterality,label,source\n007,L,1,Bonn\n007,R,0,{variant}\n0012,L,0,Bonn\n0012,R,0,Bonn\n"
    )
    assert len(entries) == 8 and len({entry.source for entry in entries}) == 1


def test_an_exam_with_two_sources_is_refused(export):
    with pytest.raises(FourviewError, match="source differs from that of the same study"):
        export("patient_id,laterality,label,source\n007,L,1,Bonn\n007,R,0,Bern\n")


def test_a_sheet_finds_studies_by_accession_number(tmp_path):
    for accession in ("A1", "A2"):
        save([changed(exam()["LCC"], AccessionNumber=accession)], tmp_path / "export" / accession)
    (tmp_path / "labels.csv").write_text("Accession Number,side,cancer\nA1,L,0\na2,L,1\n")
    entries, _ = import_data("dicom", tmp_path / "export", tmp_path / "labels.csv")
    assert {entry.path.parent.name: entry.label for entry in entries} == {"A1": 0, "A2": 1}


def test_a_registrys_sheet_labels_priors_and_keeps_every_column(tmp_path):
    for patient, day in (("007", "20210301"), ("007", "20230301"), ("007", "20240301"), ("8", "20230301")):
        header = {"StudyDate": day, "PatientAge": "061Y", "ManufacturerModelName": "M3"}
        save([changed(image, **header) for image in exam(visit=Visit(patient)).values()], tmp_path / "export")
    (tmp_path / "labels.csv").write_text("MRN;Side;Date of diagnosis;Grade\n7;Left;23.04.2023;2\nTotal;1;;\n")
    options = "--labels", tmp_path / "labels.csv", "--unlisted-negative", "-o", tmp_path / "m.csv"
    printed = fourview("data", "import", "dicom", tmp_path / "export", *options).stdout
    assert "Dropped 4: it was taken after a diagnosis" in printed
    entries = read_manifest(tmp_path / "m.csv")
    cancers = {
        (e.patient_id, e.extra["study_date"], e.view.side, e.extra["grade"]) for e in entries if e.label
    }
    assert len(entries) == 12 and cancers == {("007", "20230301", "L", "2")}
    assert sum("grade" in e.extra for e in entries) == 2
    assert {(e.extra["age"], e.extra["device_model"]) for e in entries} == {("61", "M3")}
