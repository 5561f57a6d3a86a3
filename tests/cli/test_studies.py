import cv2
import pytest
from pydicom.fileset import FileSet

from fourview.types import View
from tests.support.commands import fourview, json_lines
from tests.support.phantoms import changed, exam, retake, save
from tests.support.ports import free_port
from tests.support.samples import real_exams


@pytest.fixture
def folder(tmp_path):
    """A study on a CD, with a spot view and some strays."""
    images, files = exam("R"), FileSet()
    for image in [*images.values(), changed(retake(images["LCC"]), SeriesDescription="[red]L CC spot")]:
        files.add(image)
    files.write(tmp_path / "cd")
    (tmp_path / "cd/README.TXT").write_text("Viewer")
    (tmp_path / "cd/empty.dcm").touch()
    (tmp_path / "cd/loop").symlink_to(tmp_path / "cd")
    return tmp_path / "cd"


def test_inspect(folder, tmp_path):
    done = fourview("inspect", folder)
    assert all(word in done.stdout for word in (*View, "skipped", "spot compression view"))
    assert all(name in done.stderr for name in ("DICOMDIR", "README.TXT", "empty.dcm"))
    (study,) = json_lines("inspect", folder, "--preview", tmp_path / "previews")
    assert list(study["views"]) == list(View) and len(study["skipped"]) == 1
    assert cv2.imread(study["views"]["RCC"][0]["preview"], cv2.IMREAD_UNCHANGED).shape == (640, 640)


def test_score(folder, repository, tmp_path):
    cut = save(list(exam().values()), tmp_path / "cut")[0]
    cut.write_bytes(cut.read_bytes()[:9000])
    printed = fourview("score", folder, cut.parent, "--repository", repository).stdout
    assert all(
        words in printed
        for words in ("FLAGGED", "partial", "no usable LCC image", "bytes, not", "Demo model")
    )


def test_pictures_through_a_manifest(repository, tmp_path):
    rows = [f"p,s,{path},{view[0]},{view[1:]}" for view, path in real_exams()["nyu"].items()]
    (tmp_path / "m.csv").write_text(
        "\n".join(["patient_id,study_id,path,laterality,view", *rows, "p,s,gone.png,L,CC"])
    )
    (result,) = json_lines("score", tmp_path / "m.csv", "--repository", repository)
    assert result["status"] == "scored" and "missing" in result["skipped"][0]["reason"]


def test_mistakes_get_a_message(repository, tmp_path):
    for arguments, message in (
        (["inspect", tmp_path / "nowhere"], "no such file"),
        (["inspect", tmp_path], "found no study"),
        (["score", tmp_path], "--repository"),
        (["score", tmp_path, "--repository", tmp_path], "holds no model"),
        (["score", tmp_path, "--engine", f"grpc://127.0.0.1:{free_port()}"], "Triton at 127.0.0.1"),
    ):
        assert message in fourview(*arguments, fails=True).stderr
