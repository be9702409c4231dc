"""The one training loop: `train` runs and resumes it, and `score` evaluates."""

import json
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from synthface import __version__
from synthface.files import replacing
from synthface.models.checkpoint import Checkpoint, read_plain_data
from synthface.models.network import Architecture, Network
from synthface.models.packed import for_prediction
from synthface.preprocessing import Preprocessing
from synthface.training import distributed
from synthface.training.augment import AUGMENTATIONS
from synthface.training.data import (
    Crops,
    Ints,
    Selection,
    equal_classes,
    in_batches,
    plan_epoch,
    plan_in_order,
    share_of,
)  # fmt: skip
from synthface.training.learner import Learner, loss_of
from synthface.training.manifest import DataError
from synthface.training.metrics import auc
from synthface.training.pretrained import load_pretrained
from synthface.training.recipe import Recipe
from synthface.training.store import Store

STATE_VERSION = 1


@dataclass(frozen=True)
class Machine:
    """How a run uses the computer. None of it is part of the recipe."""

    device: torch.device
    workers: int = 0
    save_every: float = 120.0  # Seconds between resumable states.


def new_model(recipe: Recipe, pretrained: Sequence[str] = ()) -> Checkpoint:
    """The untrained model that a recipe describes."""
    rgb, spectrum = (None if name == "none" else name for name in (recipe.rgb, recipe.spectrum))
    torch.manual_seed(recipe.seed)
    heads = "joint" if rgb and spectrum and recipe.loss == "bce" else "all"
    network = Network(Architecture(rgb, spectrum, recipe.squash, heads))
    preprocessing = Preprocessing(recipe.size, recipe.view, recipe.extent)
    return Checkpoint(
        network, preprocessing, provenance={"pretrained": load_pretrained(network, pretrained)}
    )


def as_predicted(network: Network, machine: Machine) -> Network:
    """A copy that computes as `Detector` does, which on a CPU is also much faster."""
    return for_prediction(network, machine.device)


@torch.no_grad()
def score(
    network: Network, crops: Crops, plan: Ints, machine: Machine, batch_size: int = 64
) -> dict[str, Tensor]:
    """Each head's logits for a plan, in its order. Under `torchrun` the processes share it."""
    network.eval().to(machine.device)
    share = np.array_split(plan, distributed.world_size())[distributed.rank()]
    batches = crops.load(in_batches(share, batch_size), machine.device, machine.workers)
    mine = [network(pixels) for pixels, _ in batches]
    mine = [{head: logits.cpu() for head, logits in batch.items()} for batch in mine]
    outputs = [batch for batches in distributed.gathered(mine) for batch in batches]
    return {head: torch.cat([batch[head] for batch in outputs]) for head in outputs[0]}


