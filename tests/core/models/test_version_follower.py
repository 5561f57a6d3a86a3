"""A service follows the repository's roles, and serves the last good version."""

import json
import shutil

import pytest

from fourview.dicom.describe import describe
from fourview.engines.in_process import InProcessEngine
from fourview.errors import BadVersionError, EngineUnavailableError, FourviewError, NoModelError
from fourview.models import failures, parity, version_follower
from fourview.models.checksums import CHECKSUMS_FILE
from fourview.models.version_follower import VersionFollower
from fourview.triton.activation import promote, retire, roll_back
from tests.released.observing import STORED
from tests.support.commands import fourview, json_lines
from tests.support.engines import score_study
from tests.support.phantoms import exam, save
from tests.support.versions import add_version


@pytest.fixture
def models(repository, tmp_path):
    return shutil.copytree(repository, tmp_path / "models")


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(STORED / "repository", tmp_path / "released")


def restart(models):
    engine = InProcessEngine(models, serving=True)
    engine.refresh()
    return engine


def numbers(cards):
    return {model: int(card.version) for model, card in cards.items()}


def failed(engine):
    return [(failure.model, failure.version, failure.role) for failure in engine.failures]


def edit_threshold(version):
    card = json.loads((version / "card.json").read_text())
    (version / "card.json").write_text(json.dumps(card | {"threshold": 0.999}))


def test_a_faulty_version_is_tried_once_and_one_that_met_a_mishap_again(models, monkeypatch):
    def try_version(card):
        tried.append(card.version)
        if errors:
            raise errors.pop()

    monkeypatch.setattr(version_follower, "back_off", lambda *_: 0)
    tried, errors, served = [], [], []
    follower = VersionFollower(
        models, try_version, lambda lineup: served.append(lineup.live["fvnet"].version)
    )
    follower.follow()
    for error in (BadVersionError("it fails its canary"), OSError("the disk is full")):
        errors.append(error)
        add_version(models)
        follower.follow()
        follower.follow()
    assert tried == ["1", "1", "2", "3", "3"] and served == ["1", "1", "1", "1", "3"]
    assert [bool(failures.remembered_failure(models / "fvnet" / n)) for n in "123"] == [False, True, False]


@pytest.mark.parametrize("read_only", [False, True])
def test_a_failure_is_remembered_and_skipped(models, monkeypatch, read_only):
    def write(path, text):
        if read_only and path.is_relative_to(models):
            raise OSError(30, "Read-only file system")
        path.write_text(text)

    monkeypatch.setattr(failures, "write_atomically", write)
    add_version(models, broken=True)
    engine = restart(models)
    assert numbers(engine.cards)["fvnet"] == 1 and failed(engine) == [("fvnet", "2", "live")]
    assert "fails its canary" in failures.remembered_failure(models / "fvnet/2")

    add_version(models)
    engine.refresh()
    assert numbers(engine.cards)["fvnet"] == 3 and not engine.failures
    assert roll_back(models, "fvnet")[0].version == "1"
    roll_back(models, "fvnet", 2)  # which asks for another try
    assert not failures.remembered_failure(models / "fvnet/2")


def test_the_last_good_version_is_not_one_that_was_rolled_back(models):
    add_version(models)
    roll_back(models, "fvnet")
    add_version(models, shadow=True)
    add_version(models, broken=True)
    assert numbers(restart(models).cards)["fvnet"] == 1


def test_a_released_graph_that_is_damaged_gives_way_to_the_version_before(released):
    (released / "dualview/2/model.onnx").write_bytes(b"no graph")
    assert numbers(restart(released).cards)["dualview"] == 1
    assert "cannot load" in failures.remembered_failure(released / "dualview/2")


@pytest.mark.parametrize("which", ["models", "released"])
def test_an_edited_card_is_refused_and_changes_nothing_that_runs(request, which):
    repository = request.getfixturevalue(which)
    engine, card = restart(repository), repository / "fvnet/1/card.json"
    before, text = engine.cards, card.read_text()
    edit_threshold(card.parent)
    engine.refresh()
    assert engine.cards == before and "card.json does not match its checksum" in engine.failures[0].reason
    assert "fvnet" not in restart(repository).cards
    with pytest.raises(FourviewError, match="immutable"):
        InProcessEngine(repository)
    card.write_text(text)
    assert restart(repository).cards == before


def test_a_changed_graph_or_a_lost_checksum_is_refused(models):
    with (models / "fvnet/1/model.onnx").open("ab") as graph:
        graph.write(b"\x32\x01x")  # sets the graph's doc string
    (models / "dualview/1" / CHECKSUMS_FILE).unlink()
    with pytest.raises(NoModelError, match=r"missing or damaged.*model\.onnx does not match"):
        restart(models).check()


