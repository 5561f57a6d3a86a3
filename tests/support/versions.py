"""Further versions of a model, without training or exporting again."""

import shutil

from fourview.models.card import Card
from fourview.models.repository import versions
from fourview.triton.activation import activate


def add_version(repository, model="fvnet", broken=False):
    """A copy of the first version with other preprocessing. A broken one fails its canary."""
    number = len(versions(repository, model)) + 1
    folder = shutil.copytree(repository / model / "1", repository / model / str(number))
    card = Card.load(folder)
    changes = {
        "version": str(number),
        "preprocessing": card.preprocessing.model_copy(update={"clahe_clip": 4}),
    }
    if broken:
        changes["canary_logits"] = tuple(tuple(logit + 3 for logit in row) for row in card.canary_logits)
    card.model_copy(update=changes).save(folder)
    activate(folder)
