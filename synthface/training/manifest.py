"""Labelled pictures, from class folders, a manifest or paper 1's protocol files."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath

from synthface.folders import walk
from synthface.text import printable
from synthface.training.sheets import DataError as DataError
from synthface.training.sheets import read_rows

SPLITS = ("train", "val", "test")
CLASSES = ("real", "synthetic")

_LABELS = {"real": False, "synthetic": True, "fake": True, "0_real": False, "1_fake": True}
_SPLIT_NAMES = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test", "eval": "test",
}  # fmt: skip
_PROTOCOL_FILES = ("train.csv", "dev.csv", "eval.csv")
_COLUMNS = {
    "path": ("path", "filename", "file", "filepath", "image", "imagepath"),
    "label": ("label", "class"),
    "attack_type": ("attacktype",),
    "subject": ("subject",),
    "split": ("split", "subset", "partition"),
    **{name: (name,) for name in ("generator", "source", "task", "group")},
}
_HEADERS = ({"path", "label"}, {"path", "attack_type"})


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


def read_entries(data: Path, root: Path | None = None) -> Iterator[Entry]:
    """Read a CSV file, a folder with `manifest.csv` or protocol files, or class folders.

    Paths in a CSV file start at `root`, or else beside the file.
    """
    if not data.exists():
        raise DataError(f"{data} does not exist")
    if not data.is_dir():
        return _read_csv(data, root)
    present = {path.name.lower(): path for path in sorted(data.glob("*.[cC][sS][vV]"))}
    for names in ("manifest.csv",), _PROTOCOL_FILES:
        if files := [present[name] for name in names if name in present]:
            return chain.from_iterable(_read_csv(file, root) for file in files)
    return _read_folders(data)


def matching(entries: Iterable[Entry], **wanted: str | None) -> Iterator[Entry]:
    """The entries with these values, where given. It is an error if there are none."""
    wanted = {field: value for field, value in wanted.items() if value is not None}
    present = set()
    for entry in entries:
        values = tuple(getattr(entry, field) for field in wanted)
        present.add(values)
        if values == tuple(wanted.values()):
            yield entry
    if not present:
        raise DataError("the data lists no pictures")
    if tuple(wanted.values()) not in present:
        asked = " and ".join(f"{field} {value!r}" for field, value in wanted.items())
        found = ", ".join(" and ".join(map(repr, values)) for values in sorted(present))
        raise DataError(f"no picture has {asked}; there are {found}")


def _read_csv(file: Path, root: Path | None) -> Iterator[Entry]:
    root = root or file.parent
    split_of_file = _SPLIT_NAMES[file.stem.lower()] if file.name.lower() in _PROTOCOL_FILES else ""
    for line, row in read_rows(file, _COLUMNS, _HEADERS):
        try:
            yield _entry(row, root, split_of_file)
        except DataError as error:
            raise DataError(f"{file}, line {line}: {error}") from None


def _entry(row: dict[str, str], root: Path, split_of_file: str) -> Entry:
    written = row["path"]
    if not written or "\0" in written:
        raise DataError(f"{written!r} is not a path")
    if "\\" in written and not os.path.exists(root / written):  # Saved on Windows.
        written = written.replace("\\", "/")
    name = PurePosixPath(written)
    if "label" not in row:
        return _protocol_entry(row, root, name, split_of_file)
    label, split = row["label"].lower(), row.get("split", split_of_file).lower()
    if label not in _LABELS:
        why = " (data sets differ on which of 0 and 1 is real)" if label in ("0", "1") else ""
        raise DataError(f"the label must be real or synthetic, got {row['label']!r}{why}")
    if split and split not in _SPLIT_NAMES:
        raise DataError(f"the split must be train, val, test or empty, got {row['split']!r}")
    extras = {key: row.get(key, "") for key in ("generator", "source", "task", "group")}
    return Entry(
        root / name, str(name), _LABELS[label], split=_SPLIT_NAMES.get(split, ""), **extras
    )


def _protocol_entry(row: dict[str, str], root: Path, name: PurePosixPath, split: str) -> Entry:
    """The authors mark every fake "synthetic", so only its folder names the generator."""
    attack, folder = row["attack_type"], name.parent.name
    synthetic = _LABELS.get(attack.lower(), bool(attack))
    generator = folder if attack.lower() in _LABELS else attack
    # Subjects are seeds and serial numbers, which recur from folder to folder.
    group = f"{folder}/{row['subject']}" if row.get("subject") else ""
    return Entry(root / name, str(name), synthetic, generator * synthetic, folder, "", split, group)


def _read_folders(root: Path) -> Iterator[Entry]:
    """`[SPLIT/]CLASS/[SOURCE/]picture`."""
    folders = [
        (folder, split)
        for child in _subfolders(root)
        for split in [_SPLIT_NAMES.get(child.name.lower(), "")]
        for folder in (_subfolders(child) if split else [child])
    ]
    if not any(folder.name.lower() in _LABELS for folder, _ in folders):
        raise DataError(
            f"{root} holds no real/ or synthetic/ folder, no manifest.csv and none of "
            + ", ".join(_PROTOCOL_FILES)
        )
    for folder, split in folders:
        if folder.name.lower() not in _LABELS:
            warn(f"left out {folder}, which is named neither real nor synthetic")
            continue
        synthetic = _LABELS[folder.name.lower()]
        for path in walk(folder):
            *subfolders, _ = path.relative_to(folder).parts
            source = _as_text(subfolders[0]) if subfolders else ""
            name = _as_text(path.relative_to(root).as_posix())
            yield Entry(path, name, synthetic, source * synthetic, source, split=split)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if p.is_dir() and not p.name.startswith("."))


def _as_text(name: str) -> str:
    """A file's name need not be valid UTF-8, but what the store keeps must be."""
    return os.fsencode(name).decode(errors="backslashreplace")


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)
