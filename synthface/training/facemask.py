"""Paper 2: a baseline, face-patch and face-crop, tested on masked and on bare faces.

    synthface reproduce facemask DATA --out RUN
    torchrun --nproc-per-node 4 -m synthface reproduce facemask DATA --out RUN

"Deepfake Detection for Fake Images with Facemasks", WDC 2022, doi:10.1145/3494109.3527189.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import torch

from synthface.masks import CROP_EXTENT
from synthface.models.backbones import find_backbone
from synthface.models.checkpoint import Checkpoint
from synthface.training import distributed
from synthface.training.calibrate import fit_calibration
from synthface.training.data import Crops, Selection, plan_in_order, select
from synthface.training.loop import Machine, new_model, score, train
from synthface.training.manifest import CLASSES, DataError
from synthface.training.recipe import Recipe
from synthface.training.store import Store
from synthface.training.tables import write_csv, write_text
from synthface.video import is_video

RUN_VERSION = 1

# How each method's recipe differs from the baseline's. Face-patch starts from the baseline's model.
METHODS: dict[str, dict[str, Any]] = {
    "baseline": {},
    "face-patch": {"view": "mask_patch"},
    "face-crop": {"view": "mask_crop", "extent": CROP_EXTENT},
}
SCORE_COLUMNS = ("data set", "faces", "path", "video", "group", "label", "logit")


@dataclass(frozen=True)
class DataSet:
    """The fakes of one source and generator, with the real faces that they stand against."""

    name: str
    where: str  # An SQL condition on `pictures`, and its values.
    values: tuple[str, ...]


def data_sets(store: Store, only: Sequence[str] = ()) -> list[DataSet]:
    """Fakes face the reals of their own source or, if it has none, all reals."""
    kinds = store.query(
        "SELECT DISTINCT source, generator FROM pictures WHERE synthetic ORDER BY 1, 2"
    ).fetchall()
    with_reals = store.query("SELECT DISTINCT source FROM pictures WHERE NOT synthetic").fetchall()
    sources = [source for source, _ in kinds]
    sets = [
        DataSet(
            f"{source} {generator}".strip() if sources.count(source) > 1 else source or "all",
            "CASE WHEN synthetic THEN source = ? AND generator = ? ELSE "
            + ("source = ? END" if (source,) in with_reals else "1 END"),
            (source, generator, *[source] * ((source,) in with_reals)),
        )
        for source, generator in kinds
    ]
    names = [data_set.name for data_set in sets]
    if not names:
        raise DataError("the data has no synthetic pictures")
    if unknown := set(only) - set(names):
        raise DataError(f"there is no data set {min(unknown)!r}; there are {names}")
    return [data_set for data_set in sets if data_set.name in (only or names)]


def faces_of(store: Store, sets: Sequence[DataSet], split: str, per_source: int = 0) -> Selection:
    where = " OR ".join(data_set.where for data_set in sets)
    values = [value for data_set in sets for value in data_set.values]
    return select(store, f"({where}) AND split = ?", *values, split, per_source=per_source)


def check_splits(store: Store, test: Store, sets: Sequence[DataSet]) -> None:
    """Refuse, before any training, data that cannot be tested or whose test would be flattered."""
    seen: set[str] = set()
    for split, home in ("train", store), ("val", store), ("test", test):
        for data_set in sets:
            for label in {0, 1} - set(faces_of(home, [data_set], split).synthetic.tolist()):
                raise DataError(f"{data_set.name} has no {CLASSES[label]} {split} faces")
        groups = {
            group for (group,) in home.columns("group_name", faces_of(home, sets, split).rows)
        }
        if shared := (groups & seen) - {""}:
            raise DataError(f"group {min(shared)!r} is in the {split} split and in an earlier one")
        seen |= groups


@dataclass(frozen=True)
class Cell:
    """One model: a method and a backbone, on some data sets."""

    sets: tuple[DataSet, ...]
    method: str
    recipe: Recipe
    pretrained: tuple[str, ...]
    folder: Path


def plan_cells(
    sets: Sequence[DataSet],
    backbones: Sequence[str],
    base: Recipe,
    out: Path,
    *,
    together: bool = False,
    pretrained: Sequence[str] = (),
) -> list[Cell]:
    """Every cell, each baseline before its face-patch. The paper trains on each data set alone."""
    needy = [name for name in backbones if find_backbone(name).pretrained]
    if list(pretrained) == ["none"]:
        pretrained = ["none"] * len(needy)
    if pretrained and len(pretrained) != len(needy):
        raise ValueError(
            f"got {len(pretrained)} pretrained sources, but {len(needy)} backbones take one: "
            f"{', '.join(needy)}"
        )
    starts = {name: (source,) for name, source in zip(needy, pretrained, strict=False)}
    trained_on = {"all": tuple(sets)} if together else {each.name: (each,) for each in sets}
    return [
        Cell(
            members,
            method,
            replace(base, rgb=backbone, **changes),
            starts.get(backbone, ()),
            out / f"trained_on_{quote(name, safe='+')}" / backbone / method,
        )
        for name, members in trained_on.items()
        for backbone in backbones
        for method, changes in METHODS.items()
    ]


def train_cell(cell: Cell, store: Store, machine: Machine) -> None:
    """Write the cell's calibrated model.pt, unless it is there."""
    recipe, path = cell.recipe, cell.folder / "model.pt"
    training, validation = (
        faces_of(store, cell.sets, split, recipe.per_source) for split in ("train", "val")
    )
    settings = asdict(recipe) | {
        "pretrained": [Path(source).name for source in cell.pretrained],
        "training faces": [store.fingerprint(faces.rows) for faces in (training, validation)],
    }
    if _claim(cell.folder / "train.json", settings, [path, cell.folder / "state.pt"]):
        return
    if cell.method == "face-patch":
        baseline = Checkpoint.load(cell.folder.with_name("baseline") / "model.pt")
        model = replace(baseline, preprocessing=replace(baseline.preprocessing, view=recipe.view))
    else:
        model = new_model(recipe, cell.pretrained)
    model = train(model, store, training, validation, recipe, cell.folder, machine)
    crops = Crops(store, model.preprocessing)
    logits = score(model.network, crops, plan_in_order(validation), machine)
    model.calibration = fit_calibration(logits, torch.from_numpy(validation.synthetic))

    def save() -> None:
        model.save(path)
        (cell.folder / "state.pt").unlink(missing_ok=True)

    distributed.on_first(save)


