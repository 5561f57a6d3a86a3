"""Score one study after another with the same models, in whichever process."""

from collections.abc import Callable
from pathlib import Path

from fourview.archive.details import with_details
from fourview.data.studies import StudyFiles
from fourview.errors import EngineError
from fourview.exams.preparation import Prepared
from fourview.models.engine import Cards
from fourview.models.scoring import is_demo, prepare_for, score, unscored
from fourview.open_engine import open_engine
from fourview.pixels.loader import Loader
from fourview.result import Result
from fourview.system.workload import Workload
from fourview.types import Frozen

PendingResult = Callable[[], Result]  # waits for the result, and returns it
StartScoring = Callable[[StudyFiles], PendingResult]


class JobModels(Frozen):
    """Where the models run, and which they were when the job began."""

    engine: str
    repository: Path | None
    cards: Cards


class Scorer:
    """An engine and an image loader, which several threads may use at once."""

    def __init__(self, models: JobModels, workload: Workload) -> None:
        self._cards = models.cards
        self._engine = open_engine(models.engine, models.repository, workload)
        self._loader = Loader(workload.lanes * workload.threads)

    def score(self, study: StudyFiles) -> Result:
        """Return the study's result, which is a reason if the model fails on it twice.

        A model that also fails its canary raises EngineError, which ends the job.
        """
        return with_details(self._score_with_retry(study), study)

    def close(self) -> None:
        self._loader.close()
        self._engine.close()

    def _score_with_retry(self, study: StudyFiles) -> Result:
        try:
            prepared = prepare_for(study.uid, study.images, self._cards, self._loader)
        finally:
            self._loader.forget(set(study.paths))
        try:
            return self._score(prepared)
        except EngineError:
            self._engine.check()
        try:
            return self._score(prepared)
        except EngineError as error:
            self._engine.check()
            self._require_same_models()
            return unscored(prepared.selection(), f"scoring keeps failing: {error}", is_demo(self._cards))

    def _score(self, prepared: Prepared) -> Result:
        self._require_same_models()
        return score(prepared, self._cards, self._engine).result

    def _require_same_models(self) -> None:
        if self._engine.cards and self._engine.cards != self._cards:
            raise EngineError("the models are not those that the job began with; run it again")
