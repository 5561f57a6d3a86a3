"""Make a pynetdicom association write data sets straight to the spool, in bounded memory and time."""

import io
import queue
import select
import socket
import time
from typing import Any

from pydicom.filewriter import write_file_meta_info
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dsutils import create_file_meta
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import AssociationSocket

from fourview_gateway.spool import Spool, Transfer

MAX_PDU = 2**18  # what we announce
_TOLERATED_PDU = 2**26
_LARGEST_COMMAND = 2**16
_MOST_UNANSWERED = 8
_IS_COMMAND, _IS_LAST = 1, 2
_INVALID_PDU = "Evt19"


class Spooled(io.BytesIO):
    """Stands where pynetdicom expects a request's data set."""

    def __init__(self, transfer: Transfer) -> None:
        super().__init__()
        self.transfer = transfer


class Socket(AssociationSocket):
    """Reads in large pieces, and polls less and less often while the peer is silent."""

    heard_at = 0.0

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > _TOLERATED_PDU or self.socket is None:
            raise OSError("the PDU is too large, or the socket is closed")
        data = bytearray()
        while len(data) < nr_bytes and (piece := self.socket.recv(min(nr_bytes - len(data), MAX_PDU))):
            data += piece
        if hasattr(socket, "TCP_QUICKACK"):  # a sender that uses Nagle's algorithm waits for each ACK
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        self.heard_at = time.monotonic()
        return data

    @property
    def ready(self) -> bool:
        if not super().ready and self.socket:
            try:
                select.select([self.socket], [], [], self.patience())
            except (OSError, ValueError):
                return False
        return super().ready

    def patience(self) -> float:
        return min(0.001 + (time.monotonic() - self.heard_at) / 20, 0.1)


class Messages(DIMSEServiceProvider):
    def __init__(self, association: Association, transport: Socket, spool: Spool) -> None:
        super().__init__(association)
        self._transport, self._spool = transport, spool
        self._receiving: Transfer | None = None
        self.unanswered: set[Transfer] = set()

    def receive_primitive(self, primitive: P_DATA) -> None:
        for context_id, fragment in primitive.presentation_data_value_list:
            try:
                self._receive(context_id, fragment)
            except Exception:  # noqa: BLE001  (whatever a malformed message raises)
                self.dul.event_queue.put(_INVALID_PDU)
                return

    def get_msg(self, block: bool = False) -> Any:
        try:
            return self.msg_queue.get(timeout=max(self._transport.patience(), 0.005))
        except queue.Empty:
            return None, None

    def _receive(self, context_id: int, fragment: bytes) -> None:
        control = fragment[0]
        if control & _IS_COMMAND:
            if self._receiving or (
                self.message and self.message.encoded_command_set.tell() > _LARGEST_COMMAND
            ):
                raise ValueError("a command out of place, or too large")
        else:
            self._receiving = self._receiving or self._begin()
            self._receiving.write(memoryview(fragment)[1:])
            if not control & _IS_LAST:
                return
            self._receiving, fragment = None, fragment[:1]
        rest = P_DATA()
        rest.presentation_data_value_list.append((context_id, fragment))
        super().receive_primitive(rest)

    def _begin(self) -> Transfer:
        message = self.message
        if message is None or message.context_id is None or len(self.unanswered) >= _MOST_UNANSWERED:
            raise ValueError("a data set out of place")
        context = next(c for c in self.assoc.accepted_contexts if c.context_id == message.context_id)
        start = io.BytesIO(bytes(128) + b"DICM")
        start.seek(0, io.SEEK_END)
        meta = create_file_meta(
            sop_class_uid=message.command_set.AffectedSOPClassUID,
            sop_instance_uid=message.command_set.AffectedSOPInstanceUID,
            transfer_syntax=context.transfer_syntax[0],
        )
        write_file_meta_info(start, meta)  # type: ignore[arg-type]
        transfer = self._spool.begin()
        self.unanswered.add(transfer)
        transfer.write(start.getvalue())
        message.data_set = Spooled(transfer)
        return transfer