def train(
    model: Checkpoint,
    store: Store,
    training: Selection,
    validation: Selection,
    recipe: Recipe,
    folder: Path,
    machine: Machine,
) -> Checkpoint:
    """Train `model` in place, resuming from `folder`. The result is not yet calibrated."""
    for split, faces in ("train", training), ("val", validation):
        for label, name in enumerate(("real", "synthetic")):
            if label not in faces.synthetic:
                raise DataError(f"the {split} split has no {name} faces")
    if recipe.balance == "classes":
        validation = equal_classes(validation, recipe.seed)
    learner = Learner(model, recipe, machine.device)
    settings = recipe.training_settings | {"starting weights": model.provenance.get("pretrained")}
    identity = {"recipe": settings, "faces": store.fingerprint(training.rows)}
    state = _resume(folder / "state.pt", identity, learner)

    epoch_size = len(plan_epoch(training, recipe, 0))
    epoch_steps = math.ceil(epoch_size / recipe.batch_size)
    steps = recipe.epochs * epoch_steps
    rank, world = distributed.rank(), distributed.world_size()
    batches = (
        batch
        for epoch in range(recipe.epochs)
        for batch in in_batches(plan_epoch(training, recipe, epoch), recipe.batch_size)
    )
    shares = (share_of(batch, rank, world) for batch in batches)
    augmented = Crops(store, model.preprocessing, AUGMENTATIONS[recipe.augmentation])
    loader = augmented.load(islice(shares, state["step"], None), machine.device, machine.workers)

    bar = tqdm(
        loader, "train", steps, initial=state["step"], unit=" steps", disable=rank > 0 or None
    )
    loss_sum = torch.tensor(state["loss_sum"], device=machine.device)
    saved_at = time.monotonic()
    for step, (crops, labels) in enumerate(bar, state["step"]):
        count = min(recipe.batch_size, epoch_size - step % epoch_steps * recipe.batch_size)
        torch.manual_seed(hash((recipe.seed, step, rank)))
        weight = world / count if rank < count else 0.0
        loss_sum += learner.step(crops, labels, weight, (step + 0.5) / steps)

        epoch_over = (step + 1) % epoch_steps == 0
        if epoch_over:
            mean_loss = float(np.mean(distributed.gathered(loss_sum.item()))) / epoch_steps
            _end_epoch(state, model, store, validation, recipe, machine, mean_loss)
            loss_sum.zero_()
        if rank == 0 and (epoch_over or time.monotonic() - saved_at >= machine.save_every):
            state |= {name: part.state_dict() for name, part in learner.parts.items()}
            state |= {"step": step + 1, "loss_sum": loss_sum.item()}
            with replacing(folder / "state.pt") as file:
                torch.save(state, file)
            saved_at = time.monotonic()

    if recipe.keep == "best":
        model.network.load_state_dict(state["best"])
    provenance = model.provenance | {
        "synthface": __version__,
        "torch": str(torch.__version__),
        "recipe": asdict(recipe),
        "sources": store.count_sources(training.rows),
        "history": state["history"],
    }
    return Checkpoint(model.network.eval(), model.preprocessing, provenance=provenance)


def _resume(path: Path, identity: dict[str, Any], learner: Learner) -> dict[str, Any]:
    if not path.exists():
        return {"version": STATE_VERSION, "step": 0, "loss_sum": 0.0, "history": [], **identity}
    state = read_plain_data(path)
    if state.get("version") != STATE_VERSION:
        raise ValueError(f"{path} has format version {state.get('version')}, not {STATE_VERSION}")
    earlier = asdict(Recipe()) | state["recipe"]  # A newer setting's default changes nothing.
    changed = [name for name, value in identity["recipe"].items() if earlier.get(name) != value]
    changed += ["training faces"] * (state["faces"] != identity["faces"])
    if changed:
        raise ValueError(
            f"{path.parent} holds a run with other {', '.join(changed)}: use a new folder"
        )
    for name, part in learner.parts.items():
        part.load_state_dict(state[name])
    return state


def _end_epoch(
    state: dict[str, Any],
    model: Checkpoint,
    store: Store,
    validation: Selection,
    recipe: Recipe,
    machine: Machine,
    training_loss: float,
) -> None:
    if not math.isfinite(training_loss):
        raise ValueError("the loss is no longer finite: lower the learning rate")
    clean = Crops(store, model.preprocessing)
    logits = score(as_predicted(model.network, machine), clean, plan_in_order(validation), machine)
    labels = torch.from_numpy(validation.synthetic).float()
    entry = {
        "epoch": len(state["history"]) + 1,
        "train_loss": training_loss,
        "val_loss": loss_of(logits, labels, recipe).item() / len(labels),
        "val_auc": auc(labels, logits["joint"]),
    }
    best_so_far = all(entry["val_loss"] < earlier["val_loss"] for earlier in state["history"])
    if recipe.keep == "best" and best_so_far:
        weights = model.network.state_dict()
        state["best"] = {name: value.to("cpu", copy=True) for name, value in weights.items()}
    state["history"].append(entry)
    if distributed.rank() == 0:
        tqdm.write(json.dumps({name: round(value, 4) for name, value in entry.items()}), sys.stderr)
