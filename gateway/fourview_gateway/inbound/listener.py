"""C-ECHO and C-STORE."""

import logging
import socket
import threading
import time
from typing import Any, cast

from pydicom import Dataset
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from fourview.errors import FourviewError
from fourview_gateway.inbound.intake import Intake
from fourview_gateway.inbound.negotiation import accept_contexts
from fourview_gateway.inbound.streaming import MAX_PDU, Messages, Socket, Spooled
from fourview_gateway.peers import tls
from fourview_gateway.settings import Settings
from fourview_gateway.state.spool import RefusedError, Spool

log = logging.getLogger(__name__)

_SUCCESS = 0x0000
_VERIFICATION = "1.2.840.10008.1.1"
_CALLER_UNKNOWN, _TOO_MANY = (1, 1, 3), (2, 3, 2)  # result, source and reason of an A-ASSOCIATE-RJ
_REQUEST_SECONDS = 10
_DRAIN_SECONDS = 10


class Listener(ThreadedAssociationServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, settings: Settings, spool: Spool, intake: Intake) -> None:
        self.settings, self.spool, self._intake = settings, spool, intake
        self.secure = tls.server_context(settings) if settings.dicom_tls else None
        self.admitted: set[Association] = set()
        entity = AE(settings.ae_title)
        entity.maximum_pdu_size = MAX_PDU
        entity.maximum_associations = 2**16  # pynetdicom would count half-open connections; we count below
        entity.acse_timeout = min(_REQUEST_SECONDS, settings.network_seconds)
        entity.dimse_timeout = entity.network_timeout = settings.network_seconds
        address = (settings.dicom_host, settings.dicom_port)
        handlers: list[Any] = [(evt.EVT_REQUESTED, self._on_request), (evt.EVT_C_STORE, self._on_store)]
        try:
            super().__init__(entity, address, settings.ae_title, [], None, handlers, _Connection)
        except OSError as error:
            raise FourviewError(
                f"dicom_port {settings.dicom_port} on {settings.dicom_host}: {error.strerror}"
            ) from None
        entity._servers.append(self)

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=[0.1], name="dicom", daemon=True).start()

    def stop(self) -> None:
        """Let objects in flight finish, then end the associations."""
        self.shutdown()
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self.spool.transfers() and time.monotonic() < deadline:
            time.sleep(0.05)
        for association in list(self.admitted):
            association.abort(block=False)

    def service_actions(self) -> None:
        """pynetdicom's would collect all garbage every minute, which stalls every thread."""

    def verify_request(self, request: Any, client_address: Any) -> bool:
        callers = self.settings.allowed_callers
        allowed = not callers or any(caller.is_at(client_address[0]) for caller in callers)
        if not allowed:
            log.warning("refused a connection from %s, which is not in allowed_callers", client_address[0])
        return allowed

    def _on_request(self, event: evt.Event) -> None:
        association, callers = event.assoc, self.settings.allowed_callers
        request: Any = association.requestor.primitive
        title, address = request.calling_ae_title, association.requestor.address
        if callers and not any(caller.matches(title, address) for caller in callers):
            log.warning("rejected %s@%s, which is not in allowed_callers", title, address)
            _reject(association, _CALLER_UNKNOWN)
        elif len(self.admitted) >= self.settings.max_associations:
            log.warning("rejected %s@%s: max_associations are open", title, address)
            _reject(association, _TOO_MANY)
        else:
            self.admitted.add(association)
            proposed = request.presentation_context_definition_list
            association.acceptor.supported_contexts = accept_contexts(proposed) or [
                build_context(_VERIFICATION)
            ]

    def _on_store(self, event: evt.Event) -> Dataset:
        answer, data_set, peer = Dataset(), cast(C_STORE, event.request).DataSet, event.assoc.requestor
        try:
            if not isinstance(data_set, Spooled):
                raise RefusedError("the request has no data set")
            cast(Messages, event.assoc.dimse).unanswered.discard(data_set.transfer)
            self._intake.accept(data_set.transfer, f"{peer.ae_title}@{peer.address}")
            answer.Status = _SUCCESS
        except RefusedError as error:
            answer.Status = error.status
            answer.ErrorComment = str(error)[:64]
        return answer


class _Connection(RequestHandler):
    """Runs in a thread of its own, so that a slow handshake or a silent probe holds up nobody."""

    server: Listener

    def handle(self) -> None:
        try:
            self.request.settimeout(self.ae.acse_timeout)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.request.recv(1, socket.MSG_PEEK):
                if self.server.secure:
                    self.request = self.server.secure.wrap_socket(self.request, server_side=True)
                self.request.settimeout(self.ae.network_timeout)
                self._serve()
        except OSError as error:
            log.info("connection from %s ended early: %s", self.client_address[0], error)
        finally:
            self.request.close()

    def _serve(self) -> None:
        association = self._create_association()
        transport = association.dul.socket
        transport.__class__ = Socket  # pynetdicom has no hook for making its socket
        assert isinstance(transport, Socket)
        association.dimse = messages = Messages(association, transport, self.server.spool)
        try:
            association.start()
            association.join()
        finally:
            self.server.admitted.discard(association)
            association.dul.kill_dul()
            association.dul.join()
            for transfer in messages.unanswered:
                transfer.close(keep=False)


def _reject(association: Association, reason: tuple[int, int, int]) -> None:
    association.acse.send_reject(*reason)
    association.kill()
