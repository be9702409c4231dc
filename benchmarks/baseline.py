"""Fit the baseline: a linear head on every block of frozen DINOv2-small, on a recipe's faces.

    python benchmarks/baseline.py PREPARED --out baseline.pt [the data flags of `synthface train`]

The penalty is chosen on the held-out sources, and the result loads in `Detector`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from synthface.cli import options
from synthface.training.data import Crops, Selection, in_batches, plan_in_order, select_for
from synthface.training.loop import as_predicted, new_model
from synthface.training.metrics import auc
from synthface.training.recipe import RECIPES
from synthface.training.store import Store


def fit_logistic(features: Tensor, faces: Selection, penalty: float) -> tuple[Tensor, Tensor]:
    """Classes and sources are weighted as the recipe's sampler weights them."""
    labels = torch.from_numpy(faces.synthetic).to(features)
    weights = torch.from_numpy(faces.weights).to(features) / 2
    weight = features.new_zeros(features.shape[1], requires_grad=True)
    bias = features.new_zeros(1, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        logits = features @ weight + bias
        loss = F.binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")
        loss = loss + penalty * weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    return weight.detach(), bias.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options.add_training(parser)
    options.add_recipe(parser, ("per_source", "sources", "exclude", "pairs", "hold_out"))
    args = parser.parse_args()
    frozen = replace(RECIPES["dual_cmfl"], rgb="dinov2_small", spectrum="none")
    recipe = options.recipe_from(args, frozen)
    store, model = Store(args.data), new_model(recipe, args.pretrained)
    training, _, held_out = select_for(store, recipe)

    with options.machine_from(args) as machine:
        network, device = as_predicted(model.network, machine), machine.device

        @torch.no_grad()
        def embed(faces: Selection) -> Tensor:
            batches = in_batches(plan_in_order(faces), 8)
            loader = Crops(store, model.preprocessing).load(batches, device, machine.workers)
            branch = network.branches["rgb"]
            return torch.cat([branch(network.branch_input("rgb", x)).float() for x, _ in loader])

        features, unseen = embed(training), embed(held_out)
    mean, spread = features.mean(0), features.std(0)
    features, unseen = (features - mean) / spread, (unseen - mean) / spread
    fits = []
    for penalty in 1e-1, 1e-2, 1e-3, 1e-4:
        weight, bias = fit_logistic(features, training, penalty)
        fits.append((auc(held_out.synthetic, (unseen @ weight).cpu()), weight / spread, bias))
        print(f"penalty {penalty:g}: held-out AUC {fits[-1][0]:.4f}")
    _, weight, bias = max(fits, key=lambda fit: fit[0])
    head = {"weight": weight[None], "bias": bias - mean @ weight}
    model.network.heads["rgb"].load_state_dict(head)
    model.save(args.out)


if __name__ == "__main__":
    main()
