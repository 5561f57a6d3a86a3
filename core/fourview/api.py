"""Score studies on disk from Python."""

import os
from collections.abc import Callable, Collection, Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import TypedDict, Unpack

from fourview.archive.job import ArchiveJob
from fourview.archive.journal import Journal
from fourview.archive.output import Output, Summary
from fourview.data.studies import report_stray
from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.result import Result

__all__ = ["FourviewError", "Result", "Summary", "iter_scores", "score", "write_scores"]

AnyPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    repository: AnyPath | None  # the models
    engine: str  # "in-process", or "grpc://host:port" for a Triton
    ray: str | None  # the address of a running Ray cluster
    progress: bool  # show it on standard error


def score(paths: AnyPath | Iterable[AnyPath], **options: Unpack[Options]) -> list[Result]:
    """Return a result for each study among these DICOM files, folders, zips and manifests.

    Give `repository`, or `engine="grpc://host:port"`. `ray` names a cluster to score on, and `progress`
    shows a bar. A file that belongs to no study is named on standard error. Raises FourviewError if
    there is no study or no working model.
    """
    return list(iter_scores(paths, **options))


def iter_scores(
    paths: AnyPath | Iterable[AnyPath], **options: Unpack[Options]
) -> Generator[Result, None, None]:
    """Score as `score` does, but yield each result when it is ready, so that memory stays flat."""
    yield from _job(paths, report_stray, (), **options).results()


def write_scores(paths: AnyPath | Iterable[AnyPath], output: AnyPath, **options: Unpack[Options]) -> Summary:
    """Score into a .csv, .parquet or .jsonl file, and write a list of the skipped files beside it.

    Called again, it scores only what is new or has changed, so an interrupted call resumes.
    """
    written = Output(Path(output))
    job = _job(paths, written.add_stray, written.own_files, **options)
    with (
        closing(Journal(written.journal, job.cards)) as journal,
        written,
        closing(job.results(journal)) as results,
    ):
        for result in results:
            written.add(result)
    return Summary(written.path, written.skipped, written.statuses, written.skipped_files, journal.recalled)


def _job(
    paths: AnyPath | Iterable[AnyPath],
    on_stray: Callable[[Image], None],
    ignored: Collection[Path],
    repository: AnyPath | None = None,
    engine: str = "in-process",
    ray: str | None = None,
    progress: bool = False,
) -> ArchiveJob:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    models = None if repository is None else Path(repository).absolute()
    return ArchiveJob(
        [Path(path).absolute() for path in given], on_stray, engine, models, ray, progress, ignored
    )
