import random
import struct
import zlib

import pytest
from pydicom import uid

from fourview.dicom.describe import describe
from fourview.dicom.file import data_set, read_file, text
from fourview.dicom.limits import MAX_ELEMENTS, MAX_SEQUENCE_ITEMS
from tests.support.phantoms import changed, exam, save

UNDEFINED = 0xFFFFFFFF
CONTENT_SEQUENCE, PRIVATE = (0x0040, 0xA730), (0x0041, 0x1010)
ITEM, ITEM_END, SEQUENCE_END = (0xFFFE, 0xE000), (0xFFFE, 0xE00D), (0xFFFE, 0xE0DD)


def implicit(tag, value=b"", length=None):
    return struct.pack("<HHI", *tag, len(value) if length is None else length) + value


def explicit(tag, vr, value=b"", length=None):
    layout = "<HH2s2xI" if vr in (b"SQ", b"UN", b"OB") else "<HH2sH"
    return struct.pack(layout, *tag, vr, len(value) if length is None else length) + value


def written(folder, syntax, body):
    """A file of one study, with `body` after its Study Instance UID."""
    study = (0x0020, 0x000D)
    body = (implicit(study, b"1.23") if syntax.is_implicit_VR else explicit(study, b"UI", b"1.23")) + body
    if syntax.is_deflated:
        body = zlib.compress(body, wbits=-15)
    meta = explicit((2, 0x10), b"UI", syntax.encode() + b"\0" * (len(syntax) % 2))
    (folder / "object").write_bytes(bytes(128) + b"DICM" + meta + body)
    return folder / "object"


ITEMS = implicit(ITEM) * (MAX_SEQUENCE_ITEMS + 1)
OPEN_ITEMS = (implicit(ITEM, length=UNDEFINED) + implicit(ITEM_END)) * (MAX_SEQUENCE_ITEMS + 1)
FEW_ITEMS = implicit(ITEM, explicit(CONTENT_SEQUENCE, b"UN", implicit(ITEM) * 1000))
FLOODS = {
    "defined length": explicit(CONTENT_SEQUENCE, b"SQ", ITEMS),
    "undefined length": explicit(CONTENT_SEQUENCE, b"SQ", ITEMS + implicit(SEQUENCE_END), UNDEFINED),
    "items of undefined length": explicit(CONTENT_SEQUENCE, b"SQ", OPEN_ITEMS),
    "items with another tag": explicit(CONTENT_SEQUENCE, b"SQ", bytes(len(ITEMS))),
    "many short sequences of unknown VR": explicit(CONTENT_SEQUENCE, b"SQ", FEW_ITEMS * 30),
    "private": explicit(PRIVATE, b"UN", ITEMS + implicit(SEQUENCE_END), UNDEFINED),
    "fragments": explicit(PRIVATE, b"OB", ITEMS + implicit(SEQUENCE_END), UNDEFINED),
    "elements": explicit(PRIVATE, b"LO") * (MAX_ELEMENTS + 1),
    "values": explicit((0x0028, 0x1050), b"UN", b"1\\" * (MAX_ELEMENTS + 1)),
    "implicit": implicit(CONTENT_SEQUENCE, ITEMS),
    "implicit private": implicit(PRIVATE, ITEMS + implicit(SEQUENCE_END), UNDEFINED),
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_of_elements_is_refused_however_it_is_encoded(name, tmp_path):
    syntax = uid.ImplicitVRLittleEndian if "implicit" in name else uid.DeflatedExplicitVRLittleEndian
    image = describe(written(tmp_path, syntax, FLOODS[name]))
    assert (image.cause, image.study_uid) == ("limit", "1.23")


def test_the_functional_groups_of_a_large_volume_are_within_the_limits(tmp_path):
    group = [data_set(KVP=30, ImagePositionPatient=[0, 0, 1], FrameLaterality="L", ContentDate="20000101")]
    names = (
        "FrameContent PlanePosition PlaneOrientation PixelMeasures FrameAnatomy FrameVOILUT DerivationImage"
    )
    frame = data_set(**{f"{name}Sequence": group for name in names.split()})
    volume = changed(exam()["LCC"], NumberOfFrames=1000, PerFrameFunctionalGroupsSequence=[frame] * 1000)
    assert "multi-frame image (1000 frames)" in describe(*save([volume], tmp_path)).reason


def test_a_uid_with_two_values_is_read_as_its_first(tmp_path):
    image = changed(exam()["LCC"], StudyInstanceUID=["1.2", "1.3"], SOPInstanceUID=["", "1.4", "1.5"])
    described = describe(*save([image], tmp_path))
    assert (described.study_uid, described.sop_uid, described.view) == ("1.2", "1.4", "LCC")


@pytest.mark.parametrize("vr", [b"ZZ", b"FD", b"US", b"AT", b"DS"])
def test_text_under_a_bad_vr_is_read_as_text(vr, tmp_path):
    (path,) = save([exam()["LCC"]], tmp_path)
    path.write_bytes(path.read_bytes().replace(b"\x10\0\x20\0LO", b"\x10\0\x20\0" + vr))
    assert describe(path).patient_id == read_file(path).header.PatientID == "SECRET-ID"


def test_a_name_is_always_valid_unicode(tmp_path):
    (path,) = save([changed(exam()["LCC"], SpecificCharacterSet="GBK", PatientName="123456789")], tmp_path)
    data = path.read_bytes().replace(b"CS\4\0GBK ", b"CS\6\0UTF_7 ").replace(b"123456789 ", b"A+2AA-^B  ")
    path.write_bytes(data)
    assert text(read_file(path).header, "PatientName") == "A?^B"


def test_any_bad_vr_gives_a_reason_or_readable_text(tmp_path):
    image, chance = exam()["LCC"], random.Random(7)
    (path,) = save([image], tmp_path)
    whole = path.read_bytes()
    keywords = ("PatientName", "PatientID", "StudyDate", "AccessionNumber", "SeriesInstanceUID", "Modality")
    for element in image:
        start = struct.pack("<HH", element.tag.group, element.tag.element)
        for vr in chance.sample([b"ZZ", b"FD", b"US", b"SQ", b"UN", b"IS", b"PN", b"\0\0"], 3):
            path.write_bytes(whole.replace(start + element.VR.encode(), start + vr, 1))
            described = describe(path)
            if not described.reason:
                header = read_file(path).header
                assert described.view == "LCC"
                assert [text(header, name) for name in keywords] == [text(image, name) for name in keywords]
