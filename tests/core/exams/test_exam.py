from dataclasses import replace
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fourview.dicom.image import Decoded, Image
from fourview.dicom.limits import MAX_IMAGES_PER_VIEW
from fourview.exams.exam import assemble
from fourview.pixels.fingerprint import fingerprint
from fourview.types import View


def image(view, uid=None, **fields):
    uid = uid or view
    return Image(
        Path(uid), **{"sop_uid": uid, "view": View(view) if view else None, "patient_id": "P"} | fields
    )


def picture(seed):
    return Decoded(fingerprint(np.random.default_rng(seed).random((32, 32), np.float32)))


def uids(exam):
    return {view: [image.sop_uid for image in images] for view, images in exam.views.items()}


FOUR = [image(view) for view in View]
images = st.builds(
    Image,
    path=st.uuids().map(lambda name: Path(str(name))),
    sop_uid=st.sampled_from("abcdefghij"),
    patient_id=st.sampled_from("PPPPPPPPQ"),
    view=st.sampled_from(list(View)),
    kind=st.sampled_from([None, None, None, "synthesized"]),
    implant=st.sampled_from([False, False, False, True]),
    displaced=st.booleans(),
    tile=st.sampled_from([False, False, False, True]),
    part=st.sampled_from(["", "", "", "anterior"]),
    acquired=st.sampled_from(["", "1", "2"]),
    rejects=st.sampled_from([(), (), (), ("a",)]),
    arrival=st.integers(0, 2),
    decoded=st.integers(0, 9).map(picture),
)


@given(st.lists(images, min_size=1, max_size=14), st.data())
def test_order_and_duplicates_do_not_matter(study, data):
    duplicates = data.draw(st.lists(st.sampled_from(study)))
    assert assemble("1", data.draw(st.permutations(study + duplicates))) == assemble("1", study)


@given(st.lists(images, max_size=14))
def test_every_instance_is_used_or_has_a_reason(study):
    exam = assemble("1", study, accepts=["synthesized"])
    placed = [*exam.images, *exam.skipped]
    assert {image.sop_uid for image in placed} == {image.sop_uid for image in study}
    assert {image.fingerprint for image in placed} == {image.fingerprint for image in study}
    assert len({image.path for image in placed}) == len(placed)
    assert all(image.reason for image in exam.skipped)


def test_each_pass_takes_the_next_image_or_else_the_newest():
    extra = [
        image("LCC", "b", acquired="2"),
        image("LCC", "c", acquired="3"),
        image("LMLO", "d", acquired="2"),
    ]
    passes = assemble("1", FOUR + extra).passes(["LCC", "LMLO"])
    assert [[image.sop_uid for image in row] for row in passes] == [["c", "d"], ["b", "LMLO"], ["LCC", "d"]]


def test_the_oldest_images_past_the_limit_are_skipped():
    exam = assemble("1", [image("LCC", str(n), instance_number=n) for n in range(MAX_IMAGES_PER_VIEW + 1)])
    assert [(image.sop_uid, image.cause) for image in exam.skipped] == [("0", "limit")]


def test_two_patients_are_refused():
    exam = assemble("1", [*FOUR[:3], image("RMLO", patient_id="Q")])
    assert "2 different Patient IDs" in exam.refusal
    assert not exam.complete


def test_the_newest_header_wins_and_without_an_order_neither_does():
    corrected = replace(FOUR[0], path=Path("copy"), view=View.RCC)
    assert uids(assemble("1", [FOUR[0], replace(corrected, arrival=1)])) == {"RCC": ["LCC"]}
    assert "contradict" in assemble("1", [FOUR[0], corrected]).skipped[0].reason


def test_other_pixels_under_one_uid_are_both_kept_and_flagged():
    exam = assemble("1", [image("LCC", decoded=picture(1)), image("LCC", decoded=picture(2))])
    assert len(exam.views["LCC"]) == 2
    assert "names 2 different images" in exam.notes[0]


def test_displaced_views_stand_in_for_implant_views():
    implants = [replace(image, implant=True) for image in FOUR]
    displaced = [image(view, f"{view}ID", implant=True, displaced=True) for view in View]
    exam = assemble("1", implants + displaced)
    assert uids(exam) == {view: [f"{view}ID"] for view in View}
    assert exam.complete and "the left breast has an implant" in exam.notes
    assert not assemble("1", implants).views
    accepted = assemble("1", implants, accepts=["implant"])
    assert len(accepted.views) == 4 and not accepted.complete


def test_a_displaced_view_shows_that_the_untagged_view_beside_it_has_an_implant():
    exam = assemble("1", [*FOUR, image("LCC", "ID", implant=True, displaced=True)])
    assert uids(exam) == {"LCC": ["ID"], "RCC": ["RCC"], "RMLO": ["RMLO"]}


def test_a_kind_is_used_only_if_the_card_accepts_it():
    synthesized = [image("LCC", kind="synthesized")]
    assert not assemble("1", synthesized).views
    assert assemble("1", synthesized, accepts=["synthesized"]).views
