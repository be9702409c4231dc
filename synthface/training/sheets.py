"""CSV files as people and spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import TextIO

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 30
_EMPTY = ("na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n")  # How programs spell "no value".


class DataError(ValueError):
    """The labelled data has a fault."""


def read_rows(
    path: Path, columns: Mapping[str, Collection[str]], headers: Sequence[set[str]]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and its known columns.

    `columns` gives each column's spellings, in lower-case letters only. The header is the first
    line with all the columns of one of `headers`.
    """
    spellings = {spelling: name for name, known in columns.items() for spelling in known}

    def names_of(cells: list[str]) -> list[str | None]:
        return [spellings.get(re.sub(r"[\W_]", "", cell.lower())) for cell in cells]

    def find_header(file: TextIO) -> tuple[int, str, list[str]]:
        for number, line in enumerate(islice(file, _MAX_TITLE_LINES), 1):
            for delimiter in _DELIMITERS:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if any(needed <= set(names_of(cells)) for needed in headers):
                    return number, delimiter, cells
        wanted = ", or ".join(" and ".join(sorted(needed)) for needed in headers)
        raise DataError(f"{path} has no header with the columns {wanted}")

    line = 0
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            start, delimiter, header = find_header(file)
            names = names_of(header)
            for name in filter(None, names):
                if len(twins := [c for c, n in zip(header, names, strict=True) if n == name]) > 1:
                    raise DataError(f"{path}, line {start}: {twins} all name the {name}: keep one")
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            line = start + 1
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                if any(cells[len(names) :]):
                    raise DataError(
                        f"{path}, line {line}: more cells than the header has; "
                        f"put quotes around a value that holds {delimiter!r}"
                    )
                if any(cells) and raw != header:  # Joined files repeat their header.
                    yield line, {
                        name: "" if cell.lower() in _EMPTY else cell
                        for name, cell in zip_longest(names, cells, fillvalue="")
                        if name
                    }  # fmt: skip
                line = start + reader.line_num + 1
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    except csv.Error as error:
        raise DataError(f"{path}, line {line}: not valid CSV ({error})") from error
