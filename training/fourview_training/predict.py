"""A network's logits for samples, by the rule that serving uses."""

from collections.abc import Iterable

import numpy as np
import torch

from fourview.pixels.pyramid import Pixels
from fourview.scoring import highest_logits
from fourview_training.models import Network
from fourview_training.samples import Sample


@torch.no_grad()
def run_network(network: Network, views: Pixels) -> tuple[Pixels, ...]:
    """Logits, heat maps and features, in FP32 unless the caller has turned autocast on."""
    device = next(network.parameters()).device
    return tuple(
        output.float().cpu().numpy() for output in network.eval()(torch.tensor(views, device=device))
    )


def predict(network: Network, samples: Iterable[Sample]) -> Pixels:
    """(samples, breasts)."""
    return np.array([highest_logits(run_network(network, sample.pixels())[0]) for sample in samples])
