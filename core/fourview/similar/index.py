"""Keep the indexed breasts in one SQLite file, which grows without a rebuild."""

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
from fourview.similar.search import PATHOLOGIES, SideIndex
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
    """A case says whose breast this is, and what was found in it."""

    source: str
    patient_id: str
    study_id: str
    side: Side
    pathology: str


@dataclass(frozen=True)
class IndexedBreast:
    """This is what an index stores of a breast: its case, a vector for each view, and a thumbnail."""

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
    def create(cls, path: Path, signature: str, breasts: Sequence[IndexedBreast]) -> "Index":
        """Create an index. Its first breasts fix the space in which all later ones are placed."""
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

    def add(self, breasts: Sequence[IndexedBreast]) -> None:
        """Add all of the breasts or none, and renew the sample that the distance selectors are fitted on."""
        with self._open() as database:
            for breast in breasts:
                row = (*astuple(breast.case), self.project(breast.vectors).tobytes())
                added = database.execute("INSERT INTO breasts VALUES (NULL, ?, ?, ?, ?, ?, ?, -1, -1)", row)
                database.execute("INSERT INTO pictures VALUES (?, ?)", (added.lastrowid, breast.png))
            database.execute("UPDATE breasts SET best_cc = -1, best_mlo = -1 WHERE best_cc >= 0")
            for side_index in _read_sides(database).values():
                best = np.column_stack([*side_index.find_best_distances(), side_index.ids])
                database.executemany(
                    "UPDATE breasts SET best_cc = ?, best_mlo = ? WHERE id = ?",
                    best[best[:, 0] >= 0].tolist(),
                )
        vars(self).pop("sides", None)

    def project(self, vectors: Array) -> Array:
        """Return a breast's two vectors in the index's space."""
        return np.asarray(
            np.einsum("va,vab->vb", vectors, self._projection[:, 1:]) + self._projection[:, 0], np.float32
        )

    @cached_property
    def sides(self) -> dict[Side, SideIndex]:
        """Return the searchable breasts of each side that has any."""
        with self._open() as database:
            return _read_sides(database)

    def studies(self) -> set[tuple[str, str, str]]:
        """Return the source, patient ID and study ID of each indexed study."""
        with self._open() as database:
            return set(database.execute("SELECT source, patient_id, study_id FROM breasts"))

    def cases(self, ids: Array) -> list[tuple[Case, bytes]]:
        """Return the cases with these row IDs, each with its thumbnail."""
        query = "SELECT source, patient_id, study_id, side, pathology, png FROM breasts NATURAL JOIN pictures"
        with self._open() as database:
            rows = [
                database.execute(f"{query} WHERE id = ?", (number,)).fetchone() for number in ids.tolist()
            ]
        return [
            (Case(source, patient, study, Side(side), pathology), png)
            for source, patient, study, side, pathology, png in rows
        ]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise FourviewError(f"cannot use the index {self.path}: {error}") from None


def patient_hash(patient_id: str) -> int:
    """Return a number for the patient, by which a query leaves out her own breasts.

    The source is ignored: missing a stranger with the same ID does less harm than finding oneself.
    """
    return xxhash.xxh64_intdigest(patient_id.encode()) >> 1


def _read_sides(database: sqlite3.Connection) -> dict[Side, SideIndex]:
    sides = {}
    for side in Side:
        query = "SELECT id, vectors, patient_id, pathology, best_cc, best_mlo FROM breasts WHERE side = ?"
        if rows := database.execute(query, (side,)).fetchall():
            ids, vectors, patients, pathologies, *best = zip(*rows, strict=True)
            sides[side] = SideIndex(
                np.array(ids),
                np.frombuffer(b"".join(vectors), np.float32).reshape(len(ids), 2, -1).swapaxes(0, 1).copy(),
                np.array([patient_hash(patient) for patient in patients]),
                np.array([PATHOLOGIES.index(name) for name in pathologies]),
                np.array(best),
            )
    return sides


def _fit_projection(vectors: Array) -> Array:
    """Return an offset and a matrix for each view.

    Short vectors are scaled to unit spread, so that kurtosis does not outweigh the other moments. Long ones
    are cut to their principal components.
    """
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
