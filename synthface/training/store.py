"""Prepared data: one SQLite file of faces, each with its labels and landmarks."""

import hashlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from synthface.images import load_image
from synthface.mtcnn import Floats
from synthface.training.manifest import DataError

FORMAT_VERSION = 1
FILE_NAME = "faces.sqlite"

# Pixels have their own table so that queries over the labels never page through them.
_SCHEMA = f"""
BEGIN;
CREATE TABLE settings (json TEXT NOT NULL);
CREATE TABLE pictures (
    id INTEGER PRIMARY KEY, name TEXT UNIQUE NOT NULL, synthetic INTEGER NOT NULL,
    generator TEXT NOT NULL, source TEXT NOT NULL, split TEXT NOT NULL, group_name TEXT NOT NULL,
    digest TEXT NOT NULL, width INTEGER, height INTEGER, file_format TEXT, jpeg_step REAL
);
CREATE TABLE faces (
    id INTEGER PRIMARY KEY REFERENCES pictures, landmarks TEXT NOT NULL, pixels BLOB NOT NULL
);
PRAGMA user_version = {FORMAT_VERSION};
"""
# Training caches the fakes that it makes in the split "pairs", named PARENT#GENERATOR.
_GIVEN = "CREATE TEMP VIEW given AS SELECT * FROM pictures WHERE split != 'pairs'"


class Record(NamedTuple):
    """A prepared picture. One with no face has no landmarks or pixels."""

    name: str
    synthetic: bool
    generator: str
    source: str
    split: str
    group_name: str
    digest: str
    width: int
    height: int
    file_format: str
    jpeg_step: float | None  # The mean luminance quantisation step: low means high quality.
    landmarks: Floats | None = None
    pixels: bytes | None = None


