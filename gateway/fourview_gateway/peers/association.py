"""Call a DICOM peer."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydicom.uid import UID
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.presentation import PresentationContext

from fourview.errors import FourviewError
from fourview_gateway.peers import tls
from fourview_gateway.peers.addresses import Node
from fourview_gateway.peers.network import NetworkSettings

_CONNECT_SECONDS = 10


class PeerDownError(FourviewError):
    """The peer cannot be reached, or will not talk to us: nothing else would get through either."""


class ClassRefusedError(PeerDownError):
    """The peer accepts none of the proposed SOP classes."""


@contextmanager
def associate(
    node: Node,
    settings: NetworkSettings,
    contexts: Sequence[PresentationContext],
    handlers: Sequence[Any] = (),
    **options: Any,
) -> Iterator[Association]:
    entity = AE(settings.ae_title)
    entity.connection_timeout = min(_CONNECT_SECONDS, settings.network_seconds)
    entity.acse_timeout = entity.dimse_timeout = entity.network_timeout = settings.network_seconds
    secure = (tls.client_context(settings), node.host) if node.tls else None
    bound = [(evt.EVT_CONN_OPEN, _tune, [settings.network_seconds]), *handlers]
    try:
        association = entity.associate(
            node.host,
            node.port,
            list(contexts),
            node.title,
            2**18,
            tls_args=secure,
            evt_handlers=bound,
            **options,
        )
    except OSError as error:
        raise PeerDownError(f"cannot reach {node}: {error.strerror}") from None
    if association.is_rejected:
        raise PeerDownError(f"{node} rejects the association; does it know the AE title {settings.ae_title}?")
    if not association.is_established:
        if association.rejected_contexts:
            raise ClassRefusedError(f"{node} refuses {UID(contexts[0].abstract_syntax or '').name}")
        raise PeerDownError(f"cannot reach {node}")
    try:
        yield association
    except BaseException:
        association.abort()
        raise
    association.release()


def _tune(event: evt.Event, seconds: float) -> None:
    """pynetdicom would wait for ever on a peer that stops in the middle of a PDU."""
    if (transport := event.assoc.dul.socket) and transport.socket:
        transport.socket.settimeout(seconds)
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
