"""Paper 1: train five models under two protocols, and write its table and figures.

DATA is a folder with real/ and synthetic/GENERATOR/ in it, a manifest, a folder with the authors'
train.csv, dev.csv and eval.csv, or prepared data. Each generator is trained on in turn and tested
against the others. Defaults are the paper's. Run the same command again to resume.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from synthface.cli import options
from synthface.cli.data_options import add_data, positive
from synthface.training.recipe import Recipe

_SETTINGS = (
    "squash", "alpha", "gamma", "lam", "size", "extent", "epochs", "batch_size", "learning_rate",
    "weight_decay", "mixed_precision", "seed",
)  # fmt: skip
_MODELS = ("rgb", "dft", "fusion", "dual_bce", "dual_cmfl")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="folder of the run")
    parser.add_argument("--backbone", default=Recipe.rgb, help="default: %(default)s")
    parser.add_argument(
        "--counts",
        nargs=3,
        type=positive,
        metavar=("TRAIN", "VAL", "TEST"),
        help="pictures of each class; with fewer, the parts shrink alike "
        "(default: the data's own splits if it has real test pictures, else 35000 15000 20000)",
    )
    for flag, text in (
        ("--generators", "use only these generators"),
        ("--sources", "use only these sources, for both classes"),
        ("--train-on", "train on only these of the generators"),
    ):
        parser.add_argument(flag, nargs="+", default=(), metavar="NAME", help=text)
    for flag, names in ("--models", _MODELS), ("--protocols", ("I", "II")):
        parser.add_argument(flag, nargs="+", choices=names, default=names, help="default: all")
    options.add_training(parser)
    options.add_recipe(parser, _SETTINGS)


def run(args: argparse.Namespace) -> int:
    from synthface.extras import require
    from synthface.models.backbones import find_backbone
    from synthface.training import distributed
    from synthface.training.cross_modal import run_grid
    from synthface.training.cross_modal_report import write_report
    from synthface.training.cross_modal_splits import leave_one_out
    from synthface.training.prepare import prepared

    # Fail now, not after hours of work.
    require("matplotlib", "plot", "drawing the paper's figures")
    find_backbone(args.backbone)
    recipe = replace(options.recipe_from(args, Recipe()), rgb=args.backbone, spectrum=args.backbone)
    with options.machine_from(args) as machine:
        store = prepared(args.data, args.out / "prepared", root=args.root)
        folds = leave_one_out(store, args.counts, args.generators, args.sources, args.train_on)
        run_grid(
            store, folds, recipe, args.out, machine,
            models=args.models, protocols=args.protocols, pretrained=args.pretrained,
        )  # fmt: skip
        first = distributed.rank() == 0
    if first:
        print(write_report(args.out, store, folds, recipe), end="")
    return 0
