import pytest
from pydicom import uid

from fourview.dicom.file import numbers, read_file, text
from tests.support.phantoms import changed, exam, save


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("written", "read"),
    [
        (b"2047,5\\ 1,5E+2", [2047.5, 150]),
        (b"+12.25\\-,5\0", [12.25, -0.5]),
        (b"7\\wide\\9", [7]),
        (b"NaN", []),
        (b"1e999", []),
        (b"", []),
    ],
)
def test_numbers_as_devices_write_them(syntax, written, read, tmp_path):
    image = changed(exam()["LCC"], WindowCenter="1234567.12345678")
    image.file_meta.TransferSyntaxUID = syntax
    (path,) = save([image], tmp_path)
    path.write_bytes(path.read_bytes().replace(b"1234567.12345678", written.ljust(16)))
    header = read_file(path).header
    assert numbers(header, "WindowCenter") == read
    assert numbers(header, "Rows") == [image.Rows]
    assert numbers(header, "KVP") == []


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("character_set", "value"),
    [
        ("ISO_IR 100", " L CC"),
        ("ISO_IR 100", "Münster"),
        ("ISO_IR 192", "a\\\\b"),
        ("\\ISO 2022 IR 87", "乳房"),
    ],
)
def test_text_is_what_pydicom_reads(syntax, character_set, value, tmp_path):
    image = changed(exam()["LCC"], SpecificCharacterSet=character_set, SeriesDescription=value)
    image.file_meta.TransferSyntaxUID = syntax
    header = read_file(*save([image], tmp_path)).header
    keywords = [element.keyword for element in image if element.VR not in ("SQ", "OW")]
    raw = [text(header, keyword) for keyword in keywords]
    header.decode()
    assert raw == [text(header, keyword) for keyword in keywords]
    assert text(header, "SeriesDescription") == text(image, "SeriesDescription")
