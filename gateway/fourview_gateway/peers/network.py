"""The settings that every connection to or from a peer needs."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, FilePath

from fourview.types import Frozen
from fourview_gateway.peers.addresses import AE_TITLE


def matching(pattern: str, expected: str) -> AfterValidator:
    """Return a validator that refuses text of another form, and says what it expected."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(check)


class NetworkSettings(Frozen):
    """These say who we are to a peer, and how long we wait for one."""

    ae_title: Annotated[str, matching(AE_TITLE, "1 to 16 ASCII characters, without a backslash")] = "FOURVIEW"
    network_seconds: float = Field(60, gt=0)
    tls_certificate: FilePath | None = None
    tls_key: FilePath | None = None
    tls_ca: FilePath | None = None

    @property
    def connect_seconds(self) -> float:
        """Return how long a peer has to take our call."""
        return min(10, self.network_seconds)
