import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from fourview import score
from fourview.calibration.calibrate import Request, calibrate
from fourview.engines.in_process import InProcessEngine
from fourview.engines.runtimes import OnnxRuntime, load_fastest
from fourview.errors import FourviewError
from fourview.evaluation.outcomes import OutcomeRules
from fourview.models.card import Card
from fourview.models.listing import list_versions
from fourview.models.parity import canaries, check_canaries
from fourview.models.repository import FP16_FILE, ONNX_FILE
from fourview.models.scoring import sigmoid
from fourview.similar.signatures import ModelFeatures
from fourview.triton.activation import promote
from tests.support.commands import fourview
from tests.support.phantoms import exam, save
from tests.support.versions import add_version

EXAMS = 2000


class Site:
    """A repository, and made-up screening exams whose logits overstate the risk."""

    def __init__(self, folder, repository):
        self.repository = shutil.copytree(repository, folder / "models")
        self.scores, self.outcomes = folder / "scores.csv", folder / "outcomes.csv"
        self.draw()

    def draw(self, intercept=-4.6):
        random = np.random.default_rng(0)
        self.logits = random.normal(-1, 2, (EXAMS, 2))
        self.cancers = random.random((EXAMS, 2)) < sigmoid(0.7 * self.logits + intercept)
        rows = [f"SECRET{number},{'LR'[side]}" for number, side in np.argwhere(self.cancers)]
        self.outcomes.write_text("\n".join(["MRN,Side", *rows]))
        self.score()

    def card(self, version, model="fvnet"):
        return Card.load(self.repository / model / str(version))

    def score(self, *cards):
        """Write the scores that these versions give, taking the exams in turn."""
        cards, rows = cards or [self.card(1)], []
        for number, logits in enumerate(self.logits):
            card = cards[number % len(cards)]
            rows.append({"patient_id": f"SECRET{number}", "study_date": f"2024{1 + number % 12:02}17"})
            for side, given in zip("LR", sigmoid(card.scaling.apply(logits)).round(6), strict=True):
                fields = {"score": given, "model": card.model, "model_version": card.version}
                rows[-1] |= {f"{side}_{name}": value for name, value in fields.items()}
                rows[-1][f"{side}_threshold"] = card.threshold
        with self.scores.open("w") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    def calibrate(self, model="fvnet", **options):
        request = Request(
            model, self.scores, self.outcomes, "recall_rate", 0.1, OutcomeRules(True), **options
        )
        return calibrate(self.repository, request)

    def roles(self, model="fvnet"):
        return [each.role for each in list_versions(self.repository) if each.model == model]


@pytest.fixture
def site(tmp_path, repository):
    return Site(tmp_path, repository)


def test_the_new_version_meets_the_aim_and_its_graph_gives_the_probability(site, engine):
    site.calibrate()
    old, new = site.card(1), site.card(2)
    scores = sigmoid(new.scaling.apply(site.logits))
    assert (scores.round(6) >= new.threshold).any(axis=1).mean() == 0.1
    assert scores.mean() == pytest.approx(site.cancers.mean(), rel=0.02)
    assert new.gives_probability and new.prevalence == pytest.approx(site.cancers.mean(), abs=1e-6)
    assert new.percentile(np.percentile(scores, 80)) == pytest.approx(80, abs=0.1)
    data = new.calibration.data
    assert (data.exams, data.first_month, data.last_month) == (EXAMS, "2024-01", "2024-12")
    assert "SECRET" not in new.to_json() and str(site.scores.parent) not in new.to_json()

    onnx.checker.check_model(site.repository / "fvnet/2" / ONNX_FILE, full_check=True)
    views = canaries(old, 4)
    before, after = engine.infer(old, views), InProcessEngine(site.repository).infer(new, views)
    assert after.logit == pytest.approx(new.scaling.apply(before.logit), abs=1e-4)
    assert np.array_equal(after.heatmap, before.heatmap) and np.array_equal(after.features, before.features)
    assert ModelFeatures(engine, new).name == ModelFeatures(engine, old).name  # an index stays valid


def test_only_a_calibrated_version_gives_a_probability(site, tmp_path):
    paths = save(list(exam("L").values()), tmp_path / "study")
    (before,) = score(paths, repository=site.repository)
    site.calibrate()
    (after,) = score(paths, repository=site.repository)
    assert "probability" not in before.model_dump_json()
    old, new = before.breasts["L"], after.breasts["L"]
    assert (
        new.probability
        == new.score
        == pytest.approx(sigmoid(site.card(2).scaling.apply(old.logit)), abs=1e-5)
    )


def test_a_trained_model_passes_its_canaries_in_lower_precisions(demo_repository, tmp_path):
    site = Site(tmp_path, demo_repository)
    site.calibrate()
    card = site.card(2)
    assert card.gives_probability
    for runtime in (
        load_fastest(site.repository / "fvnet/2"),
        OnnxRuntime(site.repository / "fvnet/2" / FP16_FILE),
    ):
        check_canaries(card, runtime.run(canaries(card, 2))["logit"])


