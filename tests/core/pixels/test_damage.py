"""Damaged and oversized files get a reason, and take nothing down."""

import json
import os
import resource
import struct
import time
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import dcmread, uid
from pydicom.encaps import generate_frames

from fourview.dicom.describe import describe
from fourview.dicom.file import read_file
from fourview.errors import UnusableImageError
from fourview.exams.preparation import prepare
from fourview.pixels.isolation import Child
from fourview.pixels.settings import Preprocessing
from tests.support.commands import fourview
from tests.support.forms import COMPRESSED, SYNTAXES, set_stream, write_form
from tests.support.phantoms import changed, exam, save

SMALL = Preprocessing(height=64, width=64)


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoded")
    return {form: write_form(form, exam()["LCC"], folder / form) for form in SYNTAXES}


@pytest.fixture
def examine(tmp_path, loader):
    def examine(data):
        (path := tmp_path / "image").write_bytes(data)
        loader.forget({path})
        return prepare("1", [describe(path)], SMALL, (), loader).exam

    return examine


@given(st.sampled_from(SYNTAXES), st.one_of(st.integers(0, 1500), st.floats(0, 0.97)))
@settings(max_examples=200)
def test_a_truncated_file_gives_a_reason(encoded, examine, form, kept):
    data = encoded[form].read_bytes()
    exam = examine(data[: kept if isinstance(kept, int) else int(kept * len(data))])
    assert not exam.views and exam.skipped[0].reason
    assert exam.skipped[0].study_uid in ("", describe(encoded[form]).study_uid)


@given(
    st.sampled_from(SYNTAXES),
    st.dictionaries(st.integers(128, 1800), st.integers(0, 255), min_size=1, max_size=8),
)
@settings(max_examples=300)
def test_a_damaged_file_is_used_or_gives_a_reason(encoded, examine, form, damage):
    data = bytearray(encoded[form].read_bytes())
    for position, value in damage.items():
        data[position] = value
    exam = examine(data)
    assert len(exam.images) + sum(bool(image.reason) for image in exam.skipped) == 1


@pytest.mark.parametrize("form", COMPRESSED)
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9", "zeros"])
@pytest.mark.parametrize("share", [0.3, 0.8])
def test_a_short_code_stream_in_a_whole_file_is_not_scored(encoded, examine, form, ending, share, tmp_path):
    image = dcmread(encoded[form])
    stream = next(generate_frames(image.PixelData, number_of_frames=1))
    short = stream[: int(share * len(stream)) // 2 * 2]
    short = short.ljust(len(stream), b"\0") if ending == "zeros" else short + ending
    set_stream(image, short, image.file_meta.TransferSyntaxUID)
    assert examine(save([image], tmp_path)[0].read_bytes()).skipped[0].cause == "unreadable"


@pytest.mark.parametrize("form", ["jpeg-lossless", "jpeg-ls", "jpeg-2000", "htj2k"])
def test_a_decoders_own_error_is_never_the_reason(encoded, examine, form, tmp_path):
    image = dcmread(encoded[form])
    stream = next(generate_frames(image.PixelData, number_of_frames=1))
    syntax = image.file_meta.TransferSyntaxUID
    set_stream(image, stream[:4], syntax)
    (skipped,) = examine(save([image], tmp_path)[0].read_bytes()).skipped
    assert skipped.reason == f"the pixel data is damaged, or is not in the syntax {syntax.name}"


def test_a_crash_or_a_hang_costs_one_call():
    child = Child(seconds=60)
    with pytest.raises(UnusableImageError, match="the decoder crashed") as crash:
        child.call(os.abort)
    assert child.call(abs, -1) == 1
    child._seconds = 0.3
    with pytest.raises(UnusableImageError, match=r"limit of 0\.3 s") as hang:
        child.call(time.sleep, 30)
    assert crash.value.cause == hang.value.cause == "temporary"
    child._seconds = 60
    assert child.call(abs, -2) == 2
    child.stop()


def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, encoded):
    def split(path):
        data, file = path.read_bytes(), read_file(path)
        return data[: file.start], data[file.start : file.start + file.pixel_offset]

    save(
        [changed(exam()["LCC"], Rows=60_000, Columns=60_000), changed(exam()["LCC"], NumberOfFrames=10**9)],
        tmp_path,
    )
    for depth in (40, 5000):
        opening = struct.pack("<HH2s2xIHHI", 0x40, 0xA730, b"SQ", 0xFFFFFFFF, 0xFFFE, 0xE000, 0xFFFFFFFF)
        closing = struct.pack("<HHIHHI", 0xFFFE, 0xE00D, 0, 0xFFFE, 0xE0DD, 0)
        meta, header = split(*save([exam()["LCC"]], tmp_path / "whole"))
        (tmp_path / f"deep-{depth}").write_bytes(meta + header + opening * depth + closing * depth)

    meta, header = split(*save([exam()["LCC"]], tmp_path / "whole"))
    huge = struct.pack("<HH2s2xI", 0x2051, 0x1000, b"OB", 2**31)
    (tmp_path / "claim").write_bytes(meta + header + huge)
    _, header = split(*save([exam()["LCC"]], tmp_path / "whole"))
    deflater = zlib.compressobj(wbits=-15)
    start = deflater.compress(header + huge) + deflater.flush(zlib.Z_FULL_FLUSH)
    zeros = deflater.compress(bytes(2**24)) + deflater.flush(zlib.Z_FULL_FLUSH)
    (tmp_path / "bomb").write_bytes(split(encoded["deflated"])[0] + start + zeros * 256)

    image = dcmread(encoded["jpeg-2000"])
    stream = bytearray(next(generate_frames(image.PixelData, number_of_frames=1)))
    stream[8:16] = struct.pack(">II", 200_000, 200_000)
    set_stream(image, bytes(stream), uid.JPEG2000Lossless)
    save([image], tmp_path)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (15, 15))

    files = [path for path in tmp_path.iterdir() if path.is_file()]
    output = fourview("inspect", "--json", *files, preexec_fn=cap).stdout
    reasons = [image["reason"] for line in output.splitlines() for image in json.loads(line)["skipped"]]
    for expected, count in {
        "limit of 100,000,000 pixels": 1,
        "multi-frame image": 1,
        "limit of 32 nested sequences": 2,
        "limit of 16,777,216 bytes of header": 2,
        "code stream's size is (200000, 200000)": 1,
    }.items():
        assert sum(expected in reason for reason in reasons) == count, reasons
