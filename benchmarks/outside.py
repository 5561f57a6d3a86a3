"""An outside model in the gateway, beside the plain pipeline with the same model."""

from functools import partial

from benchmarks import baselines
from benchmarks.inputs import Study
from benchmarks.serving import baseline_server, c_store, settle_disk, through_gateway
from benchmarks.timing import compare
from tests.support.commands import fourview
from tests.support.service import Service

_CARD = """
name = "outside"
onnx = "outside.onnx"
takes = "view"
input = {{mean = 0.3, std = 0.25}}
preprocessing = {{width = {}, height = {}}}
"""


def outside(options, folder):
    """The standard study by C-STORE, with an EfficientNet-b0 on each view at 2048 x 1024, in FP32."""
    _write_model(folder)
    fourview("models", "add", folder / "outside.toml", "--repository", folder / "models")
    with (
        Service(folder, folder / "models", quiet_seconds=30, incomplete_seconds=300) as service,
        baseline_server("outside", folder / "outside.safetensors", folder) as plain,
        Study(folder / "sent") as sent,
    ):

        def settle():
            service.http.delete(f"/api/studies/{sent.uid}")
            settle_disk(sent)

        contenders = {
            "fourview": partial(through_gateway, service, c_store, sent),
            "plain": partial(plain, sent),
        }
        compare("standard plain", contenders, options.rounds, settle)


def _write_model(folder):
    """Write random weights, with batch statistics that keep the activations at a trained network's scale."""
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    network = baselines.one_view_classifier().train()
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 256, 128)], network)
    save_file(network.eval().state_dict(), folder / "outside.safetensors")
    example = torch.zeros(1, 3, *baselines.OUTSIDE_SIZE[::-1])
    torch.onnx.export(network, (example,), folder / "outside.onnx", verbose=False)
    (folder / "outside.toml").write_text(_CARD.format(*baselines.OUTSIDE_SIZE))
