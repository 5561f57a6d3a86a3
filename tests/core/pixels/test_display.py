"""However a header encodes a picture, the model gets that picture or none."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fourview.errors import UnusableImageError
from fourview.pixels.preprocess import load_view
from fourview.types import View
from fourview_training.data.mammogram import Visit, mammogram
from tests.core.pixels.pictures import SMALL, difference, from_array, from_dicom, phantom, with_bright_skin
from tests.support.forms import lut, store
from tests.support.phantoms import changed
from tests.support.samples import real_exams, samples, twelve_bits

OPPOSITE = str.maketrans("APLRHF", "PARLFH")


@functools.cache
def picture(view="LCC", bright_skin=False):
    """Return 8-bit grey levels, which every bit depth can hold."""
    pixels = phantom((512, 416), view)
    pixels = with_bright_skin(pixels) if bright_skin else pixels
    return np.rint(pixels / pixels.max() * 200).astype(int)


def encode(grey, view, bits=12, signed=False, polarity="", padding="", window="linear"):
    """Return the picture as an image. `polarity` names what the header says of inverted values."""
    step = 2 ** max(bits - 9, 0)
    lowest = -(2 ** (bits - 1)) if signed else 0
    start, end = lowest + 2**bits // 5, lowest + 2**bits // 5 + 200 * step
    stored = end - grey * step if polarity else start + grey * step
    image = changed(mammogram(grey, View(view), Visit()), PresentationLUTShape=None)
    if padding:
        value = {"lowest": lowest, "highest": lowest + 2**bits - 1, "air": end if polarity else start}[
            padding
        ]
        stored = np.where(grey == 0, value, stored)
        image.add_new("PixelPaddingValue", "SS" if signed else "US", value)
    store(image, stored, bits, "MONOCHROME1" if "MONOCHROME1" in polarity else "MONOCHROME2", signed)
    if "INVERSE" in polarity:
        image.PresentationLUTShape = "INVERSE"
    if "LUT" in polarity:
        image.PresentationLUTSequence = [lut(np.linspace(65535, 0, 1024))]
    image.WindowCenter, image.WindowWidth = (start + end + 1) / 2, end - start + 1
    if window != "linear":
        changed(image, WindowCenter=None, WindowWidth=None)
    if window == "lut":
        image.VOILUTSequence = [lut(np.linspace(0, 65535, end - start + 1), start % 2**16)]
    return image


def turn(image, quarters, mirrored):
    """Turn the pixels, and Patient Orientation with them."""
    pixels, (across, down) = image.pixel_array, image.PatientOrientation
    if mirrored:
        pixels, across = pixels[:, ::-1], across.translate(OPPOSITE)
    for _ in range(quarters):
        pixels, across, down = np.rot90(pixels), down, across.translate(OPPOSITE)
    store(image, pixels.copy(), image.BitsStored, image.PhotometricInterpretation, image.PixelRepresentation)
    image.PatientOrientation = [across, down]


@given(
    view=st.sampled_from(View),
    bright_skin=st.booleans(),
    form=st.fixed_dictionaries(
        {
            "bits": st.sampled_from([8, 10, 12, 14, 16]),
            "signed": st.booleans(),
            "polarity": st.sampled_from(
                ["", "MONOCHROME1", "INVERSE", "MONOCHROME1 INVERSE", "LUT", "MONOCHROME1 LUT"]
            ),
            "padding": st.sampled_from(["", "lowest", "highest", "air"]),
            "window": st.sampled_from(["", "linear", "lut"]),
        }
    ),
    quarters=st.integers(0, 3),
    mirrored=st.booleans(),
    header_is_wrong=st.booleans(),
)
@settings(max_examples=400, derandomize=True)
def test_every_form_gives_the_view_and_a_wrong_polarity_a_refusal(
    tmp_path, view, bright_skin, form, quarters, mirrored, header_is_wrong
):
    grey = picture(view, bright_skin)
    image = encode(grey, view, **form)
    turn(image, quarters, mirrored)
    if not header_is_wrong:
        assert difference(from_dicom(image, tmp_path), from_array(grey)) < 2
        return
    changed(image, PresentationLUTShape=None, PresentationLUTSequence=None)
    image.PhotometricInterpretation = "MONOCHROME2" if form["polarity"] else "MONOCHROME1"
    with pytest.raises(UnusableImageError, match="inverted"):
        from_dicom(image, tmp_path)


@pytest.mark.parametrize("view", View)
def test_a_real_negative_is_refused_though_its_air_is_padding(view, tmp_path):
    image = mammogram(twelve_bits(real_exams()["nyu"][view])[::2, ::2], view, Visit())
    image.add_new("PixelPaddingValue", "US", 0)
    assert not from_dicom(image, tmp_path).doubt
    with pytest.raises(UnusableImageError, match="negative"):
        from_dicom(changed(image, PresentationLUTShape="INVERSE"), tmp_path)


def test_the_polarity_of_a_small_dense_breast_is_told(tmp_path):
    pixels = twelve_bits(samples() / "cbis-ddsm-mass/images/Mass-Training_P_01411_RIGHT_MLO_FULL___PRE.png")
    image = mammogram(pixels, View.RMLO, Visit())
    image.add_new("PixelPaddingValue", "US", 0)
    from_dicom(image, tmp_path)
    with pytest.raises(UnusableImageError, match="negative"):
        from_dicom(changed(image, PresentationLUTShape="INVERSE"), tmp_path)


def test_a_stray_dark_pixel_does_not_wash_out_a_padded_image_with_no_window(tmp_path):
    image = encode(picture(), "LCC", 16, padding="lowest", window="")
    pixels = image.pixel_array.copy()
    pixels[252:255, 30:33] = 1
    store(image, pixels, 16)
    assert from_dicom(image, tmp_path).pixels.std() > 0.9 * from_array(picture()).pixels.std()


def test_an_image_of_nothing_but_padding_is_blank(tmp_path):
    with pytest.raises(UnusableImageError, match="blank"):
        from_dicom(encode(picture() * 0, "LCC", padding="highest", window=""), tmp_path)


def test_a_curved_presentation_lut_is_applied(tmp_path):
    image = encode(200 * (picture() / 200) ** 0.5, "LCC")
    image.PresentationLUTSequence = [lut(65535 * np.linspace(0, 1, 4096) ** 2)]
    assert difference(from_dicom(image, tmp_path), from_array(picture())) < 2


@pytest.mark.parametrize("number", [b"1.25", b"-99.5", b"2000.25", b"3999.75"])
def test_a_decimal_comma_changes_nothing(number, tmp_path):
    image = mammogram(picture() * 16, View.LCC, Visit())
    changed(
        image, RescaleSlope="1.25", RescaleIntercept="-99.5", WindowCenter="2000.25", WindowWidth="3999.75"
    )
    expected = from_dicom(image, tmp_path)
    path = tmp_path / "image"
    assert number in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(number, number.replace(b".", b",")))
    assert difference(load_view(path, SMALL), expected) == 0
