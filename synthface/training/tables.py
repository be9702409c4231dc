"""Tables of results, as Markdown to read and CSV to compute with."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from synthface.files import replacing
from synthface.text import spreadsheet_safe
from synthface.training.metrics import Estimate

# The columns of a `metrics.Summary`.
SUMMARY_HEADER = ("AUC", "D-EER", "detected at 1% false alarms", "detected at 0.1%")

Value = str | int | float | Estimate | None


@dataclass(frozen=True)
class Bold:
    """A cell that Markdown highlights."""

    value: Value


Cell = Value | Bold


@dataclass(frozen=True)
class Table:
    """Text stays text in both forms. In CSV, a column of estimates gains one for each bound."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def markdown(self) -> str:
        lines = [[_markdown(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)

    def write_csv(self, path: Path) -> None:
        rows = [[cell.value if isinstance(cell, Bold) else cell for cell in r] for r in self.rows]
        header: list[str] = []
        flat: list[list[Value]] = [[] for _ in rows]
        for index, name in enumerate(self.header):
            bounded = any(isinstance(row[index], Estimate) for row in rows)
            header += [name, f"{name} low", f"{name} high"] if bounded else [name]
            for row, values in zip(rows, flat, strict=True):
                if isinstance(cell := row[index], Estimate):
                    values += [round(number, 6) for number in (cell.value, cell.low, cell.high)]
                else:
                    values += [cell, None, None] if bounded else [cell]
        write_csv(path, header, flat)

    def write(self, stem: Path) -> None:
        """Write STEM.md and STEM.csv."""
        write_text(stem.with_name(f"{stem.name}.md"), self.markdown())
        self.write_csv(stem.with_name(f"{stem.name}.csv"))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Value]]) -> None:
    """Write rows as they come, for tables too long to hold."""
    with replacing(path, "w") as file:
        writer = csv.writer(file)
        writer.writerow(map(spreadsheet_safe, header))
        writer.writerows(
            [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )


def write_text(path: Path, text: str) -> None:
    with replacing(path, "w") as file:
        file.write(text)


def _markdown(cell: Cell) -> str:
    if isinstance(cell, Bold):
        return f"**{_markdown(cell.value)}**"
    if isinstance(cell, str):
        # An underscore inside a word is not emphasis, and names are full of them.
        markup = r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])"
        return re.sub(markup, r"\\\g<0>", " ".join(cell.split()))
    if isinstance(cell, float):
        return f"{cell:.3f}"
    return "" if cell is None else str(cell)
