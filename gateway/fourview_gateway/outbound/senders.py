"""The three ways to deliver: C-STORE, STOW-RS and a JSON webhook. Each raises FourviewError on failure."""

import io
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import httpx
from pydicom import dcmread, uid
from pynetdicom import build_context
from pynetdicom.status import code_to_category

from fourview.errors import FourviewError
from fourview_gateway import tls
from fourview_gateway.addresses import Destination
from fourview_gateway.association import PeerDownError, associate
from fourview_gateway.settings import Settings

_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_FAILED_INSTANCES = "00081198"


@dataclass(frozen=True)
class Parcel:
    report_uid: str
    report: bytes
    result: str  # JSON


class Sender(Protocol):
    def send(self, parcel: Parcel) -> None: ...

    def check(self) -> None:
        """Reach the destination without delivering anything."""


def make_sender(destination: Destination, settings: Settings) -> Sender:
    kind = {"dicom": DicomSender, "stow": StowSender, "webhook": WebhookSender}[destination.kind]
    return kind(destination, settings)  # type: ignore[no-any-return]


class DicomSender:
    def __init__(self, destination: Destination, settings: Settings) -> None:
        self._node, self._settings = destination.node, settings
        self._contexts = [build_context(uid.ComprehensiveSRStorage, list(_SYNTAXES))]

    def send(self, parcel: Parcel) -> None:
        with associate(self._node, self._settings, self._contexts) as association:
            answer = association.send_c_store(dcmread(io.BytesIO(parcel.report)))
        if "Status" not in answer:
            raise FourviewError(f"{self._node} does not answer the C-STORE")
        if code_to_category(answer.Status) not in ("Success", "Warning"):
            raise FourviewError(f"{self._node} answers with status 0x{answer.Status:04X}")

    def check(self) -> None:
        with associate(self._node, self._settings, self._contexts):
            pass


class _WebSender:
    def __init__(self, destination: Destination, settings: Settings) -> None:
        self._name, self._url = destination.name, httpx.URL(destination.web_address)
        token = (
            {"Authorization": f"Bearer {destination.token.get_secret_value()}"} if destination.token else {}
        )
        self._client = httpx.Client(
            headers=token,
            timeout=settings.network_seconds,
            verify=tls.client_context(settings),
            trust_env=False,
        )

    def check(self) -> None:
        if self._request("OPTIONS", self._url).status_code in (401, 403):
            raise FourviewError(f"{self._name} refuses our credentials")

    def _post(self, url: httpx.URL, **request: Any) -> httpx.Response:
        response = self._request("POST", url, **request)
        if not response.is_success:
            raise FourviewError(f"{self._name} answers with HTTP {response.status_code}")
        return response

    def _request(self, method: str, url: httpx.URL, **request: Any) -> httpx.Response:
        try:
            return self._client.request(method, url, **request)
        except httpx.HTTPError as error:
            raise PeerDownError(f"cannot reach {self._name}: {type(error).__name__}") from None


class StowSender(_WebSender):
    def send(self, parcel: Parcel) -> None:
        url = self._url.copy_with(path=self._url.path.rstrip("/").removesuffix("/studies") + "/studies")
        headers, body = stow_request(parcel.report)
        response = self._post(url, headers=headers, content=b"".join(body))
        # 202 means warnings or failures; a warning is a success.
        if (
            response.status_code == 202
            and response.content
            and response.json().get(_FAILED_INSTANCES, {}).get("Value")
        ):
            raise FourviewError(f"{self._name} did not store the report")


class WebhookSender(_WebSender):
    def send(self, parcel: Parcel) -> None:
        headers = {"Content-Type": "application/json", "Idempotency-Key": parcel.report_uid}
        self._post(self._url, headers=headers, content=parcel.result)


def stow_request(file: bytes) -> tuple[dict[str, str], Iterator[bytes]]:
    """The headers and body that store one DICOM file."""
    boundary = secrets.token_hex(16)
    headers = {
        "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
        "Accept": "application/dicom+json",
    }
    opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    return headers, iter((opening, file, f"\r\n--{boundary}--\r\n".encode()))
