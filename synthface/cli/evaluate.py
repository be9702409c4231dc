"""Measure a model on labelled pictures, overall and for each generator and source.

DATA is a folder with real/ and synthetic/ (or fake/) in it, a manifest, one of paper 1's protocol
files, or prepared data. A picture in which no face is found counts with a score of 0.5.
"""

import argparse
from importlib.util import find_spec
from pathlib import Path

from synthface.cli import options
from synthface.cli.data_options import add_data


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    parser.add_argument("--model", default="dual_cmfl", help="a shipped model or a checkpoint")
    parser.add_argument("--split", choices=("train", "val", "test"), help="use only this split")
    parser.add_argument("--task", help="use only the manifest rows with this task")
    parser.add_argument(
        "--out", type=Path, help="folder for each picture's score, the tables and the ROC curves"
    )
    parser.add_argument(
        "--skip-unreadable", action="store_true", help="list unreadable files, but succeed"
    )
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    from synthface.detector import Detector
    from synthface.training.evaluate import Evaluation, judge, write_scores
    from synthface.training.manifest import DataError, warn

    detector = Detector.load(args.model, args.device)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    judged = judge(
        detector, args.data,
        root=args.root, split=args.split, task=args.task, allow_missing=args.skip_unreadable,
    )  # fmt: skip
    if args.out:
        (args.out / "roc.png").unlink(missing_ok=True)  # It would show an earlier run.
        write_scores(judged, args.out / "scores.csv")
    errors = [one.error for one in judged if one.error]
    for error in errors:
        warn(f"left out {error}")

    evaluation = Evaluation(judged)
    tables = {"metrics": evaluation.metrics(), "verdicts": evaluation.verdict_rates()}
    print(*(table.markdown() for table in tables.values() if table.rows), sep="\n", end="")
    if not evaluation.has_both_classes:
        warn("the pictures are all of one class, so there is no AUC, D-EER or ROC curve")
    if args.out:
        for name, table in tables.items():
            table.write(args.out / name)
        if not find_spec("matplotlib"):
            warn('roc.png needs matplotlib: in your clone of synthface, run pip install ".[plot]"')
        elif evaluation.has_both_classes:
            evaluation.plot(args.out / "roc.png")
    if errors and not args.skip_unreadable:
        raise DataError(
            f"{len(errors)} of {len(judged)} files are unreadable, and the figures leave them "
            "out: mend them, or pass --skip-unreadable"
        )
    return 0
