"""Similar cases. These routes exist only with `similar_index`, since they need the `similar` extra."""

import functools
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.models.engine import Engine
from fourview.pixels.loader import Loader
from fourview.similar.index import Index
from fourview.similar.query import Answer, Similar, find_similar, signature_of
from fourview_gateway.web.console import page
from fourview_gateway.web.records import Records
from fourview_gateway.web.services import Actor, Injected


class SimilarCases:
    def __init__(self, index: Path, records: Records, engine: Engine, loader: Loader) -> None:
        self._index, self._records, self._engine, self._loader = Index(index), records, engine, loader
        self._search = functools.lru_cache(32)(self._find)
        if engine.cards:
            signature_of(self._index, engine)  # refuses an index of another model

    def find(self, study_uid: str) -> Answer:
        signature_of(self._index, self._engine)  # the model may have been replaced
        return self._search(study_uid, self._records.images(study_uid))

    def _find(self, study_uid: str, images: tuple[Image, ...]) -> Answer:
        signature = signature_of(self._index, self._engine)
        return find_similar(self._index, signature, study_uid, images, self._loader)


def make_router(cases: SimilarCases) -> APIRouter:
    router = APIRouter()

    @router.get("/api/similar")
    def similar_cases(gateway: Injected, actor: Actor, study_uid: str) -> Similar:
        """Each breast's similar cases in the index, and their shares by pathology."""
        similar = cases.find(study_uid).similar
        gateway.audit.note_view("viewed", actor, study_uid)
        return similar

    @router.get("/similar/picture", include_in_schema=False)
    def picture(study_uid: str) -> Response:
        if (png := cases.find(study_uid).png) is None:
            raise HTTPException(404)
        return Response(png, media_type="image/png")

    @router.get("/similar", include_in_schema=False)
    def section(gateway: Injected, study_uid: str) -> HTMLResponse:
        try:
            return page("similar", gateway, similar=cases.find(study_uid).similar, fault=None)
        except FourviewError as error:
            return page("similar", gateway, similar=None, fault=str(error))

    return router
