"""Find the faces in labelled pictures and store them for training.

DATA is a folder with real/ and synthetic/ (or fake/) in it, a manifest, or a folder with paper 1's
train.csv, dev.csv and eval.csv. Run the command again to resume, or after DATA has changed.
"""

import argparse
from pathlib import Path

from synthface.cli.data_options import add_data, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument("--out", type=Path, required=True, help="folder for the prepared data")
    parser.add_argument("--task", help="use only the manifest rows with this task")
    parser.add_argument(
        "--eye-distance", type=int, default=96, help="reduce larger faces to this (default: 96)"
    )
    parser.add_argument("--quality", type=int, help="store JPEG of this quality, not lossless PNG")
    parser.add_argument("--workers", type=positive, help="processes (default: one for each core)")
    parser.add_argument(
        "--skip-unreadable", action="store_true", help="list unreadable files, but succeed"
    )
    parser.add_argument(
        "--drop-duplicates",
        action="store_true",
        help="keep a picture that is in several splits in the last only; drop one with both labels",
    )
    others = parser.add_mutually_exclusive_group()
    for flag, choice in ("--add", "keep"), ("--prune", "drop"):
        text = f"{choice} prepared pictures that DATA does not list"
        others.add_argument(flag, dest="unlisted", action="store_const", const=choice, help=text)


def run(args: argparse.Namespace) -> int:
    from synthface.training.manifest import CLASSES, SPLITS, matching, read_entries
    from synthface.training.prepare import Storage, prepare
    from synthface.training.tables import Table

    if args.out.resolve() == args.data.resolve():
        # Other commands would take DATA for prepared data, and miss later changes to it.
        raise ValueError("--out must be another folder than DATA")
    store = prepare(
        matching(read_entries(args.data, args.root), task=args.task),
        args.out,
        Storage(args.eye_distance, args.quality),
        workers=args.workers,
        skip_unreadable=args.skip_unreadable,
        unlisted=args.unlisted or "refuse",
        checked=True,
        without_duplicates=args.drop_duplicates,
    )
    counts = store.census()
    columns = (*SPLITS, "no face")
    rows: list[list[str | int]] = [
        [name, *(counts.get((label, column), 0) for column in columns)]
        for label, name in enumerate(CLASSES)
    ]
    print(Table(("label", *columns), rows).markdown(), end="")
    return 0
