"""Similar cases. These routes exist only with `similar_index`, since they need the `similar` extra."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from fourview.errors import FourviewError
from fourview.similar.query import Similar
from fourview_gateway.studies.similar import SimilarCases
from fourview_gateway.web.console import page
from fourview_gateway.web.services import Actor, Gateway


def make_router(cases: SimilarCases) -> APIRouter:
    router = APIRouter()

    @router.get("/api/similar")
    def similar_cases(gateway: Gateway, actor: Actor, study_uid: str) -> Similar:
        """Each breast's similar cases in the index, and their shares by pathology."""
        similar = cases.find(study_uid).similar
        gateway.records.note_view("viewed", actor, study_uid)
        return similar

    @router.get("/similar/picture", include_in_schema=False)
    def picture(study_uid: str) -> Response:
        if (png := cases.find(study_uid).png) is None:
            raise HTTPException(404)
        return Response(png, media_type="image/png")

    @router.get("/similar", include_in_schema=False)
    def section(gateway: Gateway, study_uid: str) -> HTMLResponse:
        try:
            return page("similar", gateway, similar=cases.find(study_uid).similar, fault=None)
        except FourviewError as error:
            return page("similar", gateway, similar=None, fault=str(error))

    return router
