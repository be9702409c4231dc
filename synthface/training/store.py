"""Prepared data: one SQLite file of faces, each with its labels and landmarks."""

import hashlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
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
        try:
            (version,) = self.query("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise DataError(f"{self.path} is damaged: {error}") from error
        if version != FORMAT_VERSION:
            raise DataError(
                f"{self.path} has format version {version}; this release reads {FORMAT_VERSION}"
            )

    @classmethod
    def create(cls, folder: Path, settings: dict[str, Any]) -> "Store":
        """Make a store, or reopen one that was begun with the same settings."""
        folder.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(folder / FILE_NAME)
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.executescript(_SCHEMA)
            database.execute("INSERT INTO settings VALUES (?)", [json.dumps(settings)])
            database.commit()
        database.close()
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
            self._connections[os.getpid()] = sqlite3.connect(self.path, timeout=60)
        return self._connections[os.getpid()]

    @property
    def settings(self) -> dict[str, Any]:
        return dict(json.loads(self.query("SELECT json FROM settings").fetchone()[0]))

    def query(self, sql: str, *values: Any) -> sqlite3.Cursor:
        return self._database.execute(sql, values)

    def __contains__(self, name: str) -> bool:
        return self.query("SELECT 1 FROM pictures WHERE name = ?", name).fetchone() is not None

    def add(self, records: Iterable[Record]) -> None:
        """Add all of the records or, if interrupted, none."""
        with self._database:
            for *labels, landmarks, pixels in records:
                marks = ", ".join("?" * len(labels))
                row = self.query(f"INSERT INTO pictures VALUES (NULL, {marks})", *labels).lastrowid
                if landmarks is not None:
                    points = json.dumps(landmarks.round(2).tolist())
                    self.query("INSERT INTO faces VALUES (?, ?, ?)", row, points, pixels)

    def record(self, row: int) -> Record:
        sql = "SELECT * FROM pictures JOIN faces USING (id) WHERE id = ?"
        _, *labels, landmarks, pixels = self.query(sql, row).fetchone()
        return Record._make([*labels, np.array(json.loads(landmarks)), pixels])

    def face(self, row: int) -> tuple[Image.Image, Floats]:
        """The stored surroundings of a face, and its landmarks in them."""
        sql = "SELECT pixels, landmarks FROM faces WHERE id = ?"
        pixels, landmarks = self.query(sql, row).fetchone()
        return load_image(pixels), np.array(json.loads(landmarks))

    def _labels(self, rows: Iterable[int]) -> Iterator[tuple[str, str, int, str, str]]:
        sql = "SELECT name, digest, synthetic, source, generator FROM pictures WHERE id = ?"
        return (self.query(sql, int(row)).fetchone() for row in rows)

    def fingerprint(self, rows: Iterable[int]) -> str:
        """A hash of which faces these are, of their pixels and of their labels."""
        digest = hashlib.sha1()
        for labels in self._labels(rows):
            digest.update(repr(labels).encode())
        return digest.hexdigest()

    def count_sources(self, rows: Iterable[int]) -> dict[str, int]:
        """How many of these faces each class, source and generator has."""
        keys = (
            "/".join(filter(None, ("synthetic" if synthetic else "real", source, generator)))
            for *_, synthetic, source, generator in self._labels(rows)
        )
        return dict(sorted(Counter(keys).items()))
