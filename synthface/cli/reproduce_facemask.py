"""Paper 2: train a baseline, face-patch and face-crop, and test them under facemasks.

DATA is FaceForensics++, Celeb-DF v2, FakeAVCeleb or DFDC as downloaded, or a folder of several.
It may also be labelled pictures with a test split, or prepared data. Defaults are the paper's.
Run the same command again to resume.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from synthface.cli import options
from synthface.training.recipe import Recipe

if TYPE_CHECKING:
    from synthface.training.store import Store

PAPER = Recipe(
    spectrum="none", squash=False, loss="bce", size=128, balance="sources", epochs=50,
    learning_rate=1e-3, weight_decay=0.0,
)  # fmt: skip
_BACKBONES = ("xception", "efficientnet_b0", "resnet18", "meso_inception4")
_STEPS = ("mask", "train", "test", "report")
_SETTINGS = (
    "size", "per_source", "epochs", "epoch_size", "batch_size", "learning_rate", "schedule",
    "mixed_precision", "seed",
)  # fmt: skip


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("--out", type=Path, required=True, metavar="RUN", help="folder of the run")
    add(
        "--backbones",
        nargs="+",
        default=_BACKBONES,
        metavar="NAME",
        help=f"default: {' '.join(_BACKBONES)}; --pretrained takes a source for each but MesoNet",
    )
    add("--data-sets", nargs="+", default=(), metavar="NAME", help="use only these data sets")
    add("--together", action="store_true", help="train on all data sets at once, not on each")
    add("--test", type=Path, metavar="PREPARED", help="take the test split from here, not DATA")
    add("--masked", type=Path, metavar="FOLDER", help="masked test faces (default: RUN/masked)")
    add("--steps", nargs="+", choices=_STEPS, default=_STEPS, help="default: all")

    add = parser.add_argument_group("data sets of videos").add_argument
    add("--compression", default="c40", help="version of FaceForensics++ (default: c40)")
    add("--videos", type=int, default=750, help="most videos of a class and split (default: 750)")
    add("--runs", type=int, default=16, help="runs of 5 frames from a video (default: 16)")
    add("--skip-unreadable", action="store_true", help="list unreadable videos, but go on")
    options.add_training(parser)
    options.add_recipe(parser, _SETTINGS)


def run(args: argparse.Namespace) -> int:
    from synthface.models.backbones import find_backbone
    from synthface.training import distributed, facemask
    from synthface.training.facemask_report import write_report
    from synthface.training.masked_faces import mask_test_faces, open_masked
    from synthface.training.store import Store

    recipe = options.recipe_from(args, PAPER)
    for backbone in args.backbones:  # Before hours of preparing.
        find_backbone(backbone)
    masked = args.masked or args.out / "masked"
    with options.machine_from(args) as machine:
        store = _prepared(args)
        bare = Store(args.test) if args.test else store
        sets = facemask.data_sets(store, args.data_sets)
        facemask.check_splits(store, bare, sets)
        cells = facemask.plan_cells(
            sets, args.backbones, recipe, args.out,
            together=args.together, pretrained=args.pretrained,
        )  # fmt: skip
        if "mask" in args.steps:
            distributed.on_first(lambda: mask_test_faces(bare, masked))
        if "test" in args.steps:
            tests = {"masked": open_masked(bare, masked), "bare": bare}
        for cell in cells:
            if "train" in args.steps:
                facemask.train_cell(cell, store, machine)
            if "test" in args.steps:
                facemask.score_cell(cell, tests, machine)
        if "report" in args.steps and distributed.rank() == 0:
            print(write_report(cells, bare, open_masked(bare, masked), args.out), end="")
    return 0


def _prepared(args: argparse.Namespace) -> "Store":
    from synthface.training import distributed
    from synthface.training.prepare import prepared
    from synthface.training.store import Store
    from synthface.training.video_faces import prepare_videos
    from synthface.training.video_sets import at_most, find_videos

    if args.videos < 1:
        raise ValueError(f"--videos must be at least 1, got {args.videos}")
    folder = args.out / "prepared"
    videos = find_videos(args.data, args.compression)
    if not videos:
        return prepared(args.data, folder)
    distributed.on_first(
        lambda: prepare_videos(
            at_most(videos, args.videos),
            folder,
            runs=args.runs,
            skip_unreadable=args.skip_unreadable,
        )
    )
    return Store(folder)
