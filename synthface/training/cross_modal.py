"""Paper 1: five models, two protocols, each generator in turn.

    synthface reproduce cross-modal DATA --out RUN
    torchrun --nproc-per-node 4 -m synthface reproduce cross-modal DATA --out RUN

M. Ibsen, C. Rathgeb, S. Marcel and C. Busch, "Multi-Channel Cross Modal Detection of Synthetic
Face Images", IWBF 2024.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import torch

from synthface.models.checkpoint import Checkpoint, network_with
from synthface.training import distributed
from synthface.training.augment import Augmentation, blur_jpeg, unchanged
from synthface.training.calibrate import fit_calibration
from synthface.training.cross_modal_splits import Fold
from synthface.training.data import Crops, Ints, Selection, plan_in_order
from synthface.training.loop import Machine, new_model, score, train
from synthface.training.manifest import CLASSES
from synthface.training.recipe import Recipe
from synthface.training.store import Store
from synthface.training.tables import write_csv, write_text

RUN_VERSION = 1

# How each model differs from the paper's recipe. "fusion" is not trained: it joins the first two.
MODELS: dict[str, dict[str, Any]] = {
    "rgb": {"spectrum": "none", "loss": "bce"},
    "dft": {"rgb": "none", "loss": "bce"},
    "fusion": {},
    "dual_bce": {"loss": "bce"},
    "dual_cmfl": {"loss": "cmfl"},
}
TRAINING_AUGMENTATION = {"I": "flip", "II": "blur_jpeg"}
TESTS: dict[str, dict[str, Augmentation]] = {
    "I": {"I": unchanged},
    "II": {"II (no aug.)": unchanged, "II (with aug.)": blur_jpeg},
}
CELL_PREFIX = "trained_on_"


def run_grid(
    store: Store,
    folds: Sequence[Fold],
    base: Recipe,
    out: Path,
    machine: Machine,
    *,
    models: Sequence[str] = tuple(MODELS),
    protocols: Sequence[str] = tuple(TESTS),
    pretrained: Sequence[str] = (),
) -> None:
    """Train and score every cell that `out` does not hold yet."""
    wanted = {*models, *(("rgb", "dft") if "fusion" in models else ())}
    cells = list(product(folds, sorted(set(protocols)), filter(wanted.__contains__, MODELS)))
    distributed.on_first(lambda: _claim(out, store, folds, base, pretrained))
    for number, (fold, protocol, name) in enumerate(cells, 1):
        cell = out / (CELL_PREFIX + quote(fold.generator, safe="")) / protocol / name
        finished = (cell / "scores.csv").exists() and (cell / "model.pt").exists()
        if distributed.rank() == 0:
            print(f"[{number}/{len(cells)}] {cell}{' (finished)' * finished}", file=sys.stderr)
        if finished:
            continue
        if name == "fusion":
            model = fuse(*(Checkpoint.load(cell.parent / n / "model.pt") for n in ("rgb", "dft")))
        else:
            recipe = replace(base, augmentation=TRAINING_AUGMENTATION[protocol], **MODELS[name])
            model = new_model(recipe, pretrained)
            model = train(model, store, fold.training, fold.validation, recipe, cell, machine)
        _calibrate_and_test(model, store, fold, protocol, cell, machine)


def fuse(rgb: Checkpoint, dft: Checkpoint) -> Checkpoint:
    """One model whose score is the mean of two one-branch models' probabilities."""
    spectrum = dft.network.architecture.spectrum
    architecture = replace(rgb.network.architecture, spectrum=spectrum, heads="branches")
    network = network_with(architecture, {**rgb.network.state_dict(), **dft.network.state_dict()})
    provenance = {"fusion_of": [rgb.provenance, dft.provenance]}
    return Checkpoint(network, rgb.preprocessing, provenance=provenance)


def identity_seeds(store: Store, faces: Selection) -> Ints:
    """A seed from each picture's pixels, so that nothing else decides its test augmentation."""
    return np.array([int(digest[:15], 16) for (digest,) in store.columns("digest", faces.rows)])


def _calibrate_and_test(
    model: Checkpoint, store: Store, fold: Fold, protocol: str, cell: Path, machine: Machine
) -> None:
    clean = Crops(store, model.preprocessing)
    logits = score(model.network, clean, plan_in_order(fold.validation), machine)
    model.calibration = fit_calibration(logits, torch.from_numpy(fold.validation.synthetic))

    plan = plan_in_order(fold.test, identity_seeds(store, fold.test))
    columns = [
        score(model.network, Crops(store, model.preprocessing, augment), plan, machine)["joint"]
        for augment in TESTS[protocol].values()
    ]

    def save() -> None:
        model.save(cell / "model.pt")
        labels = store.columns("name, synthetic, generator", fold.test.rows)
        rows = (
            [name, CLASSES[synthetic], generator, *values]
            for (name, synthetic, generator), values in zip(
                labels, torch.stack(columns, 1).tolist(), strict=True
            )
        )
        header = ["path", "label", "generator", *(f"logit {test}" for test in TESTS[protocol])]
        write_csv(cell / "scores.csv", header, rows)
        (cell / "state.pt").unlink(missing_ok=True)

    distributed.on_first(save)


def _claim(
    out: Path, store: Store, folds: Sequence[Fold], base: Recipe, pretrained: Sequence[str]
) -> None:
    """Note what this run is, and refuse to mix its cells with another's."""
    settings = {"format_version": RUN_VERSION, **asdict(base), "pretrained": pretrained}
    for fold in folds:
        splits = fold.training, fold.validation, fold.test
        settings[f"faces for {fold.generator}"] = [store.fingerprint(part.rows) for part in splits]
    settings = json.loads(json.dumps(settings))
    path = out / "run.json"
    # A start that failed before its first step, as for want of weights, binds nothing.
    begun = path.exists() and any(out.glob(f"{CELL_PREFIX}*/*/*/*.pt"))
    earlier = json.loads(path.read_text(encoding="utf-8")) if begun else {}
    if changed := [name for name, value in settings.items() if earlier.get(name, value) != value]:
        raise ValueError(f"{out} holds a run with other {', '.join(changed)}: use a new folder")
    write_text(path, json.dumps(earlier | settings, indent=1) + "\n")
