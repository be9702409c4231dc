"""Faults in labelled data that would make a model, or its figures, quietly wrong."""

import json
import math
from collections import defaultdict

import numpy as np

from synthface.training.manifest import CLASSES, SPLITS, DataError, warn
from synthface.training.store import Store

_EXAMPLES = 3
_SHORTCUT_ACCURACY = 0.7
# Each property is tried exactly and, where it has an order, in coarse steps.
_SHORTCUTS = {
    "size": ("width || 'x' || height", "octave(width * height)"),
    "file format": ("file_format",),
    "JPEG quality": ("jpeg_step", "octave(jpeg_step * jpeg_step)"),
}


def check_labels(store: Store, table: str = "given") -> None:
    """What can be known before a picture is opened."""
    for label, name in enumerate(CLASSES):
        if not store.query(f"SELECT 1 FROM {table} WHERE synthetic = ?", label).fetchone():
            raise DataError(f"the data has no {name} pictures")
    _refuse_spread(store, table, "group_name", "split", "a group is in two splits")


def check(store: Store) -> None:
    """Raise on a fault; warn of pictures with no face, and of shortcuts to the label."""
    check_labels(store)
    for column, fault in ("synthetic", "has both labels"), ("split", "is in two splits"):
        _refuse_spread(store, "given", "digest", column, f"an identical picture {fault}")
    faceless = "FROM given WHERE synthetic = ? AND id NOT IN (SELECT id FROM faces)"
    for label, name in enumerate(CLASSES):
        (total,) = store.query("SELECT sum(synthetic = ?) FROM given", label).fetchone()
        count, example = store.query(f"SELECT count(*), min(name) {faceless}", label).fetchone()
        if count == total:
            raise DataError(f"no face was found in any of the {total} {name} pictures")
        if count:
            warn(f"left out {count} of {total} {name} pictures with no face, such as {example}")
    for name, accuracy in shortcuts(store).items():
        warn(
            f"{name} alone predicts the label ({accuracy:.0%} balanced accuracy), so a model may "
            "learn that instead: make it the same for both classes"
        )


def _refuse_spread(store: Store, table: str, key: str, column: str, fault: str) -> None:
    """Refuse pictures that share `key` and differ in `column`."""
    said = f"{key} != '' AND {column} != ''"
    spread = f"FROM {table} WHERE {said} GROUP BY {key} HAVING count(DISTINCT {column}) > 1"
    (count,) = store.query(f"SELECT count(*) FROM (SELECT 1 {spread})").fetchone()
    if not count:
        return
    sides = f"SELECT min(name), {column} FROM {table} WHERE {said} AND {key} = ? GROUP BY {column}"
    examples = [
        (f"group {value}: " if key == "group_name" else "")
        + " and ".join(
            f"{name} ({CLASSES[side] if column == 'synthetic' else side})"
            for name, side in store.query(sides, value)
        )
        for (value,) in store.query(f"SELECT {key} {spread} LIMIT {_EXAMPLES}").fetchall()
    ]
    cure = ". `synthface prepare --drop-duplicates` leaves such copies out" * (key == "digest")
    raise DataError(f"{fault} ({count} in all): {'; '.join(examples)}{cure}")


def drop_duplicates(store: Store) -> int:
    """Remove pictures that have both labels, and copies of one that a later split has too."""
    with store.writing():
        contradictory = "SELECT digest FROM given GROUP BY 1 HAVING count(DISTINCT synthetic) > 1"
        count = store.remove(f"digest IN ({contradictory})")
        for place, split in enumerate(SPLITS[:-1]):
            later = "SELECT digest FROM given WHERE split IN (SELECT value FROM json_each(?))"
            splits = json.dumps(SPLITS[place + 1 :])
            count += store.remove(f"split = ? AND digest IN ({later})", split, splits)
    return count


def shortcuts(store: Store) -> dict[str, float]:
    """The properties of the files that give the label away, each with its balanced accuracy."""
    store.define("octave", lambda value: value and round(math.log2(value)))
    sizes = [n for (n,) in store.query("SELECT count(*) FROM given GROUP BY synthetic")]
    standard_error = math.sqrt(sum(1 / size for size in sizes)) / 4
    bar = max(_SHORTCUT_ACCURACY, 0.5 + 3 * standard_error)
    best = {
        name: max(_lookup_accuracy(store, key) for key in keys) for name, keys in _SHORTCUTS.items()
    }
    return {name: accuracy for name, accuracy in best.items() if accuracy >= bar}


def _lookup_accuracy(store: Store, key: str) -> float:
    """Guess each picture's class from the other pictures that have its value of `key`."""
    counts: dict[object, list[int]] = defaultdict(lambda: [0, 0])
    sql = f"SELECT {key}, synthetic, count(DISTINCT digest) FROM given GROUP BY 1, 2"
    for value, label, count in store.query(sql):
        counts[value][label] = count
    table = np.array(list(counts.values()))
    totals = table.sum(0)
    own, other = (table - 1) / np.maximum(totals - 1, 1), (table / totals)[:, ::-1]
    right = (np.sign(own - other) + 1) / 2
    return float((right * table / totals).sum() / 2)
