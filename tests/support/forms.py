"""One mammogram in each of the forms in which devices and archives write it."""

import copy

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import pixel_array

from tests.support.commands import run

# Real encoders: each takes an input and an output file.
ENCODERS = {
    "implicit": ["dcmconv", "+ti"],
    "big-endian": ["dcmconv", "+tb"],
    "deflated": ["dcmconv", "+td", "+cl", "1"],
    "no-preamble": ["dcmconv", "+ti", "-F"],
    "rle": ["dcmcrle"],
    "jpeg-lossless": ["dcmcjpeg", "+e1"],
    "jpeg-lossless-sv6": ["dcmcjpeg", "+el"],
    "jpeg-fragments": ["dcmcjpeg", "+e1", "+fs", "64"],
    "jpeg-extended": ["dcmcjpeg", "+ee", "+q", "100", "+un"],
    "jpeg-ls": ["dcmcjpls"],
    "jpeg-2000": ["gdcmconv", "--j2k"],
}
EDITS = {}
COMPRESSED = ("rle", "jpeg-lossless", "jpeg-extended", "jpeg-ls", "jpeg-2000", "htj2k")
SYNTAXES = ("plain", "implicit", "big-endian", "deflated", *COMPRESSED)


def write_form(name, image, path):
    """`name` is an edit, an encoder, or an edit and an encoder joined by +. `image` has 12 bits."""
    image = copy.deepcopy(image)
    edit, _, encoder = ("", "", name) if name in ENCODERS else name.partition("+")
    if edit:
        EDITS[edit](image, pixel_array(image))
    plain = path.with_suffix(".plain") if encoder else path
    image.save_as(plain, enforce_file_format=True)
    if encoder:
        run(*ENCODERS[encoder], plain, path)
        plain.unlink()
    return path


def set_stream(image, stream, syntax):
    image.PixelData = encapsulate([stream])
    image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True
    image.file_meta.TransferSyntaxUID = syntax


def store(image, pixels, bits=12, photometric="MONOCHROME2", signed=False):
    dtype = ("i" if signed else "u") + ("1" if bits == 8 else "2")
    image.set_pixel_data(np.rint(pixels).astype(dtype), photometric, bits, generate_instance_uid=False)


def edit(function):
    EDITS[function.__name__.replace("_", "-")] = function
    return function


def lut(table, first=0, length=None):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(table) if length is None else length, first, 16])
    item.add_new("LUTData", "OW", np.rint(table).astype("<u2").tobytes())
    return item


@edit
def plain(image, pixels):
    pass


@edit
def monochrome1(image, pixels):
    store(image, 4095 - pixels, photometric="MONOCHROME1")
    del image.PresentationLUTShape


@edit
def monochrome1_inverse(image, pixels):
    monochrome1(image, pixels)
    image.PresentationLUTShape = "INVERSE"


@edit
def several_windows(image, pixels):
    store(image, 1000 + pixels / 2)
    image.WindowCenter, image.WindowWidth = [2024, 1500, 2600], [2048, 500, 900]


@edit
def linear_exact(image, pixels):
    several_windows(image, pixels)
    image.VOILUTFunction = "LINEAR_EXACT"


@edit
def sigmoid(image, pixels):
    shown = 0.1 + 0.8 * pixels / 4095
    store(image, 2500 + 1200 / 4 * np.log(shown / (1 - shown)))
    image.WindowCenter, image.WindowWidth, image.VOILUTFunction = [2500, 2300], [1200, 600], "SIGMOID"


@edit
def voi_lut_beside_windows(image, pixels):
    store(image, 4095 * (pixels / 4095) ** 0.9)
    image.VOILUTSequence = [lut(65535 * np.linspace(0, 1, 4096) ** (1 / 0.9))]
    image.WindowCenter, image.WindowWidth = [900, 1000], [300, 400]


@edit
def lut_of_length_zero(image, pixels):
    store(image, 65535 - pixels * 16.0, 16)
    image.VOILUTSequence = [lut(np.arange(65535, -1, -1), length=0)]


@edit
def modality_lut(image, pixels):
    store(image, 4095 - pixels)
    image.ModalityLUTSequence = [lut(np.arange(4095, -1, -1))]
    del image.RescaleSlope, image.RescaleIntercept


@edit
def rescaled(image, pixels):
    store(image, pixels / 2 + 500)
    image.RescaleSlope, image.RescaleIntercept = 2, -1000


@edit
def empty_values(image, pixels):
    image.RescaleSlope = image.RescaleIntercept = None
    image.VOILUTSequence = [Dataset()]


@edit
def no_window(image, pixels):
    del image.WindowCenter, image.WindowWidth


@edit
def white_padding(image, pixels):
    store(image, np.where(pixels == 0, 16000 + np.arange(image.Columns) % 300, pixels), 14)
    image.add_new("PixelPaddingValue", "US", 16383)
    image.add_new("PixelPaddingRangeLimit", "US", 16000)


@edit
def padding_without_window(image, pixels):
    store(image, np.where(pixels == 0, 0, 30000.0 + pixels), 16)
    image.add_new("PixelPaddingValue", "US", 0)
    no_window(image, pixels)


@edit
def inverting_presentation_lut(image, pixels):
    monochrome1(image, pixels)
    image.PhotometricInterpretation = "MONOCHROME2"
    image.PresentationLUTSequence = [lut(np.linspace(65535, 0, 256))]


@edit
def signed(image, pixels):
    store(image, pixels - 2048.0, signed=True)
    image.WindowCenter = 0


@edit
def overlay_bit(image, pixels):
    image.PixelData = (pixels | (np.arange(image.Columns) % 7 == 0).astype("<u2") << 15).tobytes()


@edit
def mirrored(image, pixels):
    store(image, pixels[:, ::-1])


@edit
def turned(image, pixels):
    store(image, pixels[::-1, ::-1])
    image.PatientOrientation = [
        way.translate(str.maketrans("APLRHF", "PARLFH")) for way in image.PatientOrientation
    ]


@edit
def transposed(image, pixels):
    store(image, pixels.T.copy())
    image.PatientOrientation = image.PatientOrientation[::-1]


@edit
def htj2k(image, pixels):
    set_stream(image, imagecodecs.htj2k_encode(pixels, reversible=True), uid.HTJ2KLossless)


@edit
def stream_deeper_than_header(image, pixels):
    stream = imagecodecs.jpeg2k_encode(pixels, codecformat="J2K", reversible=True, bitspersample=16)
    set_stream(image, stream, uid.JPEG2000Lossless)


@edit
def stream_shallower_than_header(image, pixels):
    set_stream(image, imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12), uid.JPEGLosslessSV1)
    image.BitsStored, image.HighBit = 16, 15


def _depth(bits):
    def change(image, pixels):
        store(image, pixels * ((2**bits - 1) / 4095), bits)
        image.WindowCenter, image.WindowWidth = 2 ** (bits - 1), 2**bits

    return change


EDITS.update({f"{bits}-bits": _depth(bits) for bits in (8, 10, 14, 16)})
FORMS = [
    *EDITS,
    *ENCODERS,
    "8-bits+jpeg-2000",
    "8-bits+rle",
    "monochrome1+jpeg-2000",
    "signed+jpeg-2000",
    "white-padding+jpeg-2000",
    "voi-lut-beside-windows+big-endian",
    "voi-lut-beside-windows+implicit",
]
