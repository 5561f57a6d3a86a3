"""Phantom images to send and to edit."""

import copy
import functools

import numpy as np
from pydicom import uid

from fourview_training.data.mammogram import Visit, mammogram, new_uid
from fourview_training.data.phantoms import draw_exam


@functools.cache
def _drawn(seed, lesions):
    return list(draw_exam(seed, lesions))


def exam(lesions="", seed=5000, visit=None):
    """A new study, as a data set for each view."""
    visit = visit or Visit("SECRET-ID")
    return {phantom.view: mammogram(phantom.pixels, phantom.view, visit) for phantom in _drawn(seed, lesions)}


def retake(image, lesions="", seed=5000):
    """Another, newer image of the same view in the same study, for which the breast has moved a little."""
    visit = Visit(image.PatientID, image.StudyInstanceUID, image.SeriesInstanceUID)
    other = exam(lesions, seed, visit)[image.ImageLaterality + image.ViewPosition]
    other.InstanceNumber = image.InstanceNumber + 10
    moved = 5 * (other.InstanceNumber // 10)
    other.PixelData = np.pad(other.pixel_array[moved:], ((0, moved), (0, 0))).tobytes()
    return other


def corrected(image, mirrored=False, **attributes):
    """The same exposure under new UIDs, as a PACS sends a correction."""
    other = changed(copy.deepcopy(image), SOPInstanceUID=new_uid(), SeriesInstanceUID=new_uid(), **attributes)
    if mirrored:
        other.PixelData = image.pixel_array[:, ::-1].tobytes()
    return other


def dose_report(image, **attributes):
    """A radiation dose report in the image's study."""
    kind = {"SOPClassUID": uid.XRayRadiationDoseSRStorage, "Modality": "SR", "PixelData": None}
    return corrected(image, **kind, **attributes)


def changed(image, **attributes):
    """Sets attributes; None deletes one."""
    for keyword, value in attributes.items():
        if value is None:
            image.pop(keyword, None)
        else:
            setattr(image, keyword, value)
    return image


def save(images, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{new_uid()}.dcm" for _ in images]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path, enforce_file_format=True)
    return paths


def rejection_note(*images, title="113001"):
    import highdicom
    from pydicom.sr.coding import Code

    content = highdicom.ko.KeyObjectSelection(Code(title, "DCM", "Rejected"), images)
    return highdicom.ko.KeyObjectSelectionDocument(images, content, new_uid(), 99, new_uid(), 1, "Test")
