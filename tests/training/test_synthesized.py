"""A site that has only synthesized views."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import PIL.Image
import pytest

from fourview.data.manifest import KIND_COLUMN, read_manifest, write_manifest
from fourview.data.studies import listed_study
from fourview.models.card import Card
from fourview_training.data.mammogram import Visit, mammogram
from fourview_training.data.phantoms import draw_exam
from tests.support.commands import fourview, json_lines
from tests.support.phantoms import changed, save
from tests.training.fitting.test_train import SET_TINY

GUIDE = Path(__file__).parents[2] / "docs/training.md"
GENERATED = ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "GENERATED_2D"]


def write_site(folder):
    """A zip for each study, and a sheet of labels."""
    rows = ["patient_id,laterality,label"]
    for seed in range(12):
        visit, lesions = Visit(f"P{seed}"), "LR"[seed % 2]
        drawn = draw_exam(seed, lesions, (192, 160))
        images = [changed(mammogram(one.pixels, one.view, visit), ImageType=GENERATED) for one in drawn]
        save(images, folder / f"unzipped/{seed}")
        shutil.make_archive(folder / f"studies/{seed}", "zip", folder / f"unzipped/{seed}")
        rows += [f"P{seed},{side},{int(side in lesions)}" for side in "LR"]
    shutil.move(folder / "unzipped/0", folder / "studies")  # one study is there twice
    (folder / "labels.csv").write_text("\n".join(rows))


def test_the_guides_commands_import_train_export_and_score(tmp_path):
    write_site(tmp_path)
    block = re.search(r"## Synthesized 2D.*?```sh\n(.*?)```", GUIDE.read_text(), re.S)[1]
    importing, training, exporting, scoring = (shlex.split(line)[1:] for line in block.splitlines())

    plain = [word for word in importing if word not in ("--keep", "synthesized")]
    assert "--keep synthesized" in fourview(*plain, cwd=tmp_path, fails=True).stdout
    fourview(*importing, cwd=tmp_path)
    assert len(read_manifest(tmp_path / "manifest.csv")) == 4 * 12
    trained = fourview(*training, *SET_TINY, "--set", 'accepts=["contrast"]', cwd=tmp_path)
    assert "does not accept contrast" in trained.stderr
    fourview(*exporting, cwd=tmp_path)
    assert Card.load(tmp_path / "models/fvnet/1").accepts == ("synthesized",)

    results = json_lines(*(tmp_path / word if word in ("studies", "models") else word for word in scoring))
    assert [result["status"] for result in results] == ["scored"] * 12
    assert {used["kind"] for stack in results[0]["views"].values() for used in stack} == {"synthesized"}


@pytest.mark.parametrize(
    ("cell", "kind"), [("Synthesised", "synthesized"), ("conventional", None), ("", None)]
)
def test_a_manifest_can_name_the_kind_of_a_picture(cell, kind, manifest, tmp_path):
    picture = tmp_path / "view.png"
    PIL.Image.new("L", (8, 8)).save(picture)
    entry = replace(read_manifest(manifest)[0], path=picture, extra={KIND_COLUMN: cell})
    write_manifest([entry], tmp_path / "m.csv")
    assert listed_study(read_manifest(tmp_path / "m.csv")).images[0].kind == kind
