"""Train a model on labelled pictures, and calibrate it.

DATA is the output of `synthface prepare`, or anything that it reads.
It writes RUN/model.pt, which `Detector.load` opens. Run the same command again to resume.
"""

import argparse
from pathlib import Path

from synthface.cli import options
from synthface.cli.data_options import add_data
from synthface.training.recipe import RECIPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="folder of the run")
    parser.add_argument("--recipe", choices=RECIPES, default="dual_cmfl", help="default: dual_cmfl")
    parser.add_argument("--init", metavar="MODEL", help="fine-tune a shipped model or a checkpoint")
    parser.add_argument("--compact", action="store_true", help="store 8-bit weights, 4x smaller")
    options.add_training(parser)
    options.add_recipe(parser)


def run(args: argparse.Namespace) -> int:
    from synthface.training.prepare import prepared
    from synthface.training.run import train_and_calibrate

    recipe = options.recipe_from(args, RECIPES[args.recipe])
    with options.machine_from(args) as machine:
        path = train_and_calibrate(
            prepared(args.data, args.out / "prepared", root=args.root), recipe, args.out, machine,
            init=args.init, pretrained=args.pretrained, compact=args.compact,
        )  # fmt: skip
    print(path)
    return 0
