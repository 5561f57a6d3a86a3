"""Compute a network's logits for samples, by the rule that serving uses."""

from collections.abc import Iterable

import numpy as np
import torch

from fourview.models.scoring import highest_logits
from fourview.types import Array
from fourview_training.data.samples import Sample
from fourview_training.models.network import Network


@torch.no_grad()
def run_network(network: Network, views: Array) -> tuple[Array, ...]:
    """Return logits, heat maps and features, computed in FP32 unless the caller has turned autocast on."""
    device = next(network.parameters()).device
    return tuple(
        output.float().cpu().numpy() for output in network.eval()(torch.tensor(views, device=device))
    )


def predict(network: Network, samples: Iterable[Sample]) -> Array:
    """Return each breast's highest logit over its passes, as (samples, breasts)."""
    return np.array([highest_logits(run_network(network, sample.pixels())[0]) for sample in samples])
