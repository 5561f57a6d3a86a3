"""A job's files. They grow under .partial names, and take their own only when they are whole."""

import importlib
import json
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TextIO

from fourview.archive.columns import COLUMNS, to_row
from fourview.data.sheets import write_rows
from fourview.dicom.image import Image
from fourview.errors import FourviewError
from fourview.result import Result, Status
from fourview.system.private_files import create_private

FORMATS = (".csv", ".parquet", ".jsonl")


@dataclass(frozen=True)
class Summary:
    """What `write_scores` wrote."""

    output: Path
    skipped_list: Path  # each file that was not used, and why
    studies: Mapping[Status, int]
    skipped_files: int
    resumed: int  # of the studies, how many an earlier call had scored


class Output:
    """A context manager that writes the results and the list of skipped files."""

    def __init__(self, path: Path) -> None:
        self.path, self._format = path, path.suffix.lower()
        if self._format not in FORMATS:
            raise FourviewError(f"the output's name must end in {' or '.join(FORMATS)}: {path}")
        if self._format == ".parquet":
            importlib.import_module("polars")  # better missed now than after hours of scoring
        self.journal, self.skipped = _beside(path, ".journal"), _beside(path, ".skipped.csv")
        suffixes = ("", ".partial", ".journal", ".journal-wal", ".skipped.csv", ".skipped.csv.partial")
        self.own_files = [_beside(path, suffix) for suffix in suffixes]
        if not path.parent.is_dir():
            raise FourviewError(f"no such folder: {path.parent}")
        if path.exists() and not self.journal.exists():
            raise FourviewError(
                f"{path} exists, with no {self.journal.name}; remove it, or name another output"
            )
        self.statuses: Counter[Status] = Counter()
        self.skipped_files = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._rows, self._skips = (stack.enter_context(_open(path)) for path in (self.path, self.skipped))
            write_rows(self._skips, [("path", "study_uid", "cause", "reason")])
            if self._format == ".csv":
                write_rows(self._rows, [COLUMNS])
            self._files = stack.pop_all()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._files.close()
        if failure is None:
            if self._format == ".parquet":
                _to_parquet(_beside(self.path, ".partial"))
            for path in (self.skipped, self.path):
                with _beside(path, ".partial").open("rb") as whole:
                    os.fsync(whole.fileno())
                _beside(path, ".partial").replace(path)

    def add(self, result: Result) -> None:
        self.statuses[result.status] += 1
        for image in result.skipped:
            self._skip(image.path, result.study_uid, image.cause, image.reason)
        if self._format == ".csv":
            write_rows(self._rows, [to_row(result).values()])
        else:
            line = result.model_dump_json() if self._format == ".jsonl" else json.dumps(to_row(result))
            self._rows.write(line + "\n")

    def add_stray(self, image: Image) -> None:
        """List a file that belongs to no study."""
        self._skip(image.shown_path, "", image.cause, image.reason)

    def _skip(self, *cells: str | None) -> None:
        self.skipped_files += 1
        write_rows(self._skips, [cells])


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def _open(path: Path) -> TextIO:
    return create_private(_beside(path, ".partial"), buffering=1)


def _to_parquet(rows: Path) -> None:
    """Turn a file of JSON lines into Parquet, in place."""
    import polars

    with rows.open("rb") as lines, create_private(rows) as table:
        polars.scan_ndjson(lines, schema=polars.Schema(COLUMNS)).sink_parquet(table.buffer)
