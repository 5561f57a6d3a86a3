"""An index: one SQLite file of breasts, which grows without a rebuild."""

import io
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import xxhash

from fourview.errors import FourviewError
from fourview.similar.search import PATHOLOGIES, Shelf
from fourview.types import Array, Side

FORMAT = 1
ATTRIBUTES = 16  # longer signatures are cut to this many principal components
_TABLES = (
    "CREATE TABLE space (signature TEXT, projection BLOB)",
    """CREATE TABLE breasts (
        id INTEGER PRIMARY KEY, source TEXT, patient_id TEXT, study_id TEXT, side TEXT, pathology TEXT,
        vectors BLOB, best_cc INTEGER DEFAULT -1, best_mlo INTEGER DEFAULT -1,
        UNIQUE (source, patient_id, study_id, side))""",
    "CREATE TABLE pictures (id INTEGER PRIMARY KEY, png BLOB)",
    f"PRAGMA user_version = {FORMAT}",
)


@dataclass(frozen=True)
class Case:
    source: str
    patient_id: str
    study_id: str
    side: Side
    pathology: str


@dataclass(frozen=True)
class Breast:
    case: Case
    vectors: Array
    png: bytes


class Index:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise FourviewError(f"no index at {path}; make one with `fourview similar build`")
        with self._open() as database:
            if database.execute("PRAGMA user_version").fetchone() != (FORMAT,):
                raise FourviewError(f"{path} is not an index that this version reads")
            self.signature, projection = database.execute("SELECT * FROM space").fetchone()
        self._projection = np.load(io.BytesIO(projection))

    @classmethod
    def create(cls, path: Path, signature: str, breasts: Sequence[Breast]) -> "Index":
        """The first breasts fix the space in which all later ones are placed."""
        np.save(projection := io.BytesIO(), _fit_projection(np.array([breast.vectors for breast in breasts])))
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.partial")
        partial.unlink(missing_ok=True)
        partial.touch(0o600)
        with closing(sqlite3.connect(partial)) as database, database:
            for statement in _TABLES:
                database.execute(statement)
            database.execute("INSERT INTO space VALUES (?, ?)", (signature, projection.getvalue()))
        cls(partial).add(breasts)
        return cls(partial.replace(path))

    def add(self, breasts: Sequence[Breast]) -> None:
        """All or nothing. The forests' lessons are renewed from a sample, at a cost that does not grow."""
        with self._open() as database:
            for breast in breasts:
                row = (*astuple(breast.case), self.project(breast.vectors).tobytes())
                added = database.execute("INSERT INTO breasts VALUES (NULL, ?, ?, ?, ?, ?, ?, -1, -1)", row)
                database.execute("INSERT INTO pictures VALUES (?, ?)", (added.lastrowid, breast.png))
            database.execute("UPDATE breasts SET best_cc = -1, best_mlo = -1 WHERE best_cc >= 0")
            for shelf in _read_shelves(database).values():
                lessons = np.column_stack([*shelf.teach(), shelf.ids])
                database.executemany(
                    "UPDATE breasts SET best_cc = ?, best_mlo = ? WHERE id = ?",
                    lessons[lessons[:, 0] >= 0].tolist(),
                )
        vars(self).pop("shelves", None)

    def project(self, vectors: Array) -> Array:
        return np.asarray(
            np.einsum("va,vab->vb", vectors, self._projection[:, 1:]) + self._projection[:, 0], np.float32
        )

    @cached_property
    def shelves(self) -> dict[Side, Shelf]:
        with self._open() as database:
            return _read_shelves(database)

    def studies(self) -> set[tuple[str, str, str]]:
        with self._open() as database:
            return set(database.execute("SELECT source, patient_id, study_id FROM breasts"))

    def cases(self, ids: Array) -> list[tuple[Case, bytes]]:
        """Each with its picture."""
        query = "SELECT source, patient_id, study_id, side, pathology, png FROM breasts NATURAL JOIN pictures"
        with self._open() as database:
            rows = [
                database.execute(f"{query} WHERE id = ?", (number,)).fetchone() for number in ids.tolist()
            ]
        return [(Case(*row[:-1]), row[-1]) for row in rows]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise FourviewError(f"cannot use the index {self.path}: {error}") from None


def patient_number(patient_id: str) -> int:
    """Sources are ignored: to pass over a stranger with the same ID does less harm than to find oneself."""
    return xxhash.xxh64_intdigest(patient_id.encode()) >> 1


def _read_shelves(database: sqlite3.Connection) -> dict[Side, Shelf]:
    shelves = {}
    for side in Side:
        query = "SELECT id, vectors, patient_id, pathology, best_cc, best_mlo FROM breasts WHERE side = ?"
        if rows := database.execute(query, (side,)).fetchall():
            ids, vectors, patients, pathologies, *best = zip(*rows, strict=True)
            shelves[side] = Shelf(
                np.array(ids),
                np.frombuffer(b"".join(vectors), np.float32).reshape(len(ids), 2, -1).swapaxes(0, 1).copy(),
                np.array([patient_number(patient) for patient in patients]),
                np.array([PATHOLOGIES.index(name) for name in pathologies]),
                np.array(best),
            )
    return shelves


def _fit_projection(vectors: Array) -> Array:
    """For each view, an offset and a matrix. Moments get unit spread, lest kurtosis outweigh the rest."""
    projections = []
    for rows in vectors.swapaxes(0, 1):
        if rows.shape[1] <= ATTRIBUTES:
            matrix, centre = np.diag(1 / np.where(rows.std(axis=0) > 0, rows.std(axis=0), 1)), 0 * rows[0]
        else:
            sample = rows[:: len(rows) // 2000 + 1]
            centre = sample.mean(axis=0)
            matrix = np.linalg.svd(sample - centre, full_matrices=False)[2][:ATTRIBUTES].T
        projections.append(np.vstack([-centre @ matrix, matrix]))
    return np.array(projections, np.float32)
