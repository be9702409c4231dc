"""A file of results that survives a kill, and can be resumed."""

import os
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from synthface.records import FORMAT_VERSION, Csv, JsonLines, Record, Table, encode


@contextmanager
def open_results(path: Path) -> Iterator[IO[bytes]]:
    """Open for appending, and keep a second run from doing the same."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ValueError(f"another run is writing to {path}") from None
        yield file


def recover(
    file: IO[bytes], layout: Table | Csv | JsonLines, models: Sequence[str]
) -> Iterator[Record]:
    """Yield the records already written, then cut off a last one that a kill left unfinished.

    A file that this command, with these models, did not write is refused and left as it is.
    """
    if isinstance(layout, Table):
        raise ValueError("--resume needs --format csv or jsonl")
    refusal = f"cannot resume {file.name}: it holds no results in this format for these models"
    opening = encode(layout.opening)
    file.seek(0)
    start = file.read(len(opening))
    if not opening.startswith(start):
        raise ValueError(refusal)
    complete = len(encode(layout.header)) if start == opening else 0
    file.seek(0)
    try:
        for record, end in layout.read(file):
            if record["format_version"] != FORMAT_VERSION:
                raise ValueError(f"its format version is {record['format_version']}")
            if record["model"] != "+".join(models):
                raise ValueError(f"it was made with {record['model']}")
            complete = end
            yield record
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{refusal} ({error})") from error
    file.truncate(complete)
    file.seek(complete)


class Done:
    """The inputs that have a result. They are kept on disk, so that memory stays flat."""

    def __init__(self) -> None:
        self._table = sqlite3.connect("")
        self._table.execute("CREATE TABLE done (path BLOB PRIMARY KEY, times INTEGER)")

    def add(self, path: str) -> None:
        self._table.execute(
            "INSERT INTO done VALUES (?, 1) ON CONFLICT (path) DO UPDATE SET times = times + 1",
            _key(path),
        )

    def others(self, paths: Iterable[str]) -> Iterator[str]:
        """The paths that are still to do. One that is given twice needs two results."""
        claim = "UPDATE done SET times = times - 1 WHERE path = ? AND times > 0"
        with closing(self._table) as table:
            yield from (path for path in paths if not table.execute(claim, _key(path)).rowcount)


def _key(path: str) -> tuple[bytes]:
    return (os.fsencode(os.path.abspath(path)),)
