"""STOW-RS (PS3.18 section 10.5), streamed to the spool."""

import asyncio

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydicom import Dataset
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from fourview.dicom.file import data_set
from fourview.dicom.image import Image
from fourview_gateway.monitoring.logs import error_comment
from fourview_gateway.state.spool import OutOfResourcesError, RefusedError, Transfer
from fourview_gateway.web.services import Actor, Injected, Services

router = APIRouter()

_CHUNK = 2**20  # gathered before each hop to a thread


@router.post("/dicom-web/studies")
@router.post("/dicom-web/studies/{study_uid}")
async def store_instances(
    gateway: Injected, actor: Actor, request: Request, study_uid: str | None = None
) -> JSONResponse:
    """Store the parts of a `multipart/related; type="application/dicom"` body."""
    media_type, options = parse_options_header(request.headers.get("content-type"))
    parts_type = options.get(b"type", b"application/dicom").lower()
    if (
        media_type.lower() != b"multipart/related"
        or parts_type != b"application/dicom"
        or b"boundary" not in options
    ):
        raise HTTPException(415, 'expected multipart/related; type="application/dicom"; boundary=...')
    try:
        upload = _Upload(gateway, actor, study_uid, options[b"boundary"])
    except FormParserError:
        raise HTTPException(400, "the multipart boundary is too long, or malformed") from None
    try:
        gathered = bytearray()
        pieces = request.stream()
        while piece := await asyncio.wait_for(anext(pieces, b""), gateway.settings.network_seconds):
            gathered += piece
            if len(gathered) >= _CHUNK:
                await run_in_threadpool(upload.parser.write, bytes(gathered))
                gathered.clear()
        await run_in_threadpool(upload.parser.write, bytes(gathered))
    except TimeoutError:
        raise HTTPException(408, "the body has stopped coming") from None
    except (FormParserError, ClientDisconnect):
        raise HTTPException(400, "the multipart body is malformed") from None
    finally:
        if upload.transfer:
            upload.transfer.close(keep=False)
    if not upload.is_whole or not (upload.stored or upload.failed):
        raise HTTPException(400, "the multipart body is empty or cut short")
    return upload.response()


class _Upload:
    """Stores the parts of one body as they arrive, and lists what became of each."""

    def __init__(self, gateway: Services, actor: str, study_uid: str | None, boundary: bytes) -> None:
        self._gateway, self._actor, self._study_uid = gateway, actor, study_uid
        self.transfer: Transfer | None = None
        self.is_whole = False  # the closing boundary has come
        self.stored: list[Dataset] = []
        self.failed: list[Dataset] = []
        self.parser = MultipartParser(
            boundary,
            {
                "on_headers_finished": self._begin_part,
                "on_part_data": self._write,
                "on_part_end": self._end_part,
                "on_end": self._end_body,
            },
        )

    def response(self) -> JSONResponse:
        answer = Dataset()
        answer.ReferencedSOPSequence = self.stored
        if self.failed:
            answer.FailedSOPSequence = self.failed
        busy = any(item.FailureReason == OutOfResourcesError.status for item in self.failed)
        if not self.failed:
            status = 200
        elif self.stored:
            status = 202
        else:
            status = 503 if busy else 409
        return JSONResponse(answer.to_json_dict(), status, media_type="application/dicom+json")

    def _begin_part(self) -> None:
        self.transfer = self._gateway.spool.begin()

    def _write(self, data: bytes, start: int, end: int) -> None:
        assert self.transfer is not None
        self.transfer.write(memoryview(data)[start:end])

    def _end_body(self) -> None:
        self.is_whole = True

    def _end_part(self) -> None:
        assert self.transfer is not None
        transfer, self.transfer = self.transfer, None
        try:
            image = self._gateway.intake.accept(transfer, self._actor, self._study_uid)
        except RefusedError as error:
            item = _reference(error.image) if error.image else Dataset()
            item.FailureReason, item.ErrorComment = error.status, error_comment(error)
            self.failed.append(item)
        else:
            self.stored.append(_reference(image))


def _reference(image: Image) -> Dataset:
    return data_set(ReferencedSOPClassUID=image.sop_class, ReferencedSOPInstanceUID=image.sop_uid)
