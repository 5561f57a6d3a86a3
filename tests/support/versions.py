"""Further versions of a model, without training or exporting again."""

import shutil

from fourview.engines.runtimes import OnnxRuntime
from fourview.models.card import Card
from fourview.models.parity import with_canaries
from fourview.models.repository import ONNX_FILE
from fourview.triton import activation


def add_version(repository, model="fvnet", broken=False, shadow=False, name=None, **changes):
    """Add a copy of the first version, by default with other preprocessing, and return its card.

    A broken one fails its canary. With `name`, the copy is a version of that model.
    """
    graphs = shutil.copytree(repository / model / "1", repository / ".graphs")
    card = Card.load(graphs)
    changes = changes or {"preprocessing": card.preprocessing.model_copy(update={"clahe_clip": 4})}
    runtime = OnnxRuntime(graphs / ONNX_FILE)

    def run(views):
        outputs = runtime.run(views)
        return outputs | {"logit": outputs["logit"] + (3 if broken else 0)}

    card = with_canaries(card.model_copy(update=changes | {"model": name or model}), run)
    return activation.add_version(repository, graphs, card, shadow)
