import pytest
from pydicom.sr.codedict import codes

from fourview.dicom.describe import describe
from fourview.dicom.image import Decoded
from fourview.exams.exam import assemble
from fourview.models.scoring import assemble_for, plan, prepare_for, score
from fourview.types import View
from fourview_training.data.mammogram import code_item
from tests.core.exams.test_exam import FOUR, image, uids
from tests.support.phantoms import changed, exam, retake, save

SYNTHESIZED = [image(view, f"s{view}", kind="synthesized", acquired="9") for view in View]
GENERATED = {"ImageType": ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]}
PARTIAL = [
    {"PartialView": "YES"},
    {"PartialViewCodeSequence": [code_item(codes.cid4005.Posterior)]},
    *(
        {"ViewModifierCodeSequence": [code_item(getattr(codes.cid4015, name))]}
        for name in ("AnteriorCompression", "AxillaryTissue", "InfraMammaryFold", "NippleInProfile")
    ),
    *({"SeriesDescription": name} for name in ("LCCNP", "L CC AC", "L CC nipple in profile", "L CC IMF")),
]


def test_a_synthesized_view_is_used_only_where_there_is_no_real_one():
    found = assemble("1", FOUR[1:] + SYNTHESIZED, ["synthesized"])
    assert uids(found) == {"LCC": ["sLCC"], "LMLO": ["LMLO"], "RCC": ["RCC"], "RMLO": ["RMLO"]}
    assert [i.reason for i in found.skipped] == [
        "synthesized 2D image; the real 2D image is used instead"
    ] * 3
    assert found.notes == ("synthesized 2D images are used for LCC",)


@pytest.mark.parametrize("attributes", PARTIAL)
def test_a_part_does_not_fill_a_view_alone(attributes, tmp_path):
    found = assemble("1", [describe(*save([changed(exam()["LCC"], **attributes)], tmp_path))])
    assert not found.views
    assert found.skipped[0].cause == "view" and "only a part of the breast" in found.skipped[0].reason


def test_tiles_fill_a_view_unless_they_show_the_same_part():
    def tiled(*parts):
        return assemble("1", [image("LCC", str(n), tile=True, part=part) for n, part in enumerate(parts)])

    assert not tiled("anterior", "anterior").views
    for found in (tiled("anterior", "posterior"), tiled("", "")):
        assert len(found.views["LCC"]) == 2 and "LCC has no whole image" in found.notes[0]


def test_a_part_joins_a_whole_view_but_does_not_stand_in_for_it():
    extra = [image("LCC", "part", part="nipple in profile", acquired="9")]
    extra += [image("LMLO", uid) for uid in "ab"]
    found = assemble("1", FOUR + extra)
    assert [row[0].sop_uid for row in found.passes(["LCC", "LMLO"])] == ["LCC", "part", "LCC"]
    assert "nipple in profile" in found.notes[0]
    assert uids(assemble("1", [extra[0], SYNTHESIZED[0]], ["synthesized"])) == {"LCC": ["sLCC"]}


def test_a_lesion_on_one_tile_flags_the_breast(engine, loader, tmp_path):
    images = exam()
    second = changed(retake(images["LCC"], "L", seed=5001), PartialView="YES", InstanceNumber=0)
    images["LCC"].PartialView = "YES"

    def left(*extra):
        described = list(map(describe, save([*images.values(), *extra], tmp_path)))
        return score(prepare_for("1", described, engine.cards, loader), engine.cards, engine).result.breasts[
            "L"
        ]

    assert left().reason == "no usable LCC image"
    assert left(second).flagged


@pytest.mark.parametrize(
    ("accepting", "views", "models"),
    [
        ("fvnet", 4, ["fvnet"]),
        ("dualview", 4, ["dualview"] * 2),
        ("dualview", 3, ["dualview"]),
        ("fvnet", 3, []),
    ],
)
def test_kinds_are_decided_for_each_model(accepting, views, models, engine, loader, tmp_path):
    cards = dict(engine.cards)
    cards[accepting] = cards[accepting].model_copy(update={"accepts": ("synthesized",)})
    paths = save([changed(one, **GENERATED) for one in exam().values()][:views], tmp_path)
    prepared = prepare_for("1", list(map(describe, paths)), cards, loader)
    assert [job.card.model for job in plan(prepared.exam, cards)] == models
    assert assemble_for("1", prepared.images, cards) == prepared.exam
    kinds = [used.kind for stack in prepared.selection().views.values() for used in stack]
    assert kinds == (["synthesized"] * views if models else [])


def test_no_model_is_given_a_kind_that_it_does_not_accept(engine):
    assert not plan(assemble("1", SYNTHESIZED, ["synthesized"]), engine.cards)
    for facts in ({"implant": True}, {"decoded": Decoded(has_implant=True)}):
        assert not plan(assemble("1", [image(view, **facts) for view in View], ["implant"]), engine.cards)
