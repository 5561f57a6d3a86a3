"""A wrong card, graph or check sheet gets a message that names the fault."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from fourview.engines.in_process import InProcessEngine
from fourview.errors import FourviewError
from fourview.models.parity import canaries
from fourview_export.outside.adding import add_outside_model
from tests.support.phantoms import exam

CARD = (
    'name = "mine"\nonnx = "mine.onnx"\ntakes = "{takes}"\n{more}\n[preprocessing]\nheight = 96\nwidth = 70\n'
)


def graph(shape=("n", 1, 96, 70), weights=((4,),), last="Identity", opset=13):
    """Return a model whose outputs are the means of its input's channels, times `weights`."""
    nodes = [
        helper.make_node("GlobalAveragePool", ["image"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["means"]),
        helper.make_node("MatMul", ["means", "weights"], ["sums"]),
        helper.make_node(last, ["sums"], ["answer"]),
    ]
    made = helper.make_graph(
        nodes,
        "means",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("answer", TensorProto.FLOAT, ["n", len(weights[0])])],
        [numpy_helper.from_array(np.array(weights, np.float32), "weights")],
    )
    return helper.make_model_gen_version(made, opset_imports=[helper.make_opsetid("", opset)])


@pytest.fixture
def add(tmp_path):
    def add(model=None, takes="view", more="", sheet=None):
        if model:
            onnx.save(model, folder / "mine.onnx")
        (folder / "mine.toml").write_text(CARD.format(takes=takes, more=more))
        if sheet:
            (folder / "check.csv").write_text(sheet)
        return add_outside_model(
            folder / "mine.toml", tmp_path / "models", check=sheet and folder / "check.csv"
        )

    (folder := tmp_path / "mine").mkdir()
    return add


@pytest.mark.parametrize("opset", [9, 18])
@pytest.mark.parametrize(
    ("takes", "model", "more", "expected"),
    [
        ("view", {}, "", lambda m: 4 * m.max(1)),
        ("view", {"last": "Sigmoid"}, 'output.kind = "probability"', lambda m: 4 * m.max(1)),
        ("view", {"weights": [[1, 5]], "last": "Softmax"}, 'output.kind = "softmax"', lambda m: 4 * m.max(1)),
        (
            "view",
            {"weights": [[4, 0, 0]]},
            'output = {kind = "softmax", index = 0}',
            lambda m: 4 * m.max(1) - np.log(2),
        ),
        (
            "breast",
            {"shape": ["n", 2, "h", "w"], "weights": [[3], [-1]]},
            "input = {mean = 0.5, std = 0.25}",
            lambda m: (m - 0.5) / 0.25 @ [3, -1],
        ),
        (
            "exam",
            {"shape": ["n", 4, 96, 70], "weights": np.diag([1, 2, 3, 4])},
            'output.kind = "softmax"',
            lambda m: np.diff((m * [1, 2, 3, 4]).reshape(-1, 2, 2)),
        ),
    ],
)
def test_a_graph_is_read_as_its_card_says(add, tmp_path, opset, takes, model, more, expected):
    card = add(graph(**model, opset=opset), takes, more)
    views = canaries(card, 3) // np.arange(1, card.input_shape[0] + 1, dtype=np.uint8)[:, None, None]
    found = InProcessEngine(tmp_path / "models").infer(card, views).logit
    assert found.ravel() == pytest.approx(expected(views.mean(axis=(2, 3)) / 255).ravel(), abs=1e-3)


@pytest.mark.parametrize(
    ("takes", "model", "more", "key"),
    [
        ("view", {"shape": ["n", 1, 64, 70]}, "", "preprocessing.height: it is 96, not 64"),
        ("view", {"shape": [4, 1, 96, 70]}, "", "input: the batch size"),
        ("view", {"shape": ["n", 96, 70]}, "", "input: an input must be float32"),
        ("exam", {}, "", "takes: the input does not hold one exam"),
        ("exam", {"shape": ["n", 4, 96, 70], "weights": [[1]] * 4}, "", "output: .* a score for each breast"),
        ("breast", {}, 'input.views = ["CC", "CC"]', "input.views"),
        ("view", {}, "input.mean = [0.1, 0.2, 0.3]", "input.mean"),
        ("view", {}, 'output.name = "other"', "output.name"),
        ("view", {"weights": [[1, 2, 3]]}, "", "output.index: .* from 0 to 2"),
        ("view", {"weights": [[40]]}, 'output.kind = "probability"', "output.kind"),
        ("view", {"last": "Sigmoid"}, "", "output.kind: the graph ends in a Sigmoid"),
        ("view", {"last": "NoSuchOperator"}, "", "onnx: ONNX Runtime cannot load it"),
    ],
)
def test_a_mismatch_names_the_key_and_the_real_inputs(add, takes, model, more, key):
    with pytest.raises(FourviewError, match=rf"(?s)mine.toml: {key}.*The graph takes 'image' \(float32 \["):
        add(graph(**model), takes, more)


