import shutil

import pytest
from pydicom import uid

from fourview.data.manifest import read_manifest
from fourview.errors import FourviewError
from fourview.models.card import Card
from fourview.pixels.settings import Preprocessing
from fourview_training.data.importing import hold_out_test, import_data
from fourview_training.data.mammogram import Visit
from fourview_training.data.samples import load_samples
from tests.support.commands import fourview
from tests.support.phantoms import changed, exam, save
from tests.support.samples import samples


def labels(entries):
    return {(entry.patient_id, entry.view.side): entry.label for entry in entries}


def place(root, sheet, text, files):
    (root / sheet).write_text(text)
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_mini_ddsm_labels_belong_to_a_breast():
    entries, _ = import_data("mini-ddsm", samples() / "mini-ddsm")
    found = labels(entries)
    assert len(entries) == 64 and (found["C_0001_1", "L"], found["C_0001_1", "R"]) == (0, 1)
    assert sum(found.values()) == 4  # the OVERLAY calls one of case 0007's two lesions benign


@pytest.mark.parametrize(
    ("kind", "folder", "images", "positive"),
    [
        ("cdd-cesm", "cdd-cesm", 792, 274),
        ("cbis-ddsm", "cbis-ddsm-mass", 1231, 607),
        ("mias", "mini-mias", 322, 52),
    ],
)
def test_published_sheets(kind, folder, images, positive):
    entries, _ = import_data(kind, samples() / folder)
    assert len(entries) == images and sum(entry.label for entry in entries) == pytest.approx(positive, abs=1)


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
    assert load_samples(entries, Card(model="dualview", backbone="", preprocessing=Preprocessing()))[
        0
    ].labels == [1]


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
        ("007,both,1", "row 2: laterality is 'both'"),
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
