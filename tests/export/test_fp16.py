import shutil
import sys

import numpy as np
import onnx
import pytest
import tensorrt_rtx
from onnx import parser

from fourview.engines.runtimes import OnnxRuntime, import_onnxruntime
from fourview.models.card import MAX_BATCH, Card
from fourview.models.checksums import record_checksums
from fourview.models.parity import drift
from fourview.models.repository import FP16_FILE, ONNX_FILE
from fourview.triton import installation, targets, tensorrt_plans
from fourview_export.fp16 import KEPT_IN_FP32, write_emulation, write_fp16
from fourview_training.recipes.recipe import MODELS
from fourview_training.runs import VALIDATION_FILE
from tests.support.gpu import fake_nvidia_smi

SUM = """<ir_version: 9, opset_import: ["": 18]>
sum (float[1000] x) => (float[1] y) { a = Mul(x, x) b = ReduceSum(a) y = Sqrt(b) }"""


def emulated(kept, values, folder):
    onnx.save(parser.parse_model(SUM), folder / "f32")
    write_fp16(folder / "f32", folder / "f16", kept)
    write_emulation(folder / "f16", folder / "emulation")
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return runtime.InferenceSession(folder / "emulation", options).run(
        None, {"x": np.full(1000, values, "f4")}
    )[0][0]


def test_the_emulation_rounds_and_overflows_as_fp16_does(tmp_path):
    assert emulated((), 10, tmp_path) == np.inf
    rounded = emulated(("ReduceSum", "Sqrt"), 10.003, tmp_path)
    assert rounded == pytest.approx(np.sqrt(1e5), rel=1e-6) and rounded != pytest.approx(
        10.003 * np.sqrt(1000), rel=1e-4
    )


@pytest.fixture
def version(demo_repository, model, tmp_path):
    """With FP16 on its card. The demo's dual-view model is close to the margin for a lower precision."""
    folder = shutil.copytree(demo_repository / model / "1", tmp_path / "repository" / model / "1")
    write_fp16(folder / ONNX_FILE, folder / FP16_FILE)
    Card.load(folder).model_copy(update={"precisions": ("f16", "f32")}).save(folder)
    record_checksums(folder)
    return folder


def test_an_export_keeps_an_fp16_graph_that_passes(demo_repository):
    assert "f16" in Card.load(demo_repository / "fvnet/1").precisions
    assert (demo_repository / "fvnet/1" / FP16_FILE).exists()


@pytest.mark.parametrize("model", MODELS)
def test_fp16_stays_inside_the_gates_limit(demo, model, version):
    views = np.load(demo / "runs" / model / VALIDATION_FILE)["views"]
    write_emulation(version / FP16_FILE, version / "emulation")
    rounded = OnnxRuntime(version / "emulation", optimized=False).run(views)["logit"]
    assert 0 < drift(rounded, OnnxRuntime(version / ONNX_FILE).run(views)["logit"]) <= 1


@pytest.mark.parametrize("model", MODELS)
def test_sums_and_softmax_stay_in_fp32_and_convolutions_do_not(version):
    graph = onnx.shape_inference.infer_shapes(onnx.load(version / FP16_FILE)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    for operators, expected in ((KEPT_IN_FP32, onnx.TensorProto.FLOAT), (["Conv"], onnx.TensorProto.FLOAT16)):
        assert {types[node.output[0]] for node in graph.node if node.op_type in operators} == {expected}
    assert graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8


@pytest.mark.parametrize("model", MODELS)
def test_tensorrt_builds_the_graph_once_for_each_gpu(version, tmp_path, monkeypatch):
    def plan_for(gpu):
        return tensorrt_plans.cached_plan(graph, tmp_path, gpu, tensorrt_rtx)

    graph, built = version / FP16_FILE, []
    plan = plan_for("one GPU")
    assert plan.stat().st_size > graph.stat().st_size / 2
    monkeypatch.setattr(tensorrt_plans, "_build", lambda _, plan, *__: built.append(plan))
    assert plan_for("one GPU") == plan and built == []

    others = [plan_for("another GPU")]
    with monkeypatch.context() as patch:
        patch.setattr(tensorrt_rtx, "__version__", "another version")
        others.append(plan_for("one GPU"))
    graph.write_bytes(b"another graph")
    others.append(plan_for("one GPU"))
    assert built == others and len({plan, *others}) == 4


@pytest.mark.parametrize("model", ["dualview"])
def test_on_a_gpu_the_plan_comes_first_with_a_cuda_graph_for_each_batch_size(version, tmp_path, monkeypatch):
    fake_nvidia_smi(tmp_path, monkeypatch)
    monkeypatch.setattr(targets, "find_triton", lambda: installation.Installation(tmp_path, from_wheel=False))
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt_rtx)
    found = targets.targets(version, tmp_path / "cache")
    assert [target.form for target in found] == ["tensorrt-fp16", "onnx-fp16", "onnx-fp32", "onnx"]
    (tmp_path / "models").mkdir()
    found[0].copy_into(tmp_path / "models")
    config = (tmp_path / "models/dualview/config.pbtxt").read_text()
    assert "tensorrt_plan" in config and config.count("graph_spec") == MAX_BATCH
    assert "KIND_GPU" in config and "TensorRT f16 on GPU" in config
    assert (tmp_path / "models/dualview/1/model.plan").exists()
