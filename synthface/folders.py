"""Listing the pictures in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

# What cameras, editors and downloads leave beside pictures. Other files are tried as pictures,
# whatever their names end in.
_COMPANIONS = (".txt", ".md", ".csv", ".json", ".jsonl", ".xml", ".xmp", ".aae", ".db", ".ini")


def walk(folder: Path) -> Iterator[Path]:
    """Yield the files below `folder` in a fixed order, but no hidden file or companion."""
    yield from _walk(folder, frozenset())


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    target = folder.resolve()
    if target in ancestors:  # A symlink loop.
        return
    for name in sorted(os.listdir(folder)):
        if name.startswith(".") or name.lower().endswith(_COMPANIONS):
            continue
        if os.path.isdir(folder / name):
            yield from _walk(folder / name, ancestors | {target})
        else:
            yield folder / name
