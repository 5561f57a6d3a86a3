"""Everything that leans on pynetdicom's internals. Its test fails when they change.

Left alone, pynetdicom holds a whole object in memory, reads it 4 kB at a time, wakes a thousand times a
second for each association, fails on file handles above 1023, and waits for ever on a trickling peer.
"""

import io
import math
import queue
import select
import socket
import ssl
import struct
import time
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar, cast

from pydicom.filewriter import write_file_meta_info
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import create_file_meta
from pynetdicom.fsm import StateMachine
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.transport import AddressInformation, AssociationSocket

MAX_PDU = 2**18  # what we announce
_LARGEST_PDU = 2**26  # what we take from a peer that ignores it
_LARGEST_REQUEST = 2**20
_LARGEST_COMMAND = 2**16
_MOST_UNANSWERED = 8
_IS_COMMAND, _IS_LAST = 1, 2
_P_DATA = 4
_PDU_HEADER = struct.Struct(">BxI")  # type, length (PS3.8 section 9.3.5)
_ITEM_HEADER = struct.Struct(">IxB")  # length, message control
_IDLE, _CONNECTION_CLOSED, _INVALID_PDU = "Sta1", "Evt17", "Evt19"  # PS3.8 section 9.2


class Sink(Protocol):
    """A sink takes one DICOM file, piece by piece."""

    def write(self, data: bytes | memoryview) -> None: ...

    def close(self, keep: bool) -> None: ...


SinkT = TypeVar("SinkT", bound=Sink)


class Requestor(AE):
    """Calls a peer, and hangs up once the exchange has taken `seconds` or brought `most_bytes`."""

    def __init__(self, ae_title: str, seconds: float, most_bytes: float) -> None:
        super().__init__(ae_title)
        self._deadline, self._most_bytes = time.monotonic() + seconds, most_bytes

    def _create_socket(self, assoc: Association, address: AddressInformation, tls_args: Any) -> "_Socket":
        assoc.dimse = _Answers(assoc)
        transport = _Socket(assoc, address=address)
        transport.tls_args = tls_args
        transport.deadline, transport.bytes_left = self._deadline, self._most_bytes
        return transport


class _Answers(DIMSEServiceProvider):
    def get_msg(self, block: bool = False) -> Any:
        """Give an answer only to the caller who waits for it. pynetdicom's polling thread could snatch it."""
        return super().get_msg(block) if block else (None, None)


class Acceptor(Association, Generic[SinkT]):
    """Serves one connection, and writes each data set straight to a sink from `open_sink`."""

    def __init__(self, entity: AE, connection: socket.socket, open_sink: Callable[[], SinkT]) -> None:
        super().__init__(entity, "acceptor")
        self._transport = _ReceivingSocket(self, connection)
        self.set_socket(self._transport)
        self.dimse = self._messages = _Messages(self, self._transport, open_sink)
        self.acceptor.ae_title, self.acceptor.maximum_length = entity.ae_title, MAX_PDU
        self.acceptor.implementation_class_uid = entity.implementation_class_uid
        self.acceptor.implementation_version_name = entity.implementation_version_name
        self.acceptor.address_info = AddressInformation.from_tuple(connection.getsockname())
        self.requestor.address_info = AddressInformation.from_tuple(connection.getpeername())

    def serve(self) -> None:
        """Run the association in this thread. Nothing polls until the whole request has come."""
        if not self._transport.read_request():
            return
        try:
            self.run()
        finally:
            self.dul.kill_dul()
            self.dul.join()
            for sink in self._messages.unanswered:
                sink.close(keep=False)

    def take_data_set(self, event: evt.Event) -> SinkT | None:
        """Return the sink that holds a C-STORE request's data set. The caller must close it."""
        data_set = cast(C_STORE, event.request).DataSet
        if not isinstance(data_set, _StreamedDataSet):
            return None
        self._messages.unanswered.discard(data_set.sink)
        return cast(SinkT, data_set.sink)


class _StateMachine(StateMachine):
    def do_action(self, event: str) -> None:
        """Take the next step, or close the connection if there is none.

        pynetdicom's thread would die on a malformed PDU, and on an answer or abort that our side queues just
        as the peer ends the association.
        """
        try:
            super().do_action(event)
        except Exception:  # noqa: BLE001
            cast(AssociationSocket, self.dul.socket).close()
            self.dul.kill_dul()
            self.dul.assoc.dimse.msg_queue.put((None, None))
            self.transition(_IDLE)
        if self.current_state == _IDLE:
            self.dul.to_user_queue.put(None)  # type: ignore[arg-type]  # wakes whoever awaits the peer


