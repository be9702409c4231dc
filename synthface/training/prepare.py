"""Find each picture's face once and store its surroundings, so that training only crops."""

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from tqdm import tqdm

from synthface.images import ImageError
from synthface.parallel import ordered_map
from synthface.text import printable
from synthface.training import distributed
from synthface.training.checks import check, check_labels, drop_duplicates
from synthface.training.examine import Storage as Storage
from synthface.training.examine import examine
from synthface.training.manifest import DataError, Entry, matching, read_entries, warn
from synthface.training.origins import Origins, unfinished_marker
from synthface.training.store import FILE_NAME, Record, Store
from synthface.training.workers import worker_pool

# What becomes of prepared pictures that the entries do not list.
Unlisted = Literal["keep", "drop", "refuse"]

_VAL_SHARE = 0.1
_PICTURES_PER_COMMIT = 256
_PICTURES_PER_PROCESS = 200  # Fewer are done before a process has imported torch.
_UNREADABLE_SHOWN = 20
_LABELS = ("synthetic", "generator", "source", "split", "group_name")
_UNLISTED = "name NOT IN (SELECT name FROM listed)"


def prepared(data: Path, folder: Path, *, root: Path | None = None) -> Store:
    """Open `data` if it is prepared; otherwise make `folder` match it. Check it either way.

    Under `torchrun`, call it in every process: the first does the work.
    """
    ready = prepared_folder(data)

    def work() -> None:
        if ready:
            check(open_finished(ready))
        else:
            entries = matching(read_entries(data, root))
            prepare(entries, folder, unlisted="drop", checked=True)

    distributed.on_first(work)
    return Store(ready or folder)


def prepared_folder(data: Path) -> Path | None:
    """The folder of the store that `data` names, unless it is raw data."""
    folder = data.parent if data.name == FILE_NAME else data
    return folder if (folder / FILE_NAME).is_file() else None


def open_finished(folder: Path) -> Store:
    if unfinished_marker(folder).exists():
        raise DataError(f"{folder} is only partly prepared: run `synthface prepare` again")
    return Store(folder)