class Store:
    """A folder that `synthface prepare` wrote. Safe to hand to DataLoader workers."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self._connections: dict[int, sqlite3.Connection] = {}
        if not self.path.is_file():
            raise DataError(f"{folder} is not prepared data: run `synthface prepare` first")
        (version,) = self.query("PRAGMA user_version").fetchone()
        if version != FORMAT_VERSION:
            raise DataError(
                f"{self.path} has format version {version}; this release reads {FORMAT_VERSION}"
            )

    @classmethod
    def create(cls, folder: Path, settings: dict[str, Any]) -> "Store":
        """Make a store, or reopen one that was begun with the same settings."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / FILE_NAME
        with _explained(path), closing(sqlite3.connect(path)) as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                database.executescript(_SCHEMA)
                database.execute("INSERT INTO settings VALUES (?)", [json.dumps(settings)])
            elif not database.execute("SELECT 1 FROM pictures").fetchone():
                database.execute("UPDATE settings SET json = ?", [json.dumps(settings)])
            database.commit()
        store = cls(folder)
        if store.settings != settings:
            raise DataError(
                f"{folder} was prepared with {store.settings}, not {settings}: use a new folder"
            )
        return store

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "_connections": {}}

    @property
    def _database(self) -> sqlite3.Connection:
        # A connection must not cross a fork.
        if os.getpid() not in self._connections:
            database = sqlite3.connect(self.path, timeout=60)
            database.execute("PRAGMA temp_store = FILE")
            database.execute(_GIVEN)
            self._connections[os.getpid()] = database
        return self._connections[os.getpid()]

    @property
    def settings(self) -> dict[str, Any]:
        return dict(json.loads(self.query("SELECT json FROM settings").fetchone()[0]))

    def query(self, sql: str, *values: Any) -> sqlite3.Cursor:
        with _explained(self.path):
            return self._database.execute(sql, values)

    def define(self, name: str, function: Callable[[Any], Any]) -> None:
        """Let this process's queries call a function."""
        self._database.create_function(name, 1, function)

    def __contains__(self, name: str) -> bool:
        return self.query("SELECT 1 FROM pictures WHERE name = ?", name).fetchone() is not None

    @contextmanager
    def writing(self) -> Iterator[Callable[[], None]]:
        """Yield a function that commits. An error undoes all changes since its last call."""
        with _explained(self.path), self._database:
            yield self._database.commit

    def add(self, records: Iterable[Record]) -> None:
        """Add all of the records or, if interrupted, none."""
        with self.writing():
            for record in records:
                self.insert(record)

    def insert(self, record: Record) -> None:
        *labels, _, pixels = record
        marks = ", ".join("?" * len(labels))
        row = self.query(f"INSERT INTO pictures VALUES (NULL, {marks})", *labels).lastrowid
        if record.landmarks is not None:
            points = json.dumps(record.landmarks.round(2).tolist())
            self.query("INSERT INTO faces VALUES (?, ?, ?)", row, points, pixels)

    def remove(self, where: str, *values: Any) -> int:
        """Remove the given pictures that meet an SQL condition, and count them."""
        names = self.query(f"SELECT name FROM given WHERE {where}", *values).fetchall()
        for (name,) in names:
            self.remove_pairs(name)
            self._delete("name = ?", name)
        return len(names)

    def remove_pairs(self, name: str) -> None:
        """Remove the fakes that were made from a picture."""
        self._delete("split = 'pairs' AND name > ? AND name < ?", f"{name}#", f"{name}$")

    def _delete(self, where: str, *values: Any) -> None:
        for table in "faces", "pictures":
            chosen = f"SELECT id FROM pictures WHERE {where}"
            self.query(f"DELETE FROM {table} WHERE id IN ({chosen})", *values)

    def record(self, row: int) -> Record:
        sql = "SELECT * FROM pictures LEFT JOIN faces USING (id) WHERE id = ?"
        _, *labels, landmarks, pixels = self.query(sql, row).fetchone()
        return Record._make([*labels, landmarks and np.array(json.loads(landmarks)), pixels])

    def face(self, row: int) -> tuple[Image.Image, Floats]:
        """The stored surroundings of a face, and its landmarks in them."""
        sql = "SELECT pixels, landmarks FROM faces WHERE id = ?"
        pixels, landmarks = self.query(sql, row).fetchone()
        return load_image(pixels), np.array(json.loads(landmarks))

    def columns(self, names: str, rows: Iterable[int]) -> Iterator[tuple[Any, ...]]:
        """Some columns of `pictures`, named as in SQL, for each of these rows."""
        sql = f"SELECT {names} FROM pictures WHERE id = ?"
        return (self.query(sql, int(row)).fetchone() for row in rows)

    def require_known(self, column: str, names: Iterable[str]) -> None:
        """Refuse a source or generator that no picture has: it is a typing error."""
        known = [name for (name,) in self.query(f"SELECT DISTINCT {column} FROM pictures")]
        if unknown := set(names) - set(known):
            raise DataError(f"no picture has {column} {min(unknown)!r}; there are {sorted(known)}")

    def fingerprint(self, rows: Iterable[int]) -> str:
        """A hash of which faces these are, of their pixels and of their labels."""
        digest = hashlib.sha1()
        for labels in self.columns("name, digest, synthetic, source, generator", rows):
            digest.update(repr(labels).encode())
        return digest.hexdigest()

    def census(self) -> dict[tuple[int, str], int]:
        """How many faces each class has in each split, and how many pictures with "no face"."""
        place = "CASE WHEN id IN (SELECT id FROM faces) THEN split ELSE 'no face' END"
        rows = self.query(f"SELECT synthetic, {place}, count(*) FROM given GROUP BY 1, 2")
        return {(label, split): count for label, split, count in rows}

    def count_sources(self, rows: Iterable[int]) -> dict[str, int]:
        """How many of these faces each class, source and generator has."""
        keys = (
            "/".join(filter(None, ("synthetic" if synthetic else "real", source, generator)))
            for synthetic, source, generator in self.columns("synthetic, source, generator", rows)
        )
        return dict(sorted(Counter(keys).items()))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """A full disk, a lock or a damaged file is the user's to mend, and needs no traceback."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise DataError(f"cannot use {path}: {error}") from error
