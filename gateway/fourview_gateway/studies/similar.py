"""A stored study's similar cases, for the console and the API."""

import functools
from pathlib import Path

from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.similar.index import Index
from fourview.similar.query import Answer, find_similar, signature_of
from fourview_gateway.state.images import current_images
from fourview_gateway.studies.pipeline import Pipeline
from fourview_gateway.web.records import find


class SimilarCases:
    def __init__(self, index: Path, pipeline: Pipeline) -> None:
        self._index, self._pipeline = Index(index), pipeline
        self._search = functools.lru_cache(32)(self._find)
        if pipeline.health.engine.cards:
            signature_of(self._index, pipeline.health.engine)

    def find(self, study_uid: str) -> Answer:
        pipeline = self._pipeline
        signature_of(self._index, pipeline.health.engine)  # the model may have been replaced
        with pipeline.database.read() as session:
            study = find(session, study_uid)
            if study.state == "receiving":
                raise FourviewError("the study is still arriving")
            return self._search(study_uid, tuple(current_images(study.instances, pipeline.spool.images)))

    def _find(self, study_uid: str, images: tuple[Image, ...]) -> Answer:
        signature = signature_of(self._index, self._pipeline.health.engine)
        return find_similar(self._index, signature, study_uid, images, self._pipeline.loader)
