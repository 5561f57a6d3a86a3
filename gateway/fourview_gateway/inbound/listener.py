"""Answer C-ECHO and C-STORE."""

import logging
import threading
import time
from contextlib import ExitStack
from typing import Any, Self, cast

from pydicom import Dataset
from pynetdicom import AE, build_context, evt

from fourview_gateway.inbound.intake import Intake
from fourview_gateway.inbound.negotiation import accept_contexts
from fourview_gateway.monitoring.logs import error_comment, safe_text
from fourview_gateway.peers import tls
from fourview_gateway.peers.pynetdicom_internals import Acceptor
from fourview_gateway.peers.server_sockets import Connection, ListeningPort
from fourview_gateway.settings import Settings
from fourview_gateway.state.spool import RefusedError, Spool, Transfer

log = logging.getLogger(__name__)

_SUCCESS = 0x0000
_VERIFICATION = "1.2.840.10008.1.1"
_CALLER_UNKNOWN, _TOO_MANY = (1, 1, 3), (2, 3, 2)  # result, source and reason of an A-ASSOCIATE-RJ
_DRAIN_SECONDS = 10


class Listener:
    """Opens the DICOM port at once, and serves it between `start` and `stop`."""

    def __init__(self, settings: Settings, spool: Spool, intake: Intake) -> None:
        self._settings, self._spool, self._intake = settings, spool, intake
        self._tls = tls.server_context(settings) if settings.dicom_tls else None
        self._admitted: set[Acceptor[Transfer]] = set()
        self._lock = threading.Lock()
        self._port = ListeningPort(
            "dicom_port", settings.dicom_host, settings.dicom_port, settings.network_seconds, dual_stack=True
        )
        self._entity = AE(settings.ae_title)
        self._entity.acse_timeout = self._port.request_seconds
        self._entity.dimse_timeout = self._entity.network_timeout = settings.network_seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._port.close()

    def start(self) -> None:
        self._port.start(self._on_connection)

    def stop(self) -> None:
        """Let objects in flight finish, then end the associations."""
        self._port.close()
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._spool.transfers() and time.monotonic() < deadline:
            time.sleep(0.05)
        for association in list(self._admitted):
            association.abort(block=False)

    def _on_connection(self, connection: Connection) -> None:
        callers, address = self._settings.allowed_callers, connection.peer_address
        if callers and not any(caller.is_at(address) for caller in callers):
            log.warning("refused a connection from %s, which is not in allowed_callers", address)
            connection.close()
        else:
            threading.Thread(target=self._serve, args=[connection], name="association", daemon=True).start()

    def _serve(self, connection: Connection) -> None:
        """Run in a thread of its own, so that a slow handshake or a silent probe holds up nobody."""
        try:
            with ExitStack() as stack:
                stream: Any = stack.enter_context(connection)
                if self._tls:  # it takes over the handle that it is given, and the port still needs one
                    stream = stack.enter_context(self._tls.wrap_socket(connection.dup(), server_side=True))
                association = Acceptor(self._entity, stream, self._spool.begin)
                association.bind(evt.EVT_REQUESTED, self._on_request, [connection])
                association.bind(evt.EVT_C_STORE, self._on_store)
                stack.callback(self._admitted.discard, association)
                association.serve()
        except Exception as error:  # noqa: BLE001  (whatever a malformed request raises)
            log.warning("the connection from %s ended early: %s", connection.peer_address, safe_text(error))

    def _on_request(self, event: evt.Event, connection: Connection) -> None:
        association, callers = cast(Acceptor[Transfer], event.assoc), self._settings.allowed_callers
        request: Any = association.requestor.primitive
        title, address = request.calling_ae_title, connection.peer_address
        if callers and not any(caller.matches(title, address) for caller in callers):
            log.warning("rejected %s@%s, which is not in allowed_callers", title, address)
            _reject(association, _CALLER_UNKNOWN)
        elif not self._admit(association):
            log.warning("rejected %s@%s: max_associations are open", title, address)
            _reject(association, _TOO_MANY)
        else:
            connection.stop_waiting()
            accepted = accept_contexts(request.presentation_context_definition_list)
            association.acceptor.supported_contexts = accepted or [build_context(_VERIFICATION)]

    def _admit(self, association: Acceptor[Transfer]) -> bool:
        with self._lock:
            if len(self._admitted) < self._settings.max_associations:
                self._admitted.add(association)
            return association in self._admitted

    def _on_store(self, event: evt.Event) -> Dataset:
        answer, peer = Dataset(), event.assoc.requestor
        try:
            if (transfer := cast(Acceptor[Transfer], event.assoc).take_data_set(event)) is None:
                raise RefusedError("the request has no data set")
            self._intake.accept(transfer, f"{peer.ae_title}@{peer.address}")
            answer.Status = _SUCCESS
        except RefusedError as error:
            answer.Status = error.status
            answer.ErrorComment = error_comment(error)
        return answer


def _reject(association: Acceptor[Transfer], reason: tuple[int, int, int]) -> None:
    association.acse.send_reject(*reason)
    association.kill()
