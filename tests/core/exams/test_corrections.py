"""Copies of one exposure, whose study it is, and images that cannot be read."""

from dataclasses import replace
from pathlib import Path

import pytest

from fourview.dicom.image import Decoded, Fault, Identity, Image
from fourview.exams.exam import MAX_COMPARED, assemble
from fourview.types import View
from tests.core.exams.test_exam import picture, uids

ANN = Identity(issuer="NORTH", name="Made^Up", birth_date="19600101", study_date="20200101")
FOUR = [
    Image(
        Path(view), sop_uid=view, modality="MG", patient_id="P", identity=ANN, view=view, decoded=picture(n)
    )
    for n, view in enumerate(View)
]
WHOLE = {view: [view] for view in View}


def later(image, uid="new", arrival=1, **changes):
    return replace(image, path=Path(f"{uid}-{arrival}"), sop_uid=uid, arrival=arrival, **changes)


def test_a_copy_under_new_uids_corrects_the_view_and_the_notes_say_so():
    exam = assemble("1", [*FOUR, later(FOUR[0], view=View.RCC)])
    assert {view: set(found) for view, found in uids(exam).items()} == {
        "LMLO": {"LMLO"},
        "RCC": {"RCC", "new"},
        "RMLO": {"RMLO"},
    }
    assert exam.notes == ("corrected: an image that was LCC is now RCC",)
    assert [(image.sop_uid, image.cause) for image in exam.skipped] == [("LCC", "replaced")]


def test_a_copy_that_fills_no_view_takes_the_image_out_of_its_view():
    exam = assemble("1", [*FOUR, later(FOUR[0], view=None).skip("view", "XCCL view")])
    assert exam.missing(View.LCC.side) == ["LCC"]


def test_only_a_rejection_for_quality_condemns_the_earlier_copies_too():
    study = [*FOUR, later(FOUR[0])]
    assert uids(assemble("1", [*study, Image(Path("note"), rejects=("LCC",))]))["LCC"] == ["new"]
    blurred = Image(Path("note"), rejects=("new",), rejects_for_quality=True)
    assert "LCC" not in assemble("1", [*study, blurred]).views
    assert uids(assemble("1", [*study, replace(blurred, rejects_for_quality=False)])) == WHOLE


@pytest.mark.parametrize("change", [{"decoded": picture(9)}, {"exposed_at": "100130"}])
def test_a_retake_stays_a_retake(change):
    first = replace(FOUR[0], exposed_at="100000")
    assert len(assemble("1", [first, later(first, **change)]).views[View.LCC]) == 2


def test_a_synthesized_view_is_no_copy_of_the_real_one():
    assert uids(assemble("1", [*FOUR, later(FOUR[0], kind="synthesized")])) == WHOLE


def test_a_merge_conflicts_until_its_last_image_has_come():
    moved = [later(image, f"new {image.view}", patient_id="Q") for image in FOUR]
    assert assemble("1", FOUR + moved[:3]).refusal
    raw = later(FOUR[0], "raw", 0, view=None, decoded=None).skip("kind", "FOR PROCESSING")
    exam = assemble("1", [*FOUR, raw, *moved])
    assert exam.complete and [image.patient_id for image in exam.patients] == ["Q"]
    assert exam.notes == ("corrected: the Patient ID",)


@pytest.mark.parametrize(
    ("patient_id", "changes", "conflict"),
    [
        ("Q", {}, "2 different Patient IDs"),
        ("P", {"issuer": "SOUTH"}, "different issuers"),
        ("P", {"birth_date": "19700101"}, "birth dates differ"),
        ("", {"name": "Other^Name"}, "a Patient ID is empty"),
        ("", {"birth_date": ""}, "a Patient ID is empty"),
        ("", {"name": "MADE^UP^^"}, ""),
        ("P", {"issuer": "", "birth_date": ""}, ""),
        ("P", {"name": "Married^Name"}, ""),
    ],
)
def test_whose_study_it_is(patient_id, changes, conflict):
    right = [later(i, i.sop_uid, patient_id=patient_id, identity=replace(ANN, **changes)) for i in FOUR[2:]]
    exam = assemble("1", FOUR[:2] + right)
    assert conflict in exam.refusal and bool(conflict) == bool(exam.refusal) == (len(exam.patients) == 2)
    assert (exam.patients[0].patient_id, exam.patients[0].identity.issuer) == ("P", "NORTH")


def test_only_mammograms_decide_whose_study_it_is():
    dose = Image(Path("dose"), sop_uid="dose", patient_id="Q", arrival=9).skip("not_mammogram", "a report")
    assert [image.patient_id for image in assemble("1", [*FOUR, dose]).patients] == ["P"]
    assert not assemble("1", [dose]).patients


def test_a_damaged_retake_leaves_a_note_that_names_its_view():
    exam = assemble("1", [*FOUR, later(FOUR[1], decoded=Decoded(fault=Fault("unreadable", "cut short")))])
    assert uids(exam) == WHOLE and exam.notes == ("an LMLO image was not scored: cut short",)


def test_a_sound_copy_mends_a_damaged_one_and_is_not_replaced_by_one():
    damaged = later(FOUR[0], "LCC", decoded=Decoded(fault=Fault("unreadable", "cut short")))
    assert uids(assemble("1", [*FOUR, damaged])) == WHOLE
    mended = assemble("1", [*FOUR[1:], damaged, later(FOUR[0], "LCC", 2)])
    assert uids(mended) == WHOLE and not mended.notes


def test_a_view_stays_empty_while_one_of_its_images_cannot_be_read():
    exam = assemble("1", [*FOUR, later(FOUR[0], decoded=None, unavailable=Fault("temporary", "time-out"))])
    assert list(exam.views) == ["LMLO", "RCC", "RMLO"] and "LCC" in exam.notes[0]


def test_spot_views_past_the_limit_push_no_standard_view_out():
    spots = [
        later(FOUR[0], str(n), view=None, decoded=None).skip("view", "spot") for n in range(MAX_COMPARED)
    ]
    assert uids(assemble("1", FOUR + spots)) == WHOLE
