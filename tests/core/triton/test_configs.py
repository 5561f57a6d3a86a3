"""model_repository/ shows the configs that the code makes. Run this module to renew it."""

from pathlib import Path

from fourview.models.card import Card
from fourview.pixels.settings import Preprocessing
from fourview.triton.config import onnx_config, study_config, write_config

SHOWN = Path(__file__).parents[3] / "model_repository"


def write_configs(folder):
    configs = [study_config()]
    for model, breasts, width in (("fvnet", 2, 640), ("dualview", 1, 512)):
        shapes = {
            "logit": [breasts],
            "heatmap": [2 * breasts, 20, width // 32],
            "features": [breasts, 2560 // breasts],
        }
        settings = Preprocessing(width=width)
        card = Card(
            model=model,
            takes="exam" if breasts == 2 else "breast",
            features_by_view=breasts == 1,
            version="1",
            backbone="efficientnet_b0",
            preprocessing=settings,
            output_shapes=shapes,
        )
        configs.append(onnx_config(card))
    for config in configs:
        (folder / config.name).mkdir(parents=True, exist_ok=True)
        write_config(config, folder / config.name)


def test_the_shown_configs_are_current(tmp_path):
    write_configs(tmp_path)
    made, shown = (
        {p.parent.name: p.read_text() for p in root.glob("*/config.pbtxt")} for root in (tmp_path, SHOWN)
    )
    assert made == shown and len(made) == 3


if __name__ == "__main__":
    write_configs(SHOWN)