@pytest.mark.parametrize(
    ("more", "message"),
    [("colour = 1", "colour: no such"), ("input.std = 0", "input.std"), ("=", "not a TOML")],
)
def test_a_wrong_key_is_named(add, more, message):
    with pytest.raises(FourviewError, match=message):
        add(graph(), more=more)


def test_a_pickle_is_refused(add, tmp_path):
    (tmp_path / "mine/mine.onnx").write_bytes(pickle.dumps({"weights": [1, 2]}))
    with pytest.raises(FourviewError, match="not an ONNX graph"):
        add()


@pytest.mark.parametrize("location", ["../weights", "{tmp_path}/weights", "link", "missing"])
def test_external_data_must_lie_in_the_folder(add, tmp_path, location):
    model = graph()
    (tmp_path / "weights").write_bytes(model.graph.initializer[0].raw_data)
    (tmp_path / "mine/link").symlink_to(tmp_path / "weights")
    onnx.external_data_helper.set_external_data(
        model.graph.initializer[0], location.format(tmp_path=tmp_path)
    )
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "mine/mine.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(FourviewError, match="no file in its folder"):
        add()


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("path,label\nLCC,1", "no column named score or logit"),
        ("path,score\nLCC,0.5", "row 2: the sheet lacks this study's LMLO"),
        ("path,score\nLCC,0.5\nLCC,0.5", "row 3: this study's LCC is in .*row 2 already"),
        ("path,score\nLCC,0.5\nLMLO,0.6", "of one breast, but differ"),
        ("path,score\nLCC,\nLMLO,", "row 2: score is empty"),
        ("path,score\nLCC,-2\nLMLO,", "not from 0 to 1"),
        ("path,score\nLCC,nan\nLMLO,", "expected a number"),
        ("path,score\nabsent,0.5", "row 2: there is no file"),
        ("Image;Score\nLCC;\nLMLO;0,9", r"0\.5000, not 0\.9000"),
    ],
)
def test_a_wrong_check_sheet_names_the_row(add, tmp_path, sheet, message):
    for view, image in exam().items():
        image.save_as(tmp_path / "mine" / view, enforce_file_format=True)
    with pytest.raises(FourviewError, match=message):
        add(graph(["n", 2, 96, 70], [[0], [0]]), "breast", sheet=sheet)


def test_adding_a_model_loads_no_torch():
    code = "import sys, fourview_export.outside.adding; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_a_sigmoid_behind_a_flatten_is_no_logit(add):
    model = graph(last="Sigmoid")
    model.graph.node[-1].output[0] = "probability"
    model.graph.node.append(helper.make_node("Flatten", ["probability"], ["answer"]))
    with pytest.raises(FourviewError, match="the graph ends in a Sigmoid"):
        add(model)


def four_inputs(names):
    """Return a model whose two outputs are the means of its second input, and of its third."""
    model = graph(["n", 4, 96, 70], weights=[[0, 0], [1, 0], [0, 1], [0, 0]])
    model.graph.node.insert(0, helper.make_node("Concat", names, ["image"], axis=1))
    del model.graph.input[:]
    model.graph.input.extend(
        helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", 1, 96, 70]) for n in names
    )
    return model


def test_inputs_get_the_views_that_they_are_named_after(add, tmp_path):
    card = add(four_inputs(["cc_left", "ccRight", "L-MLO", "x_rmlo"]), "exam")
    views = np.ones((1, 4, 96, 70), np.uint8) * np.array([10, 20, 30, 40], np.uint8)[:, None, None]
    logits = InProcessEngine(tmp_path / "models").infer(card, views).logit
    assert logits.ravel() * 255 == pytest.approx([30, 20], abs=0.01)
    with pytest.raises(FourviewError, match=r"input\.views"):
        add(four_inputs(["cc_1", "cc_2", "mlo_1", "mlo_2"]), "exam")
