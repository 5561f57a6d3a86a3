"""Find the studies, keep every core busy with them, and hand out their results in order."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from fourview.archive.journal import Journal
from fourview.archive.scorer import Models, Scorer, Start
from fourview.data.studies import Studies, require_present
from fourview.dicom.image import Image
from fourview.open_engine import open_engine
from fourview.result import Result
from fourview.system.progress import progress
from fourview.system.threads import ahead, thread_pool
from fourview.system.workload import Workload

_AHEAD_ON_A_CLUSTER = 4096  # studies; a cluster can grow only for work that it has been given
_SPARE_THREADS = 2  # read the next studies while the model has the lanes


class ArchiveJob:
    def __init__(
        self,
        paths: Sequence[Path],
        pass_over: Callable[[Image], None],
        engine: str,
        repository: Path | None,
        ray: str | None,
        shown: bool,
        ignored: Collection[Path],
    ) -> None:
        self._paths, self._pass_over, self._ray, self._shown = paths, pass_over, ray, shown
        self._ignored = ignored
        require_present(paths)
        with closing(open_engine(engine, repository)) as opened:
            if not opened.cards:
                opened.check()
        self.cards = opened.cards
        self._models = Models(engine=engine, repository=repository, cards=self.cards)

    def results(self, journal: Journal | None = None) -> Generator[Result, None, None]:
        """What the journal holds is not scored again, and what is scored goes into it."""
        with ExitStack() as stack:
            start = stack.enter_context(self._on_cluster(self._ray)) if self._ray else None
            studies = stack.enter_context(
                closing(Studies(self._paths, self._pass_over, self._shown, self._ignored))
            )
            studies.require_some()
            workload = Workload.of(len(studies))
            count = _AHEAD_ON_A_CLUSTER if start else 8 * workload.lanes
            start = start or stack.enter_context(self._here(workload))
            start = partial(journal.promise, start=start) if journal else start
            results = (
                promise().model_copy(update={"patient_id": study.listed_patient})
                for study, promise in ahead(((study, start(study)) for study in studies), count)
            )
            yield from progress(results, "Scoring studies", len(studies), self._shown and len(studies) > 1)

    def _on_cluster(self, address: str) -> AbstractContextManager[Start]:
        from fourview.archive.cluster import on_cluster

        return on_cluster(address, self._models)

    @contextmanager
    def _here(self, workload: Workload) -> Iterator[Start]:
        with (
            closing(Scorer(self._models, workload)) as scorer,
            thread_pool(workload.lanes + _SPARE_THREADS) as pool,
        ):
            yield lambda study: pool.submit(scorer.score, study).result
