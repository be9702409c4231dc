"""Listing the pictures in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

# What cameras, editors and downloads leave beside pictures. Other files are tried as pictures,
# whatever their names end in.
_COMPANIONS = (".txt", ".md", ".csv", ".json", ".jsonl", ".xml", ".xmp", ".aae", ".db", ".ini")


def walk(folder: str | os.PathLike[str], *, yield_unlistable: bool = False) -> Iterator[Path]:
    """Yield the files below `folder` in a fixed order, but no hidden file or companion.

    Links are followed, though never upwards nor into a folder for the second time. A folder that
    cannot be listed raises `OSError` or, with `yield_unlistable`, is yielded like a file.
    """
    folder = Path(folder)
    visited = set(folder.resolve().parents)

    def below(folder: Path) -> Iterator[Path]:
        if (target := folder.resolve()) in visited:
            return
        visited.add(target)
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            if not yield_unlistable:
                raise
            yield folder
            return
        for path in (folder / name for name in names if not name.startswith(".")):
            if os.path.isdir(path):
                yield from below(path)
            elif _is_wanted(path):
                yield path

    return below(folder)


def _is_wanted(path: Path) -> bool:
    if os.path.exists(path) and not os.path.isfile(path):  # Reading a pipe could wait for ever.
        return False
    if path.name.lower().endswith(_COMPANIONS):
        from synthface.images import holds_picture

        return holds_picture(path)
    return True
