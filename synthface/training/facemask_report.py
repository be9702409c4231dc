"""Paper 2's tables, from the scores that its cells saved."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from synthface.training import tables
from synthface.training.facemask import METHODS, Cell, DataSet, faces_of
from synthface.training.manifest import CLASSES, DataError
from synthface.training.metrics import Estimate, Floats, auc_difference, summarise, wilson
from synthface.training.store import Store
from synthface.training.tables import Table, write_text

_KINDS = ("masked", "bare")
_FEWEST_GROUPS = 10  # Resampling fewer gives intervals that are far too narrow.


@dataclass(frozen=True)
class Scores:
    """One model's logits on the masked or the bare faces of one data set."""

    synthetic: NDArray[np.bool_]
    logits: Floats
    videos: NDArray[np.str_]
    groups: NDArray[np.str_]

    def per_video(self) -> "Scores":
        """A video's logit is the mean of its frames'."""
        videos, first, video = np.unique(self.videos, return_index=True, return_inverse=True)
        means = np.bincount(video, self.logits) / np.bincount(video)
        return Scores(self.synthetic[first], means, videos, self.groups[first])

    @property
    def accuracy(self) -> float:
        """At a probability of one half, with the classes weighted equally, as the paper's are."""
        right = (self.logits > 0) == self.synthetic
        return float(right[self.synthetic].mean() + right[~self.synthetic].mean()) / 2

    @property
    def auc(self) -> Estimate:
        return summarise(self.synthetic, self.logits, self.groups).auc


# (data set, backbone) -> method -> "masked" or "bare" -> scores
Grid = dict[tuple[str, str], dict[str, dict[str, Scores]]]


def write_report(cells: Sequence[Cell], bare: Store, masked: Store, out: Path) -> str:
    """Write each table as CSV and all of them as report.md, whose text is returned."""
    grid = _read_grid(cells)
    sets = list(dict.fromkeys(data_set for cell in cells for data_set in cell.sets))
    sections = {
        "frames": ("Per frame", _results(grid, per_video=False)),
        "videos": ("Per video", _results(grid, per_video=True)),
        "order": ("Does face-crop > face-patch > baseline hold on masked frames?", _order(grid)),
        "found": ("How often the face is found", _found(sets, bare, masked)),
    }
    for name, (_, table) in sections.items():
        table.write_csv(out / f"{name}.csv")
    text = "\n".join(f"### {title}\n\n{table.markdown()}" for title, table in sections.values())
    write_text(out / "report.md", text)
    return text


def _read_grid(cells: Sequence[Cell]) -> Grid:
    grid: Grid = {}
    for cell in cells:
        path = cell.folder / "scores.csv"
        if not path.exists():
            raise DataError(f"{path} does not exist yet: run the train and test steps first")
        with path.open(encoding="utf-8", newline="") as file:
            names, kinds, _, videos, groups, labels, logits = np.array([*csv.reader(file)][1:]).T
        for name in dict.fromkeys(names.tolist()):
            grid.setdefault((name, cell.recipe.rgb), {})[cell.method] = {
                kind: Scores(
                    labels[rows] == CLASSES[1],
                    logits[rows].astype(float),
                    videos[rows],
                    groups[rows],
                )
                for kind in _KINDS
                for rows in [(names == name) & (kinds == kind)]
            }
    return dict(sorted(grid.items(), key=lambda item: item[0][0]))


def _results(grid: Grid, *, per_video: bool) -> Table:
    def figures(by_kind: dict[str, Scores]) -> Iterator[tables.Cell]:
        for scores in by_kind.values():
            scores = scores.per_video() if per_video else scores
            yield from (scores.accuracy, scores.auc)

    header = [f"{kind.title()} {metric}" for kind in _KINDS for metric in ("accuracy", "AUC")]
    rows = [
        [*key, method, *figures(by_kind)]
        for key, methods in grid.items()
        for method, by_kind in methods.items()
    ]
    return Table(["Data set", "Backbone", "Method", *header], rows)


def _order(grid: Grid) -> Table:
    steps = list(pairwise(METHODS))
    rows: list[list[tables.Cell]] = []
    for key, methods in grid.items():
        gains = [
            auc_difference(after.synthetic, after.logits, before.logits, after.groups)
            for before, after in ([methods[name]["masked"] for name in step] for step in steps)
        ]
        enough = len(set(methods["baseline"]["masked"].groups)) >= _FEWEST_GROUPS
        rows.append([*key, *gains, order_verdict(gains) if enough else "too few videos to tell"])
    header = [f"AUC of {after} minus {before}" for before, after in steps]
    return Table(["Data set", "Backbone", *header, "Holds"], rows)


def order_verdict(gains: Sequence[Estimate]) -> str:
    """Whether every step is a gain, and whether the intervals bear that answer out."""
    if all(gain.value > 0 for gain in gains):
        return "yes" if all(gain.low > 0 for gain in gains) else "yes, within noise"
    return "no" if any(gain.high < 0 for gain in gains) else "no, within noise"


def _found(sets: Sequence[DataSet], bare: Store, masked: Store) -> Table:
    rows: list[list[tables.Cell]] = []
    for data_set in sets:
        sql = f"SELECT count(*) FROM pictures WHERE {data_set.where} AND split = 'test'"
        found = [faces_of(store, [data_set], "test").synthetic for store in (bare, masked)]
        for label, name in enumerate(CLASSES):
            (total,) = bare.query(f"{sql} AND synthetic = ?", *data_set.values, label).fetchone()
            rates = [wilson(int((labels == label).sum()), total) for labels in found]
            rows.append([data_set.name, name, total, *rates])
    return Table(["Data set", "Class", "Test frames", "Found bare", "Found under a mask"], rows)
