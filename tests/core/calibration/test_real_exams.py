import shutil
from zlib import crc32

import fourview
from fourview.calibration.calibrate import Request, calibrate
from fourview.data.manifest import write_manifest
from fourview.evaluation.outcomes import OutcomeRules
from fourview_training.data.importing import import_data
from tests.support.samples import samples


def test_a_threshold_from_half_of_a_real_set_holds_on_the_other_half(repository, tmp_path):
    models = shutil.copytree(repository, tmp_path / "models")
    entries, _ = import_data("cbis-ddsm", samples() / "cbis-ddsm-mass")
    first, second, scores = tmp_path / "first.csv", tmp_path / "second.csv", tmp_path / "scores.csv"
    for half, path in enumerate((first, second)):
        write_manifest([entry for entry in entries if crc32(entry.patient_id.encode()) % 2 == half], path)

    fourview.write_scores(first, scores, repository=models)
    new = calibrate(models, Request("dualview", scores, first, "recall_rate", 0.1, OutcomeRules()))
    assert not new.calibration.gives_probability  # half of these women have cancer

    results = [result.breasts.values() for result in fourview.score(second, repository=models)]
    own = [breasts for breasts in results if any(breast.model == "dualview" for breast in breasts)]
    recalled = sum(any(breast.flagged for breast in breasts) for breasts in own)
    assert abs(recalled / len(own) - 0.1) < 0.055  # two standard errors, with 235 exams a side
