import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from fourview.engines import runtimes
from fourview.errors import EngineError, FourviewError
from fourview.models.card import Card
from fourview.models.parity import canaries
from fourview.models.repository import ONNX_FILE
from fourview_export import precisions, publish
from fourview_export.gate import ParityGate
from fourview_training.fitting.predict import run_network
from fourview_training.runs import VALIDATION_FILE, Run


@pytest.fixture(scope="module")
def run(demo):
    return Run.load(demo / "runs/fvnet")


@pytest.fixture(scope="module")
def gate(run):
    network = run.network()
    return ParityGate(
        lambda views: run_network(network, views)[0],
        np.load(run.folder / VALIDATION_FILE)["views"],
        run.card.threshold,
    )


@pytest.fixture
def version(demo_repository, tmp_path):
    return shutil.copytree(demo_repository / "dualview/1", tmp_path / "1")


@pytest.mark.parametrize(
    ("change", "passes"),
    [
        (lambda views: views, True),
        (lambda views: 255 - views, False),
        (lambda views: np.roll(views, 2, 1), False),
    ],
    ids=["same", "inverted", "sides swapped"],
)
def test_the_gate_tells_right_input_from_wrong(gate, demo_engine, change, passes):
    assert gate.can_fail()
    assert (
        gate.judge(lambda views: demo_engine.infer(demo_engine.cards["fvnet"], change(views)).logit).passed
        == passes
    )


def test_the_gate_counts_changed_flags_and_knows_when_it_proves_nothing():
    gate = ParityGate(lambda exams: exams, np.full((50, 1), 0.02), threshold=0.5)
    assert gate.judge(lambda exams: exams + 0.05).passed and not gate.judge(lambda exams: exams - 0.05).passed
    assert not gate.judge(lambda exams: exams * np.nan).passed
    assert not gate.can_fail()


@pytest.mark.parametrize(
    ("flags", "changed", "passes"),
    [(46, 1, True), (46, 2, False), (100, 1, True), (199, 2, False), (200, 2, True), (200, 3, False)],
)
def test_one_flag_may_change_or_one_in_a_hundred(flags, changed, passes):
    logits = np.where(np.arange(flags) < changed, 0.01, 3.0)[:, None]
    verdict = ParityGate(lambda exams: exams, logits, threshold=0.5).judge(lambda exams: exams - 0.02)
    assert verdict.passed == passes and f"{changed} of {flags} flags" in str(verdict)


def test_a_lower_precision_that_only_just_passes_is_not_recorded(version, monkeypatch):
    exact = runtimes.OnnxRuntime(version / ONNX_FILE)
    gate = ParityGate(
        lambda views: exact.run(views)["logit"], canaries(Card.load(version), 4), threshold=None
    )

    def recorded(share):
        def run(views):
            logits = exact.run(views)["logit"]
            return {"logit": logits + share * (0.1 + 0.02 * np.abs(logits))}

        monkeypatch.setattr(precisions, "load_runtime", lambda *_: SimpleNamespace(name="bf16", run=run))
        return "bf16" in precisions.passing_precisions(gate, version)

    monkeypatch.setattr(precisions, "available_precisions", lambda: ["bf16", "f32"])
    assert recorded(0.4) and not recorded(0.9)


def test_an_export_that_fails_the_gate_is_not_published(run, demo_repository, tmp_path, monkeypatch):
    network = run.network()
    network.calibrate(1, 1)
    monkeypatch.setattr(Run, "network", lambda _: network)
    monkeypatch.setattr(
        publish, "write_onnx", lambda _, __, path: shutil.copy(demo_repository / "fvnet/1" / ONNX_FILE, path)
    )
    with pytest.raises(FourviewError, match="fails the parity gate"):
        publish.publish(run, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_model_that_fails_its_canary_is_not_loaded(version):
    card = Card.load(version)
    moved = {"preprocessed_canary_logits": [logit + 1 for logit in card.preprocessed_canary_logits]}
    Card.model_validate(dict(card) | moved).save(version)
    with pytest.raises(EngineError, match="fails its canary"):
        runtimes.load_fastest(version)


def test_a_lower_precision_needs_both_the_gate_and_the_canary(version, monkeypatch):
    real = runtimes.OnnxRuntime(version / ONNX_FILE)

    def chosen(precisions, error):
        def load(_, precision, workload):
            run = (
                real.run if precision == "f32" else lambda views: {"logit": real.run(views)["logit"] + error}
            )
            return SimpleNamespace(name=precision, run=run)

        monkeypatch.setattr(runtimes, "load_runtime", load)
        Card.load(version).model_copy(update={"precisions": precisions}).save(version)
        return runtimes.load_fastest(version).name

    monkeypatch.setattr(runtimes, "available_precisions", lambda: ["bf16", "f32"])
    assert [chosen(("bf16", "f32"), 0), chosen(("bf16", "f32"), 1), chosen(("f32",), 0)] == [
        "bf16",
        "f32",
        "f32",
    ]


def test_onnx_runtime_stands_in_where_openvino_is_absent(version, monkeypatch):
    monkeypatch.setattr(runtimes, "_has_openvino", lambda: False)
    assert runtimes.load_fastest(version).name == "ONNX Runtime f32 on CPU"


def test_serving_loads_neither_torch_nor_telemetry(repository):
    code = f"""if True:
        import pathlib, sys, fourview_cli.main, fourview_cli.running, fourview.open_engine
        fourview.open_engine.open_engine("in-process", pathlib.Path({str(repository)!r})).check()
        print(*sorted({{"openvino", "openvino_telemetry", "torch"}} & sys.modules.keys()))
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "openvino\n"
