"""Labelled pictures, from class folders or a manifest."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from synthface.folders import walk

SPLITS = ("train", "val", "test")
_LABELS = {"real": False, "synthetic": True, "fake": True}


class DataError(ValueError):
    """The labelled data has a fault."""


@dataclass(frozen=True)
class Entry:
    """One labelled picture."""

    path: Path
    name: str  # The path within the data set: the picture's identity wherever the set is stored.
    synthetic: bool
    generator: str = ""
    source: str = ""
    task: str = ""
    split: str = ""  # Empty when the data does not say.
    group: str = ""  # Pictures of one group must stay in one split.


def read_entries(data: Path) -> Iterator[Entry]:
    """Read a manifest, a folder that holds `manifest.csv`, or class folders."""
    if not data.exists():
        raise DataError(f"{data} does not exist")
    manifest = data / "manifest.csv" if data.is_dir() else data
    return _read_manifest(manifest) if manifest.is_file() else _read_folders(data)


def _read_manifest(manifest: Path) -> Iterator[Entry]:
    with manifest.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            extras = {
                key: row.get(key, "") for key in ("generator", "source", "task", "split", "group")
            }
            yield Entry(manifest.parent / row["path"], row["path"], _LABELS[row["label"]], **extras)


def _read_folders(root: Path) -> Iterator[Entry]:
    """`[SPLIT/]CLASS/[SOURCE/]picture`."""
    parents = [(root, ""), *((root / split, split) for split in SPLITS if (root / split).is_dir())]
    classes = [
        (folder, split)
        for parent, split in parents
        for folder in sorted(parent.iterdir())
        if folder.name.lower() in _LABELS and folder.is_dir()
    ]
    if not classes:
        raise DataError(f"{root} holds neither manifest.csv nor real/ and synthetic/ folders")
    for folder, split in classes:
        synthetic = _LABELS[folder.name.lower()]
        for path in walk(folder):
            *subfolders, _ = path.relative_to(folder).parts
            source = subfolders[0] if subfolders else ""
            name = path.relative_to(root).as_posix()
            yield Entry(path, name, synthetic, source if synthetic else "", source, split=split)
