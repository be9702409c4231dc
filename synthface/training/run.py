"""From prepared data to a calibrated checkpoint."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from synthface.calibration import Calibration
from synthface.models.checkpoint import Checkpoint
from synthface.training import distributed
from synthface.training.augment import AUGMENTATIONS, unchanged
from synthface.training.calibrate import fit_calibration
from synthface.training.data import Crops, plan_in_order, select_for
from synthface.training.loop import Machine, as_predicted, new_model, score, train
from synthface.training.pairs import Forger, add_pairs, self_blend
from synthface.training.recipe import Recipe
from synthface.training.reconstruct import Reconstruct
from synthface.training.store import Store


def train_and_calibrate(
    store: Store,
    recipe: Recipe,
    folder: Path,
    machine: Machine,
    *,
    init: str | None = None,
    pretrained: Sequence[str] = (),
    compact: bool = False,
) -> Path:
    """Train by `recipe`, from `init` if given, and return the path of the finished model."""
    path = folder / "model.pt"
    if path.exists() and not (folder / "state.pt").exists():
        raise FileExistsError(f"{path} belongs to a run that cannot be resumed: use a new folder")
    model, recipe = _fine_tuned(init, recipe) if init else (new_model(recipe, pretrained), recipe)
    if recipe.pairs != "none":
        forge: Forger = partial(map, self_blend)
        if recipe.pairs == "sd-vae":
            forge = Reconstruct(machine.device)
        distributed.on_first(lambda: add_pairs(store, recipe, forge))

    training, validation, _ = select_for(store, recipe)
    model = train(model, store, training, validation, recipe, folder, machine)
    if compact:  # Calibrate the rounded weights, since those are the ones that will be used.
        rounded = folder / f".rounded{distributed.rank()}.pt"
        model.save(rounded, compact=True)
        model = Checkpoint.load(rounded)
        rounded.unlink()
    model.calibration = calibration_for(model, store, recipe, machine)
    if distributed.rank() == 0:
        model.save(path, compact=compact)
    return path


def _fine_tuned(init: str, recipe: Recipe) -> tuple[Checkpoint, Recipe]:
    """The model to start from, and the recipe with that model's shape."""
    model = Checkpoint.load(init)
    shape, crop = model.network.architecture, model.preprocessing
    if shape.heads == "branches":
        raise ValueError(f"{init} is a fusion of two models: fine-tune each of them")
    model.provenance = {
        "pretrained": dict.fromkeys(shape.branches, Path(init).name),
        "parent": model.provenance,
    }
    return model, replace(
        recipe,
        rgb=shape.rgb or "none",
        spectrum=shape.spectrum or "none",
        squash=shape.squash,
        loss="bce" if shape.heads == "joint" else "cmfl",
        size=crop.size,
        view=crop.view,
        extent=crop.extent,
    )


def calibration_for(
    model: Checkpoint, store: Store, recipe: Recipe, machine: Machine
) -> Calibration:
    """Fit on the validation split and the held-out sources, each both clean and augmented."""
    plans = [plan_in_order(faces) for faces in select_for(store, recipe)[1:] if len(faces)]
    network = as_predicted(model.network, machine)
    logits, labels = [], []
    for plan in plans:
        for augment in unchanged, AUGMENTATIONS[recipe.augmentation]:
            crops = Crops(store, model.preprocessing, augment)
            logits.append(score(network, crops, plan, machine))
            labels.append(torch.from_numpy(plan[:, 1]))
    calibration = fit_calibration(
        {head: torch.cat([part[head] for part in logits]) for head in logits[0]},
        torch.cat(labels),
        recipe.false_alarms,
        torch.repeat_interleave(torch.tensor([len(part) for part in labels])),
    )
    return replace(
        calibration, min_eye_distance=recipe.min_eye_distance, min_sharpness=recipe.min_sharpness
    )
