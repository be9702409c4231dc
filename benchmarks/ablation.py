"""Train variants of a recipe on the same batches, and score each on the held-out sources.

    python benchmarks/ablation.py PREPARED --out RUN --hold-out SOURCE ... \\
        --variant="" --variant="--loss bce" --variant="--spectrum none" --variant="--rgb none"

A variant may change the network, loss and optimizer; the data settings are shared.
"""

import argparse
import shlex
from pathlib import Path

import numpy as np

from synthface.cli import options
from synthface.training.augment import AUGMENTATIONS, reposted, unchanged
from synthface.training.data import Crops, in_batches, plan_epoch, plan_in_order, select_for
from synthface.training.learner import Learner
from synthface.training.loop import as_predicted, new_model, score
from synthface.training.metrics import auc
from synthface.training.recipe import RECIPES
from synthface.training.store import Store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", choices=RECIPES, default="dual_cmfl")
    parser.add_argument("--variant", action="append", required=True)
    options.add_training(parser)
    options.add_recipe(parser)
    args = parser.parse_args()
    changes = argparse.ArgumentParser()
    options.add_recipe(changes)
    base = options.recipe_from(args, RECIPES[args.recipe])
    recipes = [options.recipe_from(changes.parse_args(shlex.split(v)), base) for v in args.variant]

    store = Store(args.data)
    training, validation, held_out = select_for(store, base)
    models = [new_model(recipe, args.pretrained) for recipe in recipes]
    preprocessing = models[0].preprocessing
    with options.machine_from(args) as machine:
        learners = [Learner(*pair, machine.device) for pair in zip(models, recipes, strict=True)]
        plan = np.concatenate([plan_epoch(training, base, epoch) for epoch in range(base.epochs)])
        batches = list(in_batches(plan, base.batch_size))
        crops = Crops(store, preprocessing, AUGMENTATIONS[base.augmentation])
        for step, (pixels, labels) in enumerate(
            crops.load(batches, machine.device, machine.workers)
        ):
            for learner in learners:
                learner.step(pixels, labels, 1 / len(labels), (step + 0.5) / len(batches))

        plan = plan_in_order(held_out if base.hold_out else validation)
        networks = [as_predicted(model.network, machine) for model in models]
        scores = {}
        for condition, augment in ("clean", unchanged), ("reposted", reposted):
            crops = Crops(store, preprocessing, augment)
            heads = (score(network, crops, plan, machine, 8) for network in networks)
            scores[condition] = np.array([logits["joint"].tolist() for logits in heads])

    args.out.mkdir(parents=True, exist_ok=True)
    np.savez(args.out / "scores.npz", rows=plan[:, 0], variants=args.variant, **scores)
    for index, model in enumerate(models):
        model.save(args.out / f"variant{index}.pt", compact=True)
    for index, variant in enumerate(args.variant):
        areas = (f"{name} {auc(plan[:, 1], rows[index]):.4f}" for name, rows in scores.items())
        print(f"AUC {', '.join(areas)}: {variant or 'the recipe as it is'}")


if __name__ == "__main__":
    main()