class _Socket(AssociationSocket):
    """Works with any file handle, reads in large pieces, and keeps to a deadline and a number of bytes."""

    deadline = bytes_left = math.inf
    heard_at = 0.0

    def __init__(self, assoc: Association, client_socket: Any = None, address: Any = None) -> None:
        super().__init__(assoc, client_socket, address)
        assoc.dul.state_machine = _StateMachine(assoc.dul)
        assoc.dul.daemon = True  # a silent peer must not keep the process from ending
        assert self.socket is not None
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def ready(self) -> bool:
        return self._is_readable(0)

    def recv(self, nr_bytes: int) -> bytearray:
        if nr_bytes > _LARGEST_PDU:
            raise OSError("the PDU is too large")
        data = bytearray().join(self._pieces(nr_bytes))
        if self.socket and hasattr(socket, "TCP_QUICKACK"):  # a peer that uses Nagle's algorithm waits for it
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data

    def send(self, bytestream: bytes) -> None:
        rest = memoryview(bytestream)
        try:
            while rest:
                rest = rest[self._timed_socket().send(rest) :]
        except OSError:
            self.event_queue.put(_CONNECTION_CLOSED)

    def _shutdown_socket(self) -> None:
        """Close the handle, which pynetdicom leaves open if the peer has reset the connection."""
        super()._shutdown_socket()
        if self.socket:
            self.socket.close()

    def _is_readable(self, seconds: float) -> bool:
        """Return whether a read would bring bytes or fail, waiting up to `seconds` for that."""
        connection = self.socket
        if connection is None or not self._is_connected:
            return False
        if (handle := connection.fileno()) < 0 or time.monotonic() > self.deadline:
            return True
        if isinstance(connection, ssl.SSLSocket) and connection.pending():
            return True
        poller = select.poll()
        poller.register(handle, select.POLLIN)
        return bool(poller.poll(seconds * 1000))

    def _pieces(self, size: int) -> Iterator[bytes]:
        """Yield `size` bytes, or fewer if the peer has closed."""
        if size > self.bytes_left:
            raise OSError("the answer is too large")
        self.bytes_left -= size
        while size and (piece := self._timed_socket().recv(min(size, MAX_PDU))):
            size -= len(piece)
            self.heard_at = time.monotonic()
            yield piece

    def _timed_socket(self) -> socket.socket:
        """Return the socket, set to give up after the network time-out or at the deadline."""
        seconds = min(self.assoc.network_timeout or math.inf, self.deadline - time.monotonic())
        if self.socket is None or seconds <= 0:
            raise TimeoutError
        if seconds != self.socket.gettimeout():
            self.socket.settimeout(seconds)
        return self.socket


class _ReceivingSocket(_Socket):
    """Passes data sets straight to their sink, and polls less and less often while the peer is silent."""

    sink: Sink | None = None  # set from a data set's first fragment to its last
    _read_ahead = b""

    @property
    def ready(self) -> bool:
        return bool(self.socket and self._read_ahead) or self._is_readable(self.poll_seconds())

    def poll_seconds(self) -> float:
        return min(0.001 + (time.monotonic() - self.heard_at) / 20, 0.1)

    def read_request(self) -> bool:
        """Read the first PDU ahead of pynetdicom, and return whether it came whole."""
        header = bytes(super().recv(_PDU_HEADER.size))
        if len(header) < _PDU_HEADER.size:
            return False
        length: int = _PDU_HEADER.unpack(header)[1]
        if length > _LARGEST_REQUEST:
            raise OSError(0, "it sent no association request")
        self._read_ahead = header + super().recv(length)
        return len(self._read_ahead) == len(header) + length

    def recv(self, nr_bytes: int) -> bytearray:
        """Return the next bytes. pynetdicom asks for a PDU's header, and then for the rest."""
        if self.sink and nr_bytes == _PDU_HEADER.size and not self._read_ahead:
            self._read_ahead = self._stream_fragments(self.sink)
        start, self._read_ahead = self._read_ahead[:nr_bytes], self._read_ahead[nr_bytes:]
        return bytearray(start) + super().recv(nr_bytes - len(start))

    def _stream_fragments(self, sink: Sink) -> bytes:
        """Write the middle of a data set to the sink, and return what was read of the next PDU."""
        while True:
            start = b"".join(self._pieces(_PDU_HEADER.size))
            if len(start) < _PDU_HEADER.size or start[0] != _P_DATA:
                return start
            _, length = _PDU_HEADER.unpack(start)
            item = b"".join(self._pieces(min(length, _ITEM_HEADER.size)))
            if len(item) < _ITEM_HEADER.size or _ITEM_HEADER.unpack(item) != (length - 4, 0):
                return start + item
            for piece in self._pieces(length - _ITEM_HEADER.size):
                sink.write(piece)
            self.assoc.dul._idle_timer.restart()


class _StreamedDataSet(io.BytesIO):
    """Stands where pynetdicom expects a request's data set."""

    def __init__(self, sink: Sink) -> None:
        super().__init__()
        self.sink = sink


class _Messages(DIMSEServiceProvider):
    """Gives commands to pynetdicom, and data sets to sinks."""

    def __init__(
        self, assoc: Association, transport: _ReceivingSocket, open_sink: Callable[[], Sink]
    ) -> None:
        super().__init__(assoc)
        self._transport, self._open_sink = transport, open_sink
        self.unanswered: set[Sink] = set()

    def receive_primitive(self, primitive: P_DATA) -> None:
        for context_id, fragment in primitive.presentation_data_value_list:
            try:
                self._receive(context_id, fragment)
            except Exception:  # noqa: BLE001  (whatever a malformed message raises)
                self.dul.event_queue.put(_INVALID_PDU)
                return

    def get_msg(self, block: bool = False) -> Any:
        try:
            return self.msg_queue.get(timeout=max(self._transport.poll_seconds(), 0.005))
        except queue.Empty:
            return None, None

    def _receive(self, context_id: int, fragment: bytes) -> None:
        control = fragment[0]
        if control & _IS_COMMAND:
            if self._transport.sink or (
                self.message and self.message.encoded_command_set.tell() > _LARGEST_COMMAND
            ):
                raise ValueError("a command out of place, or too large")
        else:
            self._transport.sink = self._transport.sink or self._begin_data_set()
            self._transport.sink.write(memoryview(fragment)[1:])
            if not control & _IS_LAST:
                return
            self._transport.sink, fragment = None, fragment[:1]
        rest = P_DATA()
        rest.presentation_data_value_list.append((context_id, fragment))
        super().receive_primitive(rest)

    def _begin_data_set(self) -> Sink:
        """Return a new sink, which holds the start of a DICOM file."""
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
        sink = self._open_sink()
        self.unanswered.add(sink)
        sink.write(start.getvalue())
        message.data_set = _StreamedDataSet(sink)
        return sink
