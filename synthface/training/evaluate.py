"""How well any detector does on any labelled set, through the path that its users take."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from synthface.detector import Detector
from synthface.images import ImageInput
from synthface.training.manifest import CLASSES, DataError, Entry, matching, read_entries, warn
from synthface.training.metrics import Floats, summarise, wilson
from synthface.training.plots import plot_rocs
from synthface.training.prepare import open_finished, prepared_folder
from synthface.training.tables import SUMMARY_HEADER, Cell, Table, write_csv

_VERDICTS = ("synthetic", "uncertain", "real", "no_face")
_MAX_CURVES = 12


@dataclass(frozen=True, slots=True)
class Judged:
    """A labelled picture and what the detector said of it."""

    entry: Entry
    verdict: str
    p_synthetic: float | None = None
    log_odds: float | None = None  # Unlike the probability, it never rounds to a tie.
    error: str | None = None


def judge(
    detector: Detector,
    data: Path,
    *,
    root: Path | None = None,
    split: str | None = None,
    task: str | None = None,
    allow_missing: bool = False,
) -> list[Judged]:
    """Judge raw or prepared data. An unreadable picture gets the verdict "error"."""
    listed, load = _open(data, root)
    entries = list(dict.fromkeys(matching(listed, split=split, task=task)))
    for name, count in Counter(entry.name for entry in entries).items():
        if count > 1:
            raise DataError(f"{name} is listed twice, with different labels")
    missing = [entry.path for entry in entries if not os.path.exists(entry.path)]
    if missing and not allow_missing:
        raise DataError(
            f"{len(missing)} of {len(entries)} files are missing, such as {missing[0]}: "
            "mend the list, or pass --root or --skip-unreadable"
        )
    if split is None and len(splits := {entry.split for entry in entries}) > 1:
        warn(f"the splits {sorted(splits)} are pooled: pass --split to keep to one")
    results = detector.predict_many(map(load, entries))
    bar = tqdm(results, "evaluate", len(entries), unit=" pictures", disable=None)
    return [
        Judged(entry, result.verdict, result.p_synthetic, result.log_odds, result.error)
        for entry, result in zip(entries, bar, strict=True)
    ]


def _open(data: Path, root: Path | None) -> tuple[Iterable[Entry], Callable[[Entry], ImageInput]]:
    if not (folder := prepared_folder(data)):
        return read_entries(data, root), lambda entry: entry.path
    store = open_finished(folder)
    sql = "SELECT name, synthetic, generator, source, '', split, group_name FROM given"
    entries = (
        Entry(store.path, name, bool(label), *rest) for name, label, *rest in store.query(sql)
    )

    def load(entry: Entry) -> ImageInput:
        sql = "SELECT pixels FROM faces JOIN pictures USING (id) WHERE name = ?"
        found = store.query(sql, entry.name).fetchone()
        # Nothing is stored of a picture with no face; a blank one gets the same verdict.
        return bytes(found[0]) if found else np.zeros((32, 32), np.uint8)

    return entries, load


def write_scores(judged: Iterable[Judged], path: Path) -> None:
    header = ("path", "label", "generator", "source", "split", "group")
    rows = (
        (e.name, CLASSES[e.synthetic], e.generator, e.source, e.split, e.group, *said)
        for one in judged
        for e, said in [(one.entry, (one.verdict, one.p_synthetic, one.log_odds, one.error))]
    )
    write_csv(path, (*header, "verdict", "p_synthetic", "log_odds", "error"), rows)


class Evaluation:
    """Tables over the readable pictures: all of them, each generator's and each source's."""

    def __init__(self, judged: Iterable[Judged]) -> None:
        readable = [one for one in judged if one.verdict != "error"]
        if not readable:
            raise DataError("none of the pictures can be read")
        self.labels = np.array([one.entry.synthetic for one in readable])
        self.verdicts = np.array([one.verdict for one in readable])
        # A picture with no face gets even odds.
        self.scores: Floats = np.array([one.log_odds or 0.0 for one in readable])
        keys = [one.entry.group or one.entry.name for one in readable]
        self.groups = np.unique(keys, return_inverse=True)[1]
        parts = defaultdict(list)
        for index, one in enumerate(readable):
            entry = one.entry
            names = {"all": "", "generator": entry.generator, "source": entry.source}
            for by, name in names.items():
                if by == "all" or name:
                    parts[by, entry.synthetic, name].append(index)
        # (by, is synthetic, name) -> its pictures
        self.parts = {key: np.array(parts[key]) for key in sorted(parts)}
        self.has_both_classes = bool(self.labels.any() and not self.labels.all())

    def _against_other_class(self, members: NDArray[np.intp], synthetic: bool) -> NDArray[np.intp]:
        return np.concatenate([members, np.flatnonzero(self.labels != synthetic)])

    def metrics(self) -> Table:
        """Each part is set against all the pictures of the other class."""
        rows: list[list[Cell]] = []
        for (by, synthetic, name), members in self.parts.items():
            if not self.has_both_classes or (by == "all" and not synthetic):
                continue
            chosen = self._against_other_class(members, synthetic)
            summary = summarise(self.labels[chosen], self.scores[chosen], self.groups[chosen])
            label = "" if by == "all" else CLASSES[synthetic]
            rows.append([by, name, label, *np.bincount(self.labels[chosen]).tolist(), *summary])
        return Table(["by", "name", "label", *CLASSES, *SUMMARY_HEADER], rows)

    def verdict_rates(self) -> Table:
        rows: list[list[Cell]] = []
        for (by, synthetic, name), members in self.parts.items():
            counts = Counter(self.verdicts[members].tolist())
            rates = [wilson(counts[verdict], len(members)) for verdict in _VERDICTS]
            rows.append([by, name, CLASSES[synthetic], len(members), *rates])
        said = [f"said {verdict}" for verdict in _VERDICTS]
        return Table(["by", "name", "label", "pictures", *said], rows)

    def plot(self, path: Path) -> None:
        """The pooled ROC curve, and those of the generators with the most pictures."""
        generators = [key for key in self.parts if key[:2] == ("generator", True)]
        largest = sorted(generators, key=lambda key: -len(self.parts[key]))[:_MAX_CURVES]
        panels = {"All pictures": {"all": (self.labels, self.scores)}}
        for key in sorted(largest):
            chosen = self._against_other_class(self.parts[key], True)
            curves = panels.setdefault("Each generator against all real pictures", {})
            curves[key[2]] = self.labels[chosen], self.scores[chosen]
        plot_rocs(panels, path)
