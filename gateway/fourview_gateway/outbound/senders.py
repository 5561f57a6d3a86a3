"""The three ways to deliver: C-STORE, STOW-RS and a JSON webhook. Each raises FourviewError on failure."""

import io
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import httpx
from pydicom import dcmread, uid
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from fourview.errors import FourviewError
from fourview_gateway.peers import tls
from fourview_gateway.peers.addresses import Destination
from fourview_gateway.peers.association import ClassRefusedError, PeerDownError, associate
from fourview_gateway.peers.stow import stow_request
from fourview_gateway.settings import Settings

log = logging.getLogger(__name__)

_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_FAILED_INSTANCES = "00081198"


@dataclass(frozen=True)
class Parcel:
    report_uid: str
    files: Sequence[bytes]  # the report first
    result: str  # JSON


class Sender(Protocol):
    def send(self, parcel: Parcel) -> None: ...

    def check(self) -> None:
        """Reach the destination without delivering anything."""


def make_sender(destination: Destination, settings: Settings) -> Sender:
    if destination.kind == "dicom":
        return DicomSender(destination, settings)
    return (StowSender if destination.kind == "stow" else WebhookSender)(destination, settings)


class DicomSender:
    def __init__(self, destination: Destination, settings: Settings) -> None:
        self._node, self._settings = destination.node, settings

    def send(self, parcel: Parcel) -> None:
        self._store(parcel.files[0])
        for capture in parcel.files[1:]:
            try:
                self._store(capture)
            except ClassRefusedError as error:
                log.warning("the report went without its heat maps: %s", error)

    def _store(self, file: bytes) -> None:
        instance = dcmread(io.BytesIO(file))
        with self._associate(instance.SOPClassUID) as association:
            answer = association.send_c_store(instance)
        if "Status" not in answer:
            raise FourviewError(f"{self._node} does not answer the C-STORE")
        if code_to_category(answer.Status) not in ("Success", "Warning"):
            kind = PeerDownError if answer.Status >> 8 == 0xA7 else FourviewError  # out of resources
            raise kind(f"{self._node} answers with status 0x{answer.Status:04X}")

    def check(self) -> None:
        for sop_class in [uid.ComprehensiveSRStorage] + [
            uid.SecondaryCaptureImageStorage
        ] * self._settings.send_heat_maps:
            with self._associate(sop_class):
                pass

    def _associate(self, sop_class: str) -> AbstractContextManager[Association]:
        return associate(self._node, self._settings, [build_context(sop_class, list(_SYNTAXES))])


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
            kind = PeerDownError if response.status_code in (429, 502, 503) else FourviewError
            raise kind(f"{self._name} answers with HTTP {response.status_code}")
        return response

    def _request(self, method: str, url: httpx.URL, **request: Any) -> httpx.Response:
        try:
            return self._client.request(method, url, **request)
        except httpx.HTTPError as error:
            raise PeerDownError(f"cannot reach {self._name}: {type(error).__name__}") from None


class StowSender(_WebSender):
    def send(self, parcel: Parcel) -> None:
        url = self._url.copy_with(path=self._url.path.rstrip("/").removesuffix("/studies") + "/studies")
        headers, body = stow_request(*parcel.files)
        response = self._post(url, headers=headers, content=body)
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
