"""A repository's `roles.json`: its shadows, and what was live before."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from fourview.errors import FourviewError, explain
from fourview.models.card import ModelName
from fourview.system.atomic_files import write_atomically

ROLES_FILE = "roles.json"

Role = Literal["live", "shadow"]


class Roles(BaseModel):
    """Each mapping is by model. The live version itself is named by the model's Triton config."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    shadows: dict[ModelName, int] = {}
    history: dict[ModelName, list[int]] = {}  # the versions that were made live, the latest first
    replaced_by: dict[ModelName, ModelName] = {}  # such a model is on standby
    activations: dict[ModelName, dict[int, int]] = {}  # how often each version was made live

    @classmethod
    def load(cls, repository: Path) -> Self:
        path = repository / ROLES_FILE
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError as error:
            raise FourviewError(f"{path} is not one that this version reads: {explain(error)}") from None

    def save(self, repository: Path) -> None:
        write_atomically(repository / ROLES_FILE, self.model_dump_json(indent=2) + "\n")

    def successors(self, model: str) -> list[str]:
        """Return the model that took over from this one, the model that took over from that, and so on."""
        found = [model]
        while (successor := self.replaced_by.get(found[-1])) and successor not in found:
            found.append(successor)
        return found[1:]