def test_an_engine_with_no_model_takes_up_the_first(repository, tmp_path):
    engine = restart(tmp_path / "later")
    with pytest.raises(NoModelError):
        engine.check()
    shutil.copytree(repository, tmp_path / "later")
    engine.refresh()
    shutil.rmtree(tmp_path / "later")
    engine.refresh()
    engine.check()
    assert list(engine.cards) == ["fvnet", "dualview"]


def test_changed_preprocessing_fails_the_canary(models, monkeypatch):
    real = parity._preprocessed_drawing
    monkeypatch.setattr(parity, "_preprocessed_drawing", lambda settings: real(settings) // 2)
    assert all("only through the preprocessing" in f.reason for f in restart(models).failures)
    assert not restart(models).cards


def test_a_card_of_other_preprocessing_code_is_refused(models):
    add_version(models, shadow=True, preprocessing_version=99)
    assert "needs version 99 of the preprocessing" in restart(models).failures[0].reason


def test_a_shadow_runs_beside_its_live_version_until_it_is_promoted(models, loader, tmp_path):
    images = [describe(path) for path in save(list(exam("L").values()), tmp_path)]
    shadow, engine = add_version(models, shadow=True), restart(models)
    live = score_study("1", images, engine, loader).breasts["L"]
    beside = score_study("1", images, engine, loader, {shadow.model: shadow}).breasts["L"]
    assert (live.model_version, beside.model_version) == ("1", "2") and live.logit != beside.logit

    assert promote(models, "fvnet") == (shadow, [])
    engine.refresh()
    assert score_study("1", images, engine, loader).breasts["L"] == beside and not engine.shadows


def test_a_broken_shadow_fails_alone(models):
    shadow, engine = add_version(models, shadow=True, broken=True), restart(models)
    engine.check()
    assert failed(engine) == [("fvnet", "2", "shadow")]
    with pytest.raises(EngineUnavailableError):
        engine.check_version(shadow)
    with pytest.raises(FourviewError, match="to try it again, give --version 2"):
        promote(models, "fvnet")
    retire(models, "fvnet", shadow=True)
    assert not restart(models).failures


def test_a_promoted_model_takes_over_and_rollback_undoes_it(models):
    def roles():
        return {v["model"]: v["role"] for v in json_lines("models", "list", "--repository", models)}

    add_version(models, "dualview", name="mine", shadow=True)
    assert roles() == {"fvnet": "live", "dualview": "live", "mine": "shadow"}
    assert "fvnet, dualview" in fourview("models", "promote", "mine", "--repository", models).stdout
    assert roles() == {"fvnet": "standby", "dualview": "standby", "mine": "live"}
    assert list(InProcessEngine(models).cards) == ["mine"]
    assert [card.model for card in roll_back(models, "mine")] == ["fvnet", "dualview"]
    assert roles() == {"fvnet": "live", "dualview": "live", "mine": None}


def test_models_on_standby_serve_if_their_successor_fails(models):
    add_version(models, name="mine", shadow=True, broken=True)
    assert promote(models, "mine")[1] == ["fvnet"]
    assert list(restart(models).cards) == ["fvnet", "dualview"]
    assert "fails its canary" in fourview("models", "list", "--repository", models).stdout


def test_of_equal_models_the_first_by_name_scores(models, loader, tmp_path):
    images = [describe(path) for path in save(list(exam().values()), tmp_path)]
    for name, scorer in (("Other", "fvnet"), ("another", "another")):
        add_version(models, name=name)
        assert score_study("1", images, InProcessEngine(models), loader).breasts["L"].model == scorer


@pytest.mark.parametrize("name", ["../x", "a/b", "a.shadow", "Study", "-a", "a b", "é", "a\n", "a" * 65])
def test_an_unsafe_name_is_refused(models, name):
    with pytest.raises(ValueError, match="a model's name"):
        add_version(models, name=name)
    with pytest.raises(FourviewError, match="has no model"):
        roll_back(models, name, 1)


def test_rollback_goes_to_what_was_live_last_and_the_rejected_version_stays_out(models):
    add_version(models, shadow=True)
    add_version(models)
    promote(models, "fvnet")
    assert [roll_back(models, "fvnet")[0].version for _ in range(2)] == ["3", "1"]
    (models / "fvnet/1/model.onnx").write_bytes(b"damaged")
    assert "fvnet" not in restart(models).cards


def test_a_model_that_flags_nothing_is_not_promoted_by_accident(models):
    add_version(models, shadow=True, name="mine", threshold=None)
    with pytest.raises(FourviewError, match="would flag nothing"):
        promote(models, "mine")
    assert promote(models, "mine", take_over=True)[1] == ["fvnet"]