def prepare(
    entries: Iterable[Entry],
    out: Path,
    storage: Storage | None = None,
    *,
    workers: int | None = None,
    skip_unreadable: bool = False,
    unlisted: Unlisted = "keep",
    checked: bool = False,
    without_duplicates: bool = False,
) -> Store:
    """Store the largest face of each picture in `out`.

    Run it again to resume, or to follow new, changed and relabelled pictures. With `checked`, the
    result is a whole data set: it gets a validation split if it has none, and faults are errors.
    """
    storage = storage or Storage(**Store(out).settings if prepared_folder(out) else {})
    store = Store.create(out, asdict(storage))
    if not store.query("SELECT 1 FROM pictures").fetchone():
        unfinished_marker(out).touch()
    total = _list(store, entries)
    sql = f"SELECT count(*), min(name) FROM given WHERE {_UNLISTED}"
    others, example = store.query(sql).fetchone()
    if others and unlisted == "refuse":
        raise DataError(
            f"{out} holds {others} pictures that the data does not list, such as {example}: "
            "pass --prune to drop them, or --add to keep them"
        )
    adding = bool(others) and unlisted == "keep"
    if checked and not adding:
        check_labels(store, "listed")
        _provide_validation(store)
        if not unfinished_marker(out).exists():
            _validate_each_class(store)  # As the last run did, so that nothing seems relabelled.

    origins = Origins(store)
    workers = workers or min(os.cpu_count() or 1, 1 + total // _PICTURES_PER_PROCESS)
    bar = tqdm(desc="prepare", total=total, unit=" pictures", disable=None)
    with store.writing() as commit, worker_pool(workers) as pool, bar:
        update = _Update(store, origins, adding, skip_unreadable, bar.update, commit)
        jobs = update.settle_known(_listed(store))
        for job, outcome in ordered_map(pool, partial(_examine, storage), jobs, 4 * workers):
            update.settle(job, outcome)
        failed = update.tally["unreadable"] and not skip_unreadable
        if unlisted == "drop" and not failed:
            update.tally["dropped"] = store.remove(_UNLISTED)
    if checked and not adding:
        _validate_each_class(store)
    if without_duplicates:
        update.tally["duplicates dropped"] = drop_duplicates(store)
    counts = ", ".join(f"{count} {what}" for what, count in sorted(update.tally.items()) if count)
    print(f"prepared {printable(str(out))}: {counts}", file=sys.stderr)
    if failed:
        raise DataError(
            f"{update.tally['unreadable']} of {total} files are missing or unreadable; the rest "
            "are prepared. Mend them and run again, or use `synthface prepare --skip-unreadable`"
        )
    unfinished_marker(out).unlink(missing_ok=True)
    if checked:
        check(store)
    return Store(out)


def _list(store: Store, entries: Iterable[Entry]) -> int:
    """Copy the entries to a table on disk, so that a bad row stops the run before it starts."""
    store.query(f"CREATE TEMP TABLE listed (path, name PRIMARY KEY, {', '.join(_LABELS)})")
    insert = "INSERT OR IGNORE INTO listed VALUES (?, ?, ?, ?, ?, ?, ?)"
    total = 0
    with store.writing():
        for entry in entries:
            labels = (entry.synthetic, entry.generator, entry.source, entry.split, entry.group)
            if store.query(insert, os.fsencode(entry.path), entry.name, *labels).rowcount:
                total += 1
                continue
            first = store.query("SELECT * FROM listed WHERE name = ?", entry.name).fetchone()[2:]
            for column, one, other in zip(("label", *_LABELS[1:]), first, labels, strict=True):
                if one != other:
                    column = column.removesuffix("_name")
                    raise DataError(f"{entry.name} is listed twice, with a different {column}")
    return total


def _provide_validation(store: Store) -> None:
    if not store.query("SELECT 1 FROM listed WHERE split IN ('val', '')").fetchone():
        with store.writing():
            if store.query("UPDATE listed SET split = '' WHERE split = 'train'").rowcount:
                warn(f"the data has no val split, so {_VAL_SHARE:.0%} of train becomes one")


def _validate_each_class(store: Store) -> None:
    """In a small set the hash may leave a class out of val. Then one of its groups goes there."""
    faces = """
        SELECT name, listed.split, coalesce(nullif(listed.group_name, ''), digest)
        FROM listed JOIN pictures USING (name) WHERE id IN (SELECT id FROM faces)
    """
    for label in False, True:
        members = partial(store.query, f"{faces} AND listed.synthetic = ?", label)
        if any((split or _split_by_hash(key)) == "val" for _, split, key in members()):
            continue
        free = {key for _, split, key in members() if not split}
        if len(free) < 2:
            continue
        sql = """
            SELECT name FROM listed JOIN pictures USING (name)
            WHERE listed.split = '' AND ? IN (listed.group_name, digest)
        """
        with store.writing():
            for (name,) in store.query(sql, min(free)).fetchall():
                for table in "listed", "pictures":
                    store.query(f"UPDATE {table} SET split = 'val' WHERE name = ?", name)
                store.remove_pairs(name)


def _listed(store: Store) -> Iterator[Entry]:
    for path, name, synthetic, generator, source, split, group in store.query(
        "SELECT * FROM listed"
    ):
        path = Path(os.fsdecode(path))
        yield Entry(path, name, bool(synthetic), generator, source, "", split, group)


class _Job(NamedTuple):
    entry: Entry
    stamp: str = ""
    file_hash: str = ""
    known_digest: str | None = None  # Of the picture that the store has under this name.


def _examine(storage: Storage, job: _Job) -> tuple[_Job, Record | ImageError]:
    try:
        return job, examine(job.entry.path, storage, job.known_digest)
    except ImageError as error:
        return job, error


class _Update:
    """Brings the store in line with one listed picture after another, and counts what it did."""

    def __init__(
        self,
        store: Store,
        origins: Origins,
        adding: bool,
        skip_unreadable: bool,
        advance: Callable[[], object],
        commit: Callable[[], None],
    ) -> None:
        self.store, self.origins, self.advance, self.commit = store, origins, advance, commit
        self.adding, self.skip_unreadable = adding, skip_unreadable
        self.tally: Counter[str] = Counter()

    def settle_known(self, entries: Iterable[Entry]) -> Iterator[_Job]:
        """Deal with the files whose bytes were seen before, under any name; yield the rest."""
        for entry in entries:
            found = self.store.query("SELECT digest FROM pictures WHERE name = ?", entry.name)
            (digest,) = found.fetchone() or (None,)
            try:
                job = _Job(entry, *self.origins.identify(entry.name, entry.path), digest)
            except ImageError as error:
                self.settle(_Job(entry), error)
                continue
            if self.origins.row_from(job.file_hash, entry.name) is not None:
                self.settle(job, None)
            elif (twin := self.origins.row_from(job.file_hash)) is not None:
                self.settle(job, self.store.record(twin))
            else:
                yield job

    def settle(self, job: _Job, outcome: Record | ImageError | None) -> None:
        """`outcome` is None for a file that is known to be unchanged."""
        name = job.entry.name
        if isinstance(outcome, ImageError):
            what = "unreadable"
            if self.tally[what] < _UNREADABLE_SHOWN:
                tqdm.write(f"unreadable: {printable(str(outcome))}", sys.stderr)
            if self.skip_unreadable:
                self.store.remove("name = ?", name)
        else:
            what = self._write(job, outcome)
            self.origins.note(name, job.stamp, job.file_hash)
        if what not in ("unchanged", "unreadable") and not self.tally[what]:
            unfinished_marker(self.store.path.parent).touch()
        self.tally[what] += 1
        self.advance()
        if self.tally.total() % _PICTURES_PER_COMMIT == 0:
            self.commit()

    def _write(self, job: _Job, record: Record | None) -> str:
        entry = job.entry
        digest = record.digest if record else job.known_digest
        split = entry.split or _split_by_hash(entry.group or str(digest))
        labels = (entry.synthetic, entry.generator, entry.source, split, entry.group)
        if record is None or digest == job.known_digest:
            return self._relabel(entry.name, labels)
        if job.known_digest and self.adding:
            raise DataError(
                f"another picture is already prepared under the name {entry.name}: "
                "list both data sets in one manifest, or use a new folder"
            )
        self.store.remove("name = ?", entry.name)
        self.store.insert(Record._make([entry.name, *labels, *record[1 + len(labels) :]]))
        return "changed" if job.known_digest else "new"

    def _relabel(self, name: str, labels: tuple[bool, str, str, str, str]) -> str:
        columns = ", ".join(_LABELS)
        stored = self.store.query(f"SELECT {columns} FROM pictures WHERE name = ?", name).fetchone()
        # Making pairs puts a picture that had no group into one of its own name.
        if stored in (labels, (*labels[:-1], labels[-1] or name)):
            return "unchanged"
        sql = f"UPDATE pictures SET ({columns}) = (?, ?, ?, ?, ?) WHERE name = ?"
        self.store.query(sql, *labels, name)
        self.store.remove_pairs(name)
        return "relabelled"


def _split_by_hash(key: str) -> str:
    draw = int.from_bytes(hashlib.sha1(key.encode()).digest()[:4], "big") / 2**32
    return "val" if draw < _VAL_SHARE else "train"
