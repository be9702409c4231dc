"""Which file each prepared picture came from, so that a later change is noticed cheaply.

This is a cache beside the store. Without it, pictures are decoded and their pixels compared.
"""

import hashlib
import os
import stat
from pathlib import Path

from synthface.images import ImageError
from synthface.training.manifest import DataError
from synthface.training.store import Store

FORMAT_VERSION = 1
_FILE_NAME = "origins.sqlite"
_UNFINISHED = "UNFINISHED"
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS origins.files (name PRIMARY KEY, digest, stamp, file_hash)",
    "CREATE INDEX IF NOT EXISTS origins.by_hash ON files (file_hash)",
    f"PRAGMA origins.user_version = {FORMAT_VERSION}",
)


class Origins:
    """Shares the store's connection, so that one commit covers both files."""

    def __init__(self, store: Store) -> None:
        self.store = store
        path = store.path.with_name(_FILE_NAME)
        store.query("ATTACH ? AS origins", os.fsencode(path))
        (version,) = store.query("PRAGMA origins.user_version").fetchone()
        if version not in (0, FORMAT_VERSION):
            raise DataError(
                f"{path} has format version {version}; this release reads {FORMAT_VERSION}. "
                "It is only a cache: delete it"
            )
        for statement in _SCHEMA:
            store.query(statement)

    def identify(self, name: str, path: Path) -> tuple[str, str]:
        """A file's stamp and the hash of its bytes. It is read only if the stamp is new."""
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ImageError(f"{path}: not a file")
            # Copying can preserve a modification time, but nothing can set the change time.
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
            sql = "SELECT stamp, file_hash FROM files WHERE name = ? AND stamp = ?"
            if known := self.store.query(sql, name, stamp).fetchone():
                return stamp, known[1]
            file_hash = hashlib.sha256()
            with path.open("rb") as file:
                while block := file.read(2**20):
                    file_hash.update(block)
        except OSError as error:
            raise ImageError(f"{path}: {error.strerror}") from error
        return stamp, file_hash.hexdigest()

    def row_from(self, file_hash: str, name: str | None = None) -> int | None:
        """A row of the store that came from these bytes: that of `name`, or else any."""
        sql = "SELECT id FROM files JOIN pictures USING (name, digest) WHERE file_hash = ?"
        if name is None:
            found = self.store.query(f"{sql} LIMIT 1", file_hash).fetchone()
        else:
            found = self.store.query(f"{sql} AND name = ?", file_hash, name).fetchone()
        return int(found[0]) if found else None

    def note(self, name: str, stamp: str, file_hash: str) -> None:
        sql = "REPLACE INTO files SELECT name, digest, ?, ? FROM pictures WHERE name = ?"
        self.store.query(sql, stamp, file_hash, name)


def unfinished_marker(folder: Path) -> Path:
    """A file that exists while the store holds only part of its data set."""
    return folder / _UNFINISHED
