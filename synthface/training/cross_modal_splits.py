"""Paper 1's leave-one-out protocol: which faces train, validate and test each model."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synthface.training.data import Selection, select
from synthface.training.manifest import CLASSES, SPLITS, DataError
from synthface.training.store import Store

PAPER_COUNTS = (35_000, 15_000, 20_000)

# An array with the fields of `_FIELDS`, in the order of the pictures' groups and names.
Pictures = NDArray[Any]
_FIELDS = np.dtype([(name, np.int64) for name in ("row", "source", "group", "split", "has_face")])
_CHOSEN = "(?1 = '[]' OR source IN (SELECT value FROM json_each(?1)))"
_PICTURES = f"""
SELECT id, source_number, group_number,
    CASE split WHEN 'train' THEN 0 WHEN 'val' THEN 1 ELSE 2 END, id IN (SELECT id FROM faces)
FROM (
    SELECT *, dense_rank() OVER (ORDER BY source) AS source_number,
        dense_rank() OVER (ORDER BY coalesce(nullif(group_name, ''), digest)) AS group_number,
        row_number() OVER (PARTITION BY digest ORDER BY name) AS copy
    FROM given WHERE {_CHOSEN}
) WHERE copy = 1 AND CASE WHEN ?2 IS NULL THEN NOT synthetic ELSE synthetic AND generator = ?2 END
ORDER BY group_name, name
"""


@dataclass(frozen=True)
class Fold:
    """One generator to train on, and the others to test on."""

    generator: str
    training: Selection
    validation: Selection
    test: Selection


def leave_one_out(
    store: Store,
    counts: Sequence[int] | None = None,
    generators: Sequence[str] = (),
    sources: Sequence[str] = (),
    train_on: Sequence[str] = (),
) -> list[Fold]:
    """One fold for each generator that has faces to train on.

    `counts` are the pictures of each class for training, validation and testing. Data whose real
    pictures have a test split keeps its splits, which `counts` only caps.
    """
    if counts is not None and (len(counts) != len(SPLITS) or min(counts) < 1):
        raise ValueError(f"counts must be three positive numbers, got {counts}")
    store.require_known("source", sources)
    chosen = json.dumps(list(sources))
    sql = f"SELECT DISTINCT generator FROM given WHERE synthetic AND {_CHOSEN} ORDER BY 1"
    present = [name for (name,) in store.query(sql, chosen)]
    generators = list(dict.fromkeys(generators or present))
    if missing := set(generators) - set(present):
        raise DataError(f"no pictures of generator {min(missing)!r}; there are {present}")
    if len(generators) < 2 or "" in generators:
        raise DataError(
            f"leave-one-out needs two or more named generators, found {generators}: put them in "
            "synthetic/GENERATOR/ folders, or in the manifest's generator column"
        )
    if missing := set(train_on) - set(generators):
        raise DataError(f"cannot train on {min(missing)!r}: the generators are {generators}")

    def pictures_of(generator: str | None) -> Pictures:
        return np.fromiter(store.query(_PICTURES, chosen, generator), _FIELDS)

    reals = pictures_of(None)
    own_splits = bool((reals["split"] == 2).any())
    counts = counts or ((sys.maxsize,) * len(SPLITS) if own_splits else PAPER_COUNTS)
    real = (_as_given if own_splits else _cut)(reals, counts)
    divide = _as_given if own_splits else _cut_generated
    generated = {name: divide(pictures_of(name), counts) for name in generators}

    faces = select(store, "1")
    folds = []
    for name in dict.fromkeys(train_on or generators):
        parts = generated[name]
        training = _usable(np.r_[real[0], parts[0]])
        validation = _usable(np.r_[real[1], parts[1]], training)
        seen = np.r_[training, validation]
        others = {other: _usable(theirs[2], seen) for other, theirs in generated.items()}
        others = {other: test for other, test in others.items() if other != name and len(test)}
        if own_splits and not train_on and not (len(parts[0]) and others):
            continue
        test = np.concatenate([_usable(real[2], seen), *others.values()])
        splits = [faces[np.isin(faces.rows, part["row"])] for part in (training, validation, test)]
        for split, selection in zip(SPLITS, splits, strict=True):
            for label, kind in enumerate(CLASSES):
                if label not in selection.synthetic:
                    raise DataError(f"training on {name} leaves no {kind} face for {split}")
        folds.append(Fold(name, *splits))
    if not folds:
        raise DataError("no generator has faces to train on while another has faces to test on")
    return folds


def _as_given(pictures: Pictures, counts: Sequence[int]) -> list[Pictures]:
    parts = (pictures[pictures["split"] == split] for split in range(len(SPLITS)))
    return [_cut(part, [count])[0] for part, count in zip(parts, counts, strict=True)]


def _cut_generated(pictures: Pictures, counts: Sequence[int]) -> list[Pictures]:
    """A generator is never tested by its own models, so its test part may overlap the others."""
    return [*_cut(pictures[pictures["split"] != 2], counts[:2]), *_cut(pictures, counts[2:])]


def _cut(pictures: Pictures, counts: Sequence[int]) -> list[Pictures]:
    """Consecutive parts, the last from the end. With too few pictures, all shrink alike.

    Each source gives its share to every part.
    """
    place = np.empty(len(pictures))
    for source in np.unique(pictures["source"]):
        members = pictures["source"] == source
        place[members] = (np.arange(members.sum()) + 0.5) / members.sum()
    ordered = pictures[np.argsort(place, kind="stable")]
    ends = (np.cumsum([0, *counts]) * min(1, len(ordered) / sum(counts))).round().astype(int)
    *first, _ = np.split(ordered, ends[1:-1])
    return [*first, ordered[len(ordered) - (ends[-1] - ends[-2]) :]]


def _usable(pictures: Pictures, seen: Pictures | None = None) -> Pictures:
    """Those with a face, and from no group that an earlier split has."""
    leaked = np.isin(pictures["group"], [] if seen is None else seen["group"])
    return pictures.compress((pictures["has_face"] == 1) & ~leaked)
