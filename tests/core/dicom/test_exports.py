"""Zips and DICOMDIRs, as a PACS exports them."""

import tempfile
import zipfile

import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from fourview.api import FourviewError, score, write_scores
from fourview.data.studies import Studies
from fourview.dicom import zips
from tests.support.phantoms import exam, save


@pytest.fixture
def disc(tmp_path):
    files = FileSet()
    for image in exam("R").values():
        files.add(image)
    files.write(tmp_path / "disc")
    return tmp_path / "disc"


def zipped(folder, path, method=zipfile.ZIP_DEFLATED, name=None):
    with zipfile.ZipFile(path, "w", method) as file:
        for member in sorted(folder.rglob("*")):
            if member.is_file():
                file.writestr(name or str(member.relative_to(folder)), member.read_bytes())
    return path


def found(*paths):
    """The images of all studies, and the reasons for passing over the other files."""
    strays = []
    studies = Studies(paths, strays.append)
    images = [image for study in studies for image in study.images]
    studies.close()
    return images, [image.reason for image in strays]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_is_scored_like_its_folder(method, repository, tmp_path, monkeypatch):
    images = list(exam("R").values())
    images[0].compress(uid.RLELossless)
    images[1].file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    save(images, tmp_path / "study")
    archive = zipped(tmp_path / "study", tmp_path / "download", method)
    (expected,) = score(tmp_path / "study", repository=repository)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))  # so that unpacking would fail
    (result,) = score(archive, repository=repository)
    assert result.status == "scored" and result.breasts == expected.breasts
    assert result.views["LCC"][0].path.startswith(f"{archive}/")


def test_a_folder_of_zips_resumes_until_a_zip_changes(disc, repository, tmp_path):
    (tmp_path / "zips").mkdir()
    zipped(disc, tmp_path / "zips/STUDY.ZIP")

    def resumed():
        summary = write_scores(tmp_path / "zips", tmp_path / "scores.csv", repository=repository)
        assert summary.studies == {"scored": 1}
        return summary.resumed

    assert [resumed(), resumed()] == [0, 1]
    zipped(disc, tmp_path / "zips/STUDY.ZIP", zipfile.ZIP_STORED)
    assert resumed() == 0


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["../../IM1", "/etc/IM1", "..\\DICOM\\IM1"])
def test_no_name_leads_out_of_a_zip_and_no_repeated_name_hides_an_image(name, disc, tmp_path):
    archive = zipped(disc, tmp_path / "a.zip", name=name)
    images, strays = found(archive)
    assert len({image.view for image in images}) == 4 and strays == [
        "a DICOMDIR, which only lists other files"
    ]
    assert all(image.path.resolve().is_relative_to(archive) for image in images)


def test_zips_that_cannot_be_read_say_why(disc, tmp_path):
    whole = zipped(disc, tmp_path / "a.zip").read_bytes()
    (tmp_path / "cut.zip").write_bytes(whole[:9000])
    (tmp_path / "locked.zip").write_bytes(whole.replace(b"PK\1\2\x14\3\x14\0\0", b"PK\1\2\x14\3\x14\0\1"))
    zipped(disc, tmp_path / "bzip2.zip", zipfile.ZIP_BZIP2)
    with zipfile.ZipFile(tmp_path / "outer.zip", "w") as outer:
        outer.writestr("inner.zip", whole)
    for name, reason in {
        "cut": "cut short",
        "locked": "password",
        "bzip2": "Deflate",
        "outer": "inside",
    }.items():
        images, strays = found(tmp_path / f"{name}.zip")
        assert not images and reason in strays[0]


def test_a_changed_byte_in_a_zip_is_noticed(disc, repository, tmp_path):
    data = bytearray(zipped(disc, tmp_path / "a.zip", zipfile.ZIP_STORED).read_bytes())
    data[len(data) * 3 // 8] ^= 1
    (tmp_path / "a.zip").write_bytes(data)
    (result,) = score(tmp_path / "a.zip", repository=repository)
    assert result.status == "partial" and result.skipped[0].cause == "unreadable"


def test_a_zip_past_its_limits_is_refused_unread(disc, repository, tmp_path, monkeypatch):
    monkeypatch.setattr(zips, "MIN_ZIP_ALLOWANCE", 10**6)
    with zipfile.ZipFile(tmp_path / "zeros.zip", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("IM1", bytes(10**7))
    with pytest.raises(FourviewError, match="may expand to"):
        score(tmp_path / "zeros.zip", repository=repository)
    monkeypatch.setattr(zips, "MAX_ZIP_FILES", 4)
    assert found(zipped(disc, tmp_path / "a.zip")) == ([], ["over the limit of 4 files in a zip"])


def test_a_dicomdir_stands_for_the_files_that_it_lists(disc):
    save(list(exam().values()), disc / "unlisted")
    for path in sorted(disc.rglob("*"), reverse=True):  # as Linux mounts a disc
        path.rename(path.with_name(path.name.lower()))
    images, strays = found(disc / "dicomdir")
    assert len(images) == 4 and not strays
    images[0].path.unlink()
    images, strays = found(disc / "dicomdir")
    assert len(images) == 3 and len(strays) == 1


def test_a_dicomdir_cannot_list_a_file_outside_its_folder(disc, tmp_path):
    (disc / "PT000000").rename(tmp_path / "OTHER")
    (disc / "DICOMDIR").write_bytes((disc / "DICOMDIR").read_bytes().replace(b"PT000000", b"..\\OTHER"))
    images, strays = found(disc / "DICOMDIR")
    assert not images and len(strays) == 4
