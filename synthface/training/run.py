"""From prepared data to a calibrated checkpoint."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from synthface.models.checkpoint import Checkpoint
from synthface.training import distributed
from synthface.training.augment import reposted, unchanged
from synthface.training.calibrate import fit_calibration
from synthface.training.data import Crops, plan_in_order, select_for
from synthface.training.loop import Machine, new_model, score, train
from synthface.training.recipe import Recipe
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
    training, validation, _ = select_for(store, recipe)
    model = Checkpoint.load(init) if init else new_model(recipe, pretrained)
    model = train(model, store, training, validation, recipe, folder, machine)
    plan = plan_in_order(validation)
    logits = score(model.network, Crops(store, model.preprocessing), plan, machine)
    model.calibration = fit_calibration(logits, torch.from_numpy(plan[:, 1]))
    if distributed.rank() == 0:
        model.save(folder / "model.pt", compact=compact)
    return folder / "model.pt"
