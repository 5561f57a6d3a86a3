"""Call a DICOM peer."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom.uid import UID
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from fourview.errors import FourviewError
from fourview_gateway.peers import tls
from fourview_gateway.peers.addresses import Node
from fourview_gateway.peers.network import NetworkSettings
from fourview_gateway.peers.pynetdicom_internals import MAX_PDU, Requestor

_RELEASE_SECONDS = 5


class PeerDownError(FourviewError):
    """The peer cannot be reached, or will not talk to us: nothing else would get through either."""


class ClassRefusedError(PeerDownError):
    """The peer does not accept a SOP class that the work needs."""

    def __init__(self, node: Node, sop_class: str) -> None:
        super().__init__(f"{node} refuses {UID(sop_class).name}")


@contextmanager
def associate(
    node: Node,
    settings: NetworkSettings,
    contexts: Sequence[PresentationContext],
    handlers: Sequence[Any] = (),
    *,
    seconds: float = math.inf,
    most_bytes: float = math.inf,
    **options: Any,
) -> Iterator[Association]:
    """Yield an association. It is cut off once it has lasted `seconds`, or the peer has sent `most_bytes`."""
    entity = Requestor(settings.ae_title, seconds, most_bytes)
    entity.connection_timeout = settings.connect_seconds
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = settings.network_seconds
    secure = (tls.client_context(settings), node.host) if node.tls else None
    try:
        association = entity.associate(
            node.host,
            node.port,
            list(contexts),
            node.title,
            MAX_PDU,
            tls_args=secure,
            evt_handlers=list(handlers),
            **options,
        )
    except OSError as error:
        raise PeerDownError(f"cannot reach {node}: {error.strerror}") from None
    if association.is_rejected:
        raise PeerDownError(f"{node} rejects the association; does it know the AE title {settings.ae_title}?")
    if not association.is_established:
        if association.rejected_contexts:
            raise ClassRefusedError(node, contexts[0].abstract_syntax or "")
        raise PeerDownError(f"cannot reach {node}")
    try:
        yield association
    except BaseException:
        association.abort()
        raise
    association.acse_timeout = min(_RELEASE_SECONDS, settings.network_seconds)
    association.release()