@pytest.mark.parametrize("scorers", [[1], [2], [1, 2]])
def test_calibrating_again_gives_the_same_version(site, scorers):
    site.calibrate()
    site.score(*map(site.card, scorers))
    assert site.calibrate().calibration.from_version == "2"
    first, second = site.card(2), site.card(3)
    assert second.threshold == pytest.approx(first.threshold, abs=2e-6)
    assert np.allclose(second.canary_logits, first.canary_logits, atol=0.01)
    assert second.weights_version == "1" and site.roles() == [None, None, "live"]


def test_exams_that_another_model_scored_are_left_out(site):
    add_version(site.repository, shadow=True)
    site.score(*[site.card(1)] * 8, site.card(1, "dualview"), site.card(2))
    with pytest.raises(FourviewError, match="versions 1 and 2; choose one"):
        site.calibrate()
    new = site.calibrate(version=1)
    assert (new.calibration.data.exams, new.losses[0].exams) == (0.8 * EXAMS, 0.2 * EXAMS)


def test_a_shadow_is_calibrated_from_the_gateways_shadow_columns(site):
    add_version(site.repository, name="next", shadow=True)
    header, *rows = site.scores.read_text().splitlines()
    header += ",shadow_model,shadow_model_version,shadow_left_score,shadow_right_score"
    shadows = sigmoid(site.logits / 2 + 1).round(6)
    rows = [f"{row},next,1.0,{left},{right}" for row, (left, right) in zip(rows, shadows, strict=True)]
    site.scores.write_text("\n".join([header, *rows]))
    live, shadow = site.calibrate(), site.calibrate("next")
    assert (live.role, shadow.role) == ("live", "shadow")
    assert shadow.calibration.scaling.slope == pytest.approx(2 * live.calibration.scaling.slope, rel=1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "other"}, "no score from fvnet: its scores are from other version 1"),
        ({"model": ""}, "it names no model"),
        ({"version": "7"}, "version 7, which .* does not have"),
        ({"threshold": 0.3}, "cannot have given"),
    ],
)
def test_scores_from_elsewhere_are_refused(site, changes, message):
    site.score(site.card(1).model_copy(update=changes))
    with pytest.raises(FourviewError, match=message):
        site.calibrate()
    assert site.roles() == ["live"]


def test_older_weights_are_calibrated_only_when_named_and_get_no_role(site):
    add_version(site.repository)
    with pytest.raises(FourviewError, match="not those of version 2"):
        site.calibrate()
    assert site.calibrate(version=1).role is None and site.roles() == [None, "live", None]


def test_a_version_keeps_its_role_unless_it_is_to_be_a_shadow(site):
    assert site.calibrate(shadow=True).role == "shadow" and site.roles() == ["live", "shadow"]
    site.score(site.card(2))
    assert site.calibrate().role == "shadow" and site.roles() == ["live", None, "shadow"]
    promote(site.repository, "dualview", take_over=True)
    site.score()
    assert site.calibrate().role == "standby" and site.roles() == [None, None, "shadow", "standby"]


def test_too_few_cancers_are_refused(site):
    site.draw(intercept=-7)
    with pytest.raises(FourviewError, match=f"too few patients with cancer.*: {site.cancers.sum()}, and 20"):
        site.calibrate()


def test_too_many_cancers_give_a_threshold_but_no_probability(site):
    site.calibrate()
    site.draw(intercept=-2)
    assert "not consecutive screens" in site.calibrate().warnings[0]
    earlier, card = site.card(2), site.card(3)
    assert not card.gives_probability and card.canary_logits == pytest.approx(np.array(earlier.canary_logits))
    assert (sigmoid(card.scaling.apply(site.logits)).round(6) >= card.threshold).any(axis=1).mean() == 0.1
    assert "observed_to_expected" not in card.calibration.cross_fitted


def test_the_command_needs_only_the_base_install_and_reads_a_sheet_without_sides(site):
    site.outcomes.write_text(
        "\n".join(["MRN", *(f"SECRET{e}" for e in np.flatnonzero(site.cancers.any(axis=1)))])
    )
    arguments = ["models", "calibrate", "fvnet", "--repository", site.repository, "--unlisted-negative"]
    arguments += ["--scores", site.scores, "--outcomes", site.outcomes]
    assert "give one of --recall-rate" in fourview(*arguments, fails=True).stderr
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'scipy', 'sklearn', 'openvino']))\n"
        "from fourview_cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, *arguments, "--sensitivity", "0.8", "--json"]
    figures = json.loads(subprocess.check_output(command))["calibration"]["cross_fitted"]
    assert figures["sensitivity"]["value"] == pytest.approx(0.8, abs=0.05)
    assert site.card(2).prevalence == pytest.approx(site.cancers.mean(), rel=0.1)
