"""Studies with real tissue texture and noise, in any size and transfer syntax."""

import subprocess
import time
from pathlib import Path

import cv2
import numpy as np

from fourview_training.mammogram import Visit, mammogram, new_uid
from tests.support.commands import peer
from tests.support.forms import write_form
from tests.support.samples import real_exams

# Rows, columns, bits, and the exam that lends its texture.
SIZES = {
    "standard": (4096, 3328, 12, "nyu"),
    "small": (2294, 1914, 8, "Benign-0240"),
    "large": (5928, 4728, 14, "Normal-0010"),
}
PROPOSALS = {
    "plain": "-xe",
    "jpeg-2000": "-xv",
    "jpeg-lossless": "-xs",
    "jpeg-ls": "-xt",
    "rle": "-xr",
    "deflated": "-xd",
}


class Study:
    def __init__(self, folder: Path, size: str = "standard", form: str = "plain", views: int = 4) -> None:
        rows, columns, bits, exam = SIZES[size]
        visit, random = Visit(), np.random.default_rng(0)
        self.form, self.uid, self.folder, self.paths = form, visit.study_uid, folder, []
        folder.mkdir(parents=True)
        for view, picture in list(real_exams()[exam].items())[:views]:
            tissue = cv2.resize(
                cv2.imread(str(picture), 0).astype("f4") / 255, (columns, rows), interpolation=cv2.INTER_CUBIC
            )
            noisy = tissue + 0.003 * random.standard_normal(tissue.shape, "f4") * (tissue > 0.004)
            image = mammogram(np.clip(noisy, 0, 1) * (2**bits - 1), view, visit, bits)
            self.paths.append(write_form(form, image, folder / view))

    def renew(self) -> str:
        """Become a study that no receiver has seen, by writing a new UID over the old."""
        while len(uid := new_uid()) != len(self.uid):
            pass
        for path in self.paths:
            with path.open("r+b") as file:
                file.seek(file.read(4096).index(self.uid.encode()))
                file.write(uid.encode())
        self.uid = uid
        return uid

    def send(self, port: int) -> float:
        """Returns when storescu, having started up, asked for the association."""
        command = [peer("storescu"), "-v", "-R", PROPOSALS[self.form], "127.0.0.1", str(port), *self.paths]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as sender:
            started = next(time.perf_counter() for line in sender.stdout if b"Requesting Association" in line)
            output = sender.stdout.read()
        assert output.count(b"Store Response (Success)") == len(self.paths), output
        return started
