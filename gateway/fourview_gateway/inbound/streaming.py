"""Make a pynetdicom association write data sets straight to the spool, in bounded memory and time."""

import contextlib
import io
import queue
import select
import socket
import struct
import time
from collections.abc import Iterator
from typing import Any

from pydicom.filewriter import write_file_meta_info
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dsutils import create_file_meta
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import AssociationSocket

from fourview_gateway.state.spool import Spool, Transfer

MAX_PDU = 2**18  # what we announce
_TOLERATED_PDU = 2**26
_LARGEST_COMMAND = 2**16
_MOST_UNANSWERED = 8
_IS_COMMAND, _IS_LAST = 1, 2
_P_DATA = 4
_PDU_HEADER = struct.Struct(">BxI")  # type, length (PS3.8 section 9.3.5)
_ITEM_HEADER = struct.Struct(">IxB")  # length, message control
_INVALID_PDU = "Evt19"


class Spooled(io.BytesIO):
    """Stands where pynetdicom expects a request's data set."""

    def __init__(self, transfer: Transfer) -> None:
        super().__init__()
        self.transfer = transfer


class Socket(AssociationSocket):
    """Reads in large pieces, and polls less and less often while the peer is silent."""

    heard_at = 0.0
    receiving: Transfer | None = None  # set from a data set's first fragment to its last
    _unread = b""

    def recv(self, nr_bytes: int) -> bytearray:
        """pynetdicom asks for a PDU's header, and then for the rest."""
        if nr_bytes > _TOLERATED_PDU:
            raise OSError("the PDU is too large")
        if self.receiving and nr_bytes == _PDU_HEADER.size and not self._unread:
            self._unread = self._spool_fragments(self.receiving)
        unread, self._unread = self._unread[:nr_bytes], self._unread[nr_bytes:]
        data = bytearray().join([unread, *self._pieces(nr_bytes - len(unread))])
        if self.socket and hasattr(
            socket, "TCP_QUICKACK"
        ):  # a sender that uses Nagle's algorithm waits for it
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data

    def _spool_fragments(self, transfer: Transfer) -> bytes:
        """Take the middle of a data set past pynetdicom, which would copy it six times.

        Returns the bytes already read of the first PDU that is anything else.
        """
        while True:
            start = b"".join(self._pieces(_PDU_HEADER.size))
            if len(start) < _PDU_HEADER.size or start[0] != _P_DATA:
                return start
            _, length = _PDU_HEADER.unpack(start)
            item = b"".join(self._pieces(min(length, _ITEM_HEADER.size)))
            if len(item) < _ITEM_HEADER.size or _ITEM_HEADER.unpack(item) != (length - 4, 0):
                return start + item
            for piece in self._pieces(length - _ITEM_HEADER.size):
                transfer.write(piece)
            self.assoc.dul._idle_timer.restart()

    def _pieces(self, size: int) -> Iterator[bytes]:
        """Up to `size` bytes; fewer if the peer has closed."""
        while size and self.socket and (piece := self.socket.recv(min(size, MAX_PDU))):
            size -= len(piece)
            self.heard_at = time.monotonic()
            yield piece

    @property
    def ready(self) -> bool:
        if super().ready:
            return True
        with contextlib.suppress(OSError, ValueError):
            if self.socket:
                select.select([self.socket], [], [], self.patience())
        return super().ready

    def patience(self) -> float:
        return min(0.001 + (time.monotonic() - self.heard_at) / 20, 0.1)


class Messages(DIMSEServiceProvider):
    def __init__(self, association: Association, transport: Socket, spool: Spool) -> None:
        super().__init__(association)
        self._transport, self._spool = transport, spool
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
            if self._transport.receiving or (
                self.message and self.message.encoded_command_set.tell() > _LARGEST_COMMAND
            ):
                raise ValueError("a command out of place, or too large")
        else:
            self._transport.receiving = self._transport.receiving or self._begin()
            self._transport.receiving.write(memoryview(fragment)[1:])
            if not control & _IS_LAST:
                return
            self._transport.receiving, fragment = None, fragment[:1]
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
