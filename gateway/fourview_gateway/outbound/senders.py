"""The three ways to deliver: C-STORE, STOW-RS and a JSON webhook.

Each exchange has `network_seconds` in all. A sender raises PeerDownError if it gets no connection or no
association, and a plain FourviewError for whatever goes wrong after that, which may concern one report alone.
"""

import io
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Protocol

import httpx
from pydicom import Dataset, dcmread, uid
from pynetdicom import build_context
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from fourview.errors import FourviewError
from fourview_gateway.peers.addresses import Destination
from fourview_gateway.peers.association import ClassRefusedError, associate
from fourview_gateway.peers.stow import read_stow_answer, stow_request
from fourview_gateway.peers.web import WebPeer
from fourview_gateway.settings import Settings

log = logging.getLogger(__name__)

_SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_LARGEST_ANSWER = 2**20
_CLASS_NOT_SUPPORTED = 0x0122


@dataclass(frozen=True)
class Parcel:
    report_uid: str
    files: Sequence[bytes]  # the report first
    result: str  # JSON
    confirm: Callable[[], None] = lambda: None  # raises if the report has ceased to be true


class Sender(Protocol):
    def send(self, parcel: Parcel) -> None:
        """Return once the destination has the report, or raise FourviewError."""

    def check(self) -> None:
        """Reach the destination without delivering anything."""


def make_sender(destination: Destination, settings: Settings) -> Sender:
    if destination.kind == "dicom":
        return DicomSender(destination, settings)
    if destination.kind == "stow":
        return StowSender(destination, settings)
    return WebhookSender(destination, settings)


class DicomSender:
    def __init__(self, destination: Destination, settings: Settings) -> None:
        self._node, self._settings = destination.node, settings

    def send(self, parcel: Parcel) -> None:
        report, *captures = instances = [dcmread(io.BytesIO(file)) for file in parcel.files]
        with self._associate([instance.SOPClassUID for instance in instances]) as association:
            parcel.confirm()  # a peer that is starting up may have taken a minute to answer
            self._store(association, report)
            for capture in captures:
                try:
                    self._store(association, capture)
                except ClassRefusedError as error:
                    log.warning("the report went without its heat maps: %s", error)

    def check(self) -> None:
        sop_classes = [uid.ComprehensiveSRStorage]
        if self._settings.send_heat_maps:
            sop_classes.append(uid.SecondaryCaptureImageStorage)
        with self._associate(sop_classes) as association:
            for sop_class in sop_classes:
                self._require_class(association, sop_class)

    def _associate(self, sop_classes: Sequence[str]) -> AbstractContextManager[Association]:
        contexts = [build_context(sop_class, list(_SYNTAXES)) for sop_class in sop_classes]
        seconds = self._settings.network_seconds
        return associate(self._node, self._settings, contexts, seconds=seconds, most_bytes=_LARGEST_ANSWER)

    def _require_class(self, association: Association, sop_class: str) -> None:
        if all(context.abstract_syntax != sop_class for context in association.accepted_contexts):
            raise ClassRefusedError(self._node, sop_class)

    def _store(self, association: Association, instance: Dataset) -> None:
        self._require_class(association, instance.SOPClassUID)
        try:
            status = association.send_c_store(instance).get("Status")
        except RuntimeError:  # the peer has ended the association
            status = None
        if status is None:
            raise FourviewError(f"{self._node} does not answer the C-STORE")
        if code_to_category(status) not in ("Success", "Warning"):
            raise FourviewError(f"{self._node} answers with status 0x{status:04X}")


class _WebSender:
    def __init__(self, destination: Destination, settings: Settings) -> None:
        self._name, self._url = destination.name, httpx.URL(destination.web_address)
        self._peer = WebPeer(destination, settings)

    def check(self) -> None:
        status, _ = self._peer.request("OPTIONS", self._url)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise FourviewError(f"{self._name} refuses our credentials")

    def _post(self, url: httpx.URL, **request: Any) -> tuple[int, bytes]:
        status, body = self._peer.request("POST", url, **request)
        if not httpx.codes.is_success(status):
            raise FourviewError(f"{self._name} answers with HTTP {status}")
        return status, body


class StowSender(_WebSender):
    def send(self, parcel: Parcel) -> None:
        self._store(parcel.files, parcel.report_uid)

    def _store(self, files: Sequence[bytes], report_uid: str) -> None:
        url = self._url.copy_with(path=self._url.path.rstrip("/").removesuffix("/studies") + "/studies")
        headers, content = stow_request(*files)
        status, body = self._post(url, headers=headers, content=content, most_bytes=_LARGEST_ANSWER)
        answer = read_stow_answer(body)
        if answer.failure_reasons:
            if report_uid not in answer.stored_uids or set(answer.failure_reasons) != {_CLASS_NOT_SUPPORTED}:
                raise FourviewError(f"{self._name} did not store the report, or its heat maps")
            log.warning("the report went without its heat maps: %s refuses their SOP class", self._name)
        elif status == HTTPStatus.ACCEPTED and len(files) > 1 and len(answer.stored_uids) < len(files):
            for file in files:  # 202 says only that some were stored, which of a single file is enough
                self._store([file], report_uid)


class WebhookSender(_WebSender):
    def send(self, parcel: Parcel) -> None:
        headers = {"Content-Type": "application/json", "Idempotency-Key": parcel.report_uid}
        self._post(self._url, headers=headers, content=parcel.result)
