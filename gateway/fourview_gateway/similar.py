"""A stored study's similar cases, for the console and the API."""

import functools
from pathlib import Path

from fourview.errors import FourviewError
from fourview.image import Image
from fourview_gateway.pipeline import Pipeline
from fourview_gateway.records import find
from fourview_gateway.state.images import current_images
from fourview_retrieval.index import Index
from fourview_retrieval.query import Answer, find_similar, signature_of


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
