"""The views that a model would see, as PNG files."""

import hashlib
from pathlib import Path

import cv2

from fourview.exams.preparation import Prepared
from fourview.result import Selection


def write_previews(prepared: Prepared, folder: Path) -> Selection:
    """Each study gets a folder named by a hash, since a UID is a sender's text."""
    exam, selection = prepared.exam, prepared.selection()
    identity = repr((exam.study_uid, [image.patient_id for image in exam.images[:1]]))
    folder = folder / hashlib.sha256(identity.encode()).hexdigest()[:12]
    views = {}
    for name, images in exam.views.items():
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / (f"{name}-{i + 1}.png" if i else f"{name}.png") for i in range(len(images))]
        for image, path in zip(images, paths, strict=True):
            path.write_bytes(cv2.imencode(".png", prepared.views[image.path].pixels)[1].tobytes())
        used = zip(selection.views[name], paths, strict=True)
        views[name] = tuple(image.model_copy(update={"preview": str(path)}) for image, path in used)
    return selection.model_copy(update={"views": views})
