import numpy as np
import pytest

from fourview.engines.openvino_cpu import OpenVino, import_openvino
from fourview.engines.runtimes import OnnxRuntime, available_precisions
from fourview.models.card import Card
from fourview.models.parity import canaries, drift
from fourview.models.repository import ONNX_FILE
from fourview.system.workload import Workload
from fourview_export.gate import differing_outputs
from fourview_training.recipes.recipe import MODELS
from fourview_training.runs import VALIDATION_FILE

openvino = import_openvino()
from fourview.engines import graph_rewrites  # noqa: E402

ops = openvino.opset13
FP32_ERROR = 2**-12  # relative: FP32 stays far below it, and bf16's 8 bits cannot


def run(graph, *inputs):
    return openvino.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(list(inputs))[0]


def kinds(graph):
    return [node.get_type_name() for node in graph.get_ordered_ops()]


def test_the_cheap_silu_is_within_its_bound_for_any_input():
    x = np.concatenate([np.linspace(-30, 30, 1_000_001), [-3e38, -1e9, -500, 500, 1e9, 3e38]]).astype("f4")
    given = ops.parameter(x.shape, np.float32)
    graph = openvino.Model([ops.result(given * ops.sigmoid(given))], [given])
    graph_rewrites.approximate_silu(graph)
    assert "Sigmoid" not in kinds(graph)
    exact = x * (0.5 + 0.5 * np.tanh(x.astype(float) / 2))
    assert np.abs(run(graph, x) - exact).max() < 1e-5


@pytest.mark.parametrize(("batch", "groups", "folded"), [(1, 1, True), (2, 1, False), (1, 5, False)])
def test_only_a_gate_for_each_channel_of_one_image_is_folded(batch, groups, folded):
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape, "f4") for shape in ((batch, 8, 5, 5), (batch, 8, groups, 1))]
    maps, gate = (ops.parameter(array.shape, np.float32) for array in inputs)
    weights = ops.constant(random.standard_normal((4, 8, 3, 3), "f4"))
    convolution = ops.convolution(maps * gate, weights, [1, 1], [1, 1], [1, 1], [1, 1])
    graph = openvino.Model([ops.result(convolution)], [maps, gate])
    before = run(graph, *inputs)
    graph_rewrites.fold_squeeze_excite(graph)
    assert (convolution.input_value(0).get_node() == maps) == folded
    assert run(graph, *inputs) == pytest.approx(before, abs=1e-4)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("share", "cut_out"), [(1, 65), (0.5, 32)])
def test_each_backbone_is_cut_out_once(demo_repository, model, share, cut_out):
    graph = openvino.Core().read_model(demo_repository / model / "1" / ONNX_FILE)
    graph.reshape([1, *Card.load(demo_repository / model / "1").input_shape])
    left = kinds(graph).count("Convolution") - 2 * cut_out
    branches = graph_rewrites.detach_branches(graph, share)
    assert [kinds(part).count("Convolution") for part in (*branches, graph)] == [cut_out, cut_out, left]
    assert (left == 0) == (share == 1)
    assert graph_rewrites.share_weights(*branches) == (model == "fvnet")


def test_a_backbone_with_one_convolution_is_cut_out_whole():
    views = ops.parameter([1, 1, 4, 4], np.float32)
    patches = (
        ops.convolution(views, np.full((2, 1, 2, 2), weight, "f4"), [2, 2], [0, 0], [0, 0], [1, 1])
        for weight in (1, 2)
    )
    graph = openvino.Model([ops.result(ops.concat([*map(ops.tanh, patches)], 1))], [views])
    assert ["Tanh" in kinds(branch) for branch in graph_rewrites.detach_branches(graph, 0.5)] == [True, True]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("workload", [Workload(1, 2), Workload(2, 1), Workload(2, 2)])
def test_the_rewritten_graph_answers_as_the_exported_one(demo_repository, model, workload, monkeypatch):
    monkeypatch.setattr(graph_rewrites, "_SMALLEST_MAP", 10_000)  # the demo's maps are small
    version = demo_repository / model / "1"
    views = canaries(Card.load(version), 4)
    ours, reference = (
        runtime.run(views)
        for runtime in (OpenVino(version / ONNX_FILE, "f32", workload), OnnxRuntime(version / ONNX_FILE))
    )
    assert differing_outputs(ours, reference) == []
    assert drift(ours["logit"], reference["logit"]) < 0.02
    assert differing_outputs(ours | {"features": ours["features"] * 1.01}, reference) == ["features"]


@pytest.mark.parametrize("model", MODELS)
def test_bf16_runs_where_it_is_offered_and_stays_well_inside_the_gate(demo, demo_repository, model):
    """A processor without bf16 must say that it runs FP32, give FP32's digits, and not offer bf16."""
    version = demo_repository / model / "1"
    validation = np.load(demo / "runs" / model / VALIDATION_FILE)["views"]
    views = np.concatenate([validation, canaries(Card.load(version), 4)])
    parallel, serial = (
        OpenVino(version / ONNX_FILE, "bf16", each) for each in (Workload(1, 2), Workload(2, 1))
    )
    found, exact = parallel.run(views), OnnxRuntime(version / ONNX_FILE).run(views)
    error = np.abs(found["features"] - exact["features"]).mean() / np.abs(exact["features"]).mean()
    if parallel.name == "OpenVINO bf16 on CPU":
        assert error > FP32_ERROR
    else:
        assert (
            parallel.name == "OpenVINO f32 on CPU"
            and error < FP32_ERROR
            and "bf16" not in available_precisions()
        )
    assert drift(found["logit"], exact["logit"]) < 0.5
    assert found["logit"] == pytest.approx(serial.run(views)["logit"], abs=1e-4)
