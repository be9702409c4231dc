"""One input's results as a line of a table, of CSV or of JSON Lines, and such lines read back."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import IO, Any

from synthface.results import Result
from synthface.text import printable, spreadsheet_safe
from synthface.video import VideoResult

FORMAT_VERSION = 1
Record = dict[str, Any]

_CONCERN = ("no_face", "real", "uncertain", "synthetic", "error")


def make_record(
    path: str, models: Sequence[str], results: Sequence[Result | VideoResult]
) -> Record:
    """With several models, the most worried one speaks for all, and each is also given in full."""
    scores = [_fields(result) for result in results]
    record = {"path": path, **scores[most_worried(results)]}
    if record["error"]:
        record["error"] = record["error"].removeprefix(f"{path}: ")
    if len(models) > 1:
        record["models"] = dict(zip(models, scores, strict=True))
    return {**record, "model": "+".join(models), "format_version": FORMAT_VERSION}


def most_worried(results: Sequence[Result | VideoResult]) -> int:
    """The index of the gravest verdict, and among equals of the highest score."""
    concern = [(_CONCERN.index(result.verdict), result.p_synthetic or 0.0) for result in results]
    return concern.index(max(concern))


def _fields(result: Result | VideoResult) -> Record:
    fields: Record = {"verdict": result.verdict, "p_synthetic": result.p_synthetic}
    if isinstance(result, Result):
        return {**fields, "faces": [asdict(face) for face in result.faces], "error": result.error}
    frames = [{"time": frame.time, **_fields(frame.result)} for frame in result.frames]
    return {**fields, "faces": [], "error": None, "duration": result.duration, "frames": frames}


def _face_count(record: Record) -> int:
    return max(len(picture["faces"]) for picture in record.get("frames") or [record])


def _named(models: Sequence[str]) -> Sequence[str]:
    """The models that get columns of their own."""
    return models if len(models) > 1 else ()


class Table:
    """For people. It is not read back."""

    def __init__(self, models: Sequence[str]) -> None:
        self._models = _named(models)
        names = [printable(name) for name in self._models]
        self._widths = [9, 11, 5, *(max(15, len(name)) for name in names), 0]
        self.header = self._aligned(["verdict", "p_synthetic", "faces", *names, "path"])

    def line(self, record: Record) -> str:
        each = (record["models"][name] for name in self._models)
        return self._aligned(
            [
                record["verdict"],
                self._score(record),
                "-" if record["error"] else str(_face_count(record)),
                *(f"{scores['verdict']} {self._score(scores)}" for scores in each),
                printable(": ".join(filter(None, (record["path"], record["error"])))),
            ]
        )

    def _aligned(self, cells: list[str]) -> str:
        return "  ".join(map(str.ljust, cells, self._widths)) + "\n"

    @staticmethod
    def _score(record: Record) -> str:
        return "-" if record["p_synthetic"] is None else f"{record['p_synthetic']:.3f}"


class JsonLines:
    header = ""
    opening = '{"path": '

    def __init__(self, models: Sequence[str]) -> None:
        pass

    def line(self, record: Record) -> str:
        return json.dumps(record) + "\n"

    def read(self, file: IO[bytes]) -> Iterator[tuple[Record, int]]:
        """Each complete record, with the offset of its end."""
        while (line := file.readline()).endswith(b"\n"):
            yield json.loads(line), file.tell()


class Csv:
    def __init__(self, models: Sequence[str]) -> None:
        self._models = _named(models)
        self._columns = [
            "path", "verdict", "p_synthetic", "faces", "error",
            *(f"{key}_{name}" for name in self._models for key in ("verdict", "p_synthetic")),
            "model", "format_version",
        ]  # fmt: skip
        self.header = self.opening = self._joined(self._columns)

    def line(self, record: Record) -> str:
        cells = {**record, "faces": _face_count(record)}
        for name in self._models:
            cells |= {f"{key}_{name}": value for key, value in record["models"][name].items()}
        return self._joined([cells[column] for column in self._columns])

    def read(self, file: IO[bytes]) -> Iterator[tuple[Record, int]]:
        """The main columns of each complete record, with the offset of its end."""
        file.seek(len(encode(self.header)))
        text = ""
        for line in iter(file.readline, b""):
            text += line.decode(errors="surrogateescape")
            if text.endswith("\n") and text.count('"') % 2 == 0:  # A name may hold a line break.
                cells = (cell.removeprefix("'") for cell in next(csv.reader([text])))
                record: Record = dict(zip(self._columns, cells, strict=True))
                score, version = record["p_synthetic"], int(record["format_version"])
                record |= {
                    "p_synthetic": float(score) if score else None,
                    "format_version": version,
                }
                yield record, file.tell()
                text = ""

    @staticmethod
    def _joined(cells: Sequence[object]) -> str:
        line = io.StringIO()
        csv.writer(line).writerow(
            spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in cells
        )
        return line.getvalue().removesuffix("\r\n") + "\n"


FORMATS: dict[str, type[Table | Csv | JsonLines]] = {"table": Table, "csv": Csv, "jsonl": JsonLines}


def encode(text: str) -> bytes:
    """UTF-8, in which a file name that is not keeps its own bytes."""
    return text.encode(errors="surrogateescape")