def score_cell(cell: Cell, tests: dict[str, Store], machine: Machine) -> None:
    """Write the cell's scores.csv for "masked" and "bare" test faces, unless it is there."""
    path = cell.folder / "scores.csv"
    settings = {
        f"{kind} test faces": store.fingerprint(faces_of(store, cell.sets, "test").rows)
        for kind, store in tests.items()
    }
    if _claim(cell.folder / "test.json", settings, [path]):
        return
    model = Checkpoint.load(cell.folder / "model.pt")
    rows = []
    for kind, store in tests.items():
        faces = faces_of(store, cell.sets, "test")
        if not len(faces):
            raise DataError(f"no {kind} test face was found")
        crops = Crops(store, model.preprocessing)
        logits = score(model.network, crops, plan_in_order(faces), machine)["joint"]
        logit_of = dict(zip(faces.rows.tolist(), logits.tolist(), strict=True))
        for data_set in cell.sets:
            members = faces_of(store, [data_set], "test").rows.tolist()
            labels = store.columns("name, group_name, synthetic", members)
            for row, (name, group, synthetic) in zip(members, labels, strict=True):
                label = CLASSES[synthetic]
                video = _video_of(name, group, label)
                rows.append(
                    [data_set.name, kind, name, video, group or video, label, logit_of[row]]
                )
    distributed.on_first(lambda: write_csv(path, SCORE_COLUMNS, rows))


def _video_of(name: str, group: str, label: str) -> str:
    """Frames are named VIDEO.mp4/FRAME. Failing that, a group's faces of one class are a video."""
    parent = PurePosixPath(name).parent
    if is_video(parent):
        return str(parent)
    return f"{group} {label}" if group else name


def _claim(note: Path, settings: dict[str, Any], outputs: Sequence[Path]) -> bool:
    """Note how `outputs` are made, refuse those made otherwise, and say if the first one exists."""
    wanted = json.loads(json.dumps({"format_version": RUN_VERSION, **settings}))

    def check_and_note() -> None:
        if note.exists() and any(path.exists() for path in outputs):
            earlier = json.loads(note.read_text(encoding="utf-8"))
            if changed := [key for key, value in wanted.items() if earlier.get(key) != value]:
                raise ValueError(
                    f"{note.parent} holds a run with other {', '.join(changed)}: use a new folder"
                )
        write_text(note, json.dumps(wanted, indent=1) + "\n")
        print(f"{outputs[0]}{' (finished)' * outputs[0].exists()}", file=sys.stderr)

    distributed.on_first(check_and_note)
    return outputs[0].exists()
