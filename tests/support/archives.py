"""Places that reports go to."""

import json
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
from pydicom import uid
from pynetdicom import AE, evt

from tests.support.commands import background, peer, wait_for
from tests.support.ports import free_port


class Archive:
    """A storage SCP whose answers a test decides."""

    def __init__(self, sop_class=uid.ComprehensiveSRStorage, ssl_context=None):
        self.port, self.reports, self.status = free_port(), [], 0
        self.address = f"ARCHIVE@127.0.0.1:{self.port}"
        self.sop_class, self._ssl_context = sop_class, ssl_context

    def start(self):
        entity = AE("ARCHIVE")
        entity.add_supported_context(self.sop_class)
        handlers = [(evt.EVT_C_STORE, self._store)]
        self._server = entity.start_server(("127.0.0.1", self.port), False, self._ssl_context, handlers)
        return self

    def stop(self):
        """Drop the connections. pynetdicom's abort kills the thread of one that is opening or closing."""
        self._server.shutdown()
        for association in self._server.active_associations:
            if connection := association.dul.socket.socket:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def wait(self, count=1):
        wait_for(lambda: len(self.reports) >= count)
        return self.reports[count - 1]

    def _store(self, event):
        status, report = self.status, event.dataset
        report.file_meta = event.file_meta
        self.reports.append(report)
        return status

    __enter__ = start

    def __exit__(self, *_):
        self.stop()


@contextmanager
def webhook(answer=lambda result: 200):
    """Yields the URL and the requests. `answer` gives the status for a result."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(answer(requests[-1][1]))
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hook/SECRET-PATH", requests
        finally:
            server.shutdown()


@contextmanager
def storescp(folder, *options):
    """DCMTK's. Yields its port."""
    folder.mkdir(exist_ok=True)
    port = free_port()
    with background([peer("storescp"), *options, "-od", folder, port], port):
        yield port


@contextmanager
def orthanc(folder, dicom_port, gateway_port, lua=""):
    """Yields a client for its REST API."""
    http_port = free_port()
    (folder / "route.lua").write_text(lua)
    config = {
        "StorageDirectory": str(folder / "orthanc"),
        "IndexDirectory": str(folder / "orthanc"),
        "HttpPort": http_port,
        "DicomPort": dicom_port,
        "DicomAet": "ORTHANC",
        "RemoteAccessAllowed": False,
        "DicomModalities": {"fourview": ["FOURVIEW", "127.0.0.1", gateway_port]},
        "LuaScripts": [str(folder / "route.lua")],
        "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
    }
    (folder / "orthanc.json").write_text(json.dumps(config))
    with (
        background([peer("Orthanc"), folder / "orthanc.json"], http_port),
        httpx.Client(base_url=f"http://127.0.0.1:{http_port}", timeout=60, trust_env=False) as client,
    ):
        yield client
