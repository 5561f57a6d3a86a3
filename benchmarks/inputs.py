"""Studies with real tissue texture and noise, in any size and transfer syntax."""

import io
import itertools
import shutil
import subprocess
import time

import cv2
import numpy as np
from isal import isal_zlib

from fourview.dicom.file import read_file
from fourview_training.data.mammogram import Visit, mammogram, new_uid
from fourview_training.data.phantoms import SHAPE, draw_exam
from tests.support.commands import peer
from tests.support.forms import SYNTAXES, write_form
from tests.support.samples import real_exams

# Rows, columns, bits, and the exam that lends its texture.
SIZES = {
    "standard": (4096, 3328, 12, "nyu"),
    "small": (2294, 1914, 8, "Benign-0240"),
    "large": (5928, 4728, 14, "Normal-0010"),
}
PROPOSALS = {
    "plain": ["-xe"],
    "implicit": ["-xi"],
    "big-endian": ["-xb"],
    "deflated": ["-xd", "+cl", "1"],
    "rle": ["-xr"],
    "jpeg-lossless": ["-xs"],
    "jpeg-extended": ["-xx"],
    "jpeg-ls": ["-xt"],
    "jpeg-2000": ["-xv"],
}


class Study:
    def __init__(self, folder, size="standard", form="plain", views=4, exam=None):
        rows, columns, bits, usual_exam = SIZES[size]
        visit, random = Visit(), np.random.default_rng(0)
        self.form, self.uid, self.folder, self.paths = form, visit.study_uid, folder, []
        folder.mkdir(parents=True)
        for view, picture in list(real_exams()[exam or usual_exam].items())[:views]:
            tissue = cv2.resize(
                cv2.imread(str(picture), 0).astype("f4") / 255, (columns, rows), interpolation=cv2.INTER_CUBIC
            )
            noisy = tissue + 0.003 * random.standard_normal(tissue.shape, "f4") * (tissue > 0.004)
            image = mammogram(np.clip(noisy, 0, 1) * (2**bits - 1), view, visit, bits)
            self.paths.append(write_form(form, image, folder / view))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def renew(self) -> str:
        """Become a study that no receiver has seen, by writing a new UID over the old."""
        old, self.uid = self.uid, _uid_like(self.uid)
        for path in self.paths:
            if self.form == "deflated":
                start, data = read_file(path).start, path.read_bytes()
                inflated = isal_zlib.decompress(data[start:], -15).replace(old.encode(), self.uid.encode(), 1)
                path.write_bytes(data[:start] + isal_zlib.compress(inflated, wbits=-15))
            else:
                with path.open("r+b") as file:
                    file.seek(file.read(4096).index(old.encode()))
                    file.write(self.uid.encode())
        return self.uid

    def send(self, port: int) -> float:
        """Returns when storescu, having started up, asked for the association."""
        command = [peer("storescu"), "-v", "-R", *PROPOSALS[self.form], "127.0.0.1", str(port), *self.paths]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as sender:
            started = next(time.perf_counter() for line in sender.stdout if b"Requesting Association" in line)
            output = sender.stdout.read()
        assert output.count(b"Store Response (Success)") == len(self.paths), output
        return started


def mixed_archive(folder):
    """Each real exam once, with the sizes and syntaxes in turn. Returns how many."""
    exams = real_exams()
    for exam, size, form in zip(exams, itertools.cycle(SIZES), itertools.cycle(SYNTAXES)):
        Study(folder / exam, size, form, exam=exam)
    return len(exams)


def phantom_archive(folder, count, shape=SHAPE):
    """Many small studies that differ in their UIDs alone. Returns those."""
    visit, files = Visit(), {}
    for phantom in draw_exam(0, "L", shape):
        mammogram(phantom.pixels, phantom.view, visit).save_as(file := io.BytesIO(), enforce_file_format=True)
        files[phantom.view] = file.getvalue()
    uids = [_uid_like(visit.study_uid) for _ in range(count)]
    for uid in uids:
        (folder / uid).mkdir(parents=True)
        for view, data in files.items():
            (folder / uid / view).write_bytes(data.replace(visit.study_uid.encode(), uid.encode()))
    return uids


def _uid_like(old):
    return next(uid for uid in iter(new_uid, None) if len(uid) == len(old))
