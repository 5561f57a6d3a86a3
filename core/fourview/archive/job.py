"""Find the studies, keep every core busy with them, and hand out their results in order."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from fourview.archive.details import with_details
from fourview.archive.journal import Journal
from fourview.archive.scorer import JobModels, Scorer, StartScoring
from fourview.data.studies import Studies, require_present
from fourview.dicom.image import Image
from fourview.open_engine import open_engine
from fourview.result import Result
from fourview.system.progress import progress
from fourview.system.threads import prefetch, thread_pool
from fourview.system.workload import Workload

_AHEAD_ON_A_CLUSTER = 4096  # studies; a cluster can grow only for work that it has been given
_SPARE_THREADS = 2  # read the next studies while the model has the lanes


class ArchiveJob:
    """The studies under `paths`, and the models that score them. `on_stray` hears of files of no study."""

    def __init__(
        self,
        paths: Sequence[Path],
        on_stray: Callable[[Image], None],
        engine: str,
        repository: Path | None,
        ray: str | None,
        show_progress: bool,
        ignored: Collection[Path],
    ) -> None:
        self._paths, self._on_stray, self._ray, self._show_progress = paths, on_stray, ray, show_progress
        self._ignored = ignored
        require_present(paths)
        with closing(open_engine(engine, repository)) as opened:
            if not opened.cards:
                opened.check()
        self.cards = opened.cards
        self._models = JobModels(engine=engine, repository=repository, cards=self.cards)

    def results(self, journal: Journal | None = None) -> Generator[Result, None, None]:
        """Yield each study's result: from the journal if it is there, and else scored and put there."""
        with ExitStack() as stack:
            start = stack.enter_context(self._on_cluster(self._ray)) if self._ray else None
            studies = stack.enter_context(
                closing(Studies(self._paths, self._on_stray, self._show_progress, self._ignored))
            )
            studies.require_some()
            workload = Workload.of(len(studies))
            count = _AHEAD_ON_A_CLUSTER if start else 8 * workload.lanes
            start = start or stack.enter_context(self._on_this_machine(workload))
            start = partial(journal.recall_or_start, start=start) if journal else start
            results = (
                with_details(pending(), study)  # a journal's older results lack them
                for study, pending in prefetch(((study, start(study)) for study in studies), count)
            )
            yield from progress(
                results, "Scoring studies", len(studies), self._show_progress and len(studies) > 1
            )

    def _on_cluster(self, address: str) -> AbstractContextManager[StartScoring]:
        from fourview.archive.ray_cluster import on_cluster

        return on_cluster(address, self._models)

    @contextmanager
    def _on_this_machine(self, workload: Workload) -> Iterator[StartScoring]:
        with (
            closing(Scorer(self._models, workload)) as scorer,
            thread_pool(workload.lanes + _SPARE_THREADS) as pool,
        ):
            yield lambda study: pool.submit(scorer.score, study).result
