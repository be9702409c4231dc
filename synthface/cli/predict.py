"""Tell whether the faces in pictures are synthetic."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from synthface.cli import options
from synthface.folders import walk
from synthface.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders")
    parser.add_argument("--model", default="dual_cmfl", help="a shipped model or a checkpoint")
    parser.add_argument("--format", choices=("table", "jsonl"), default="table")
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    from synthface.detector import Detector

    detector = Detector.load(args.model, args.device)
    paths = [file for path in args.inputs for file in (walk(path) if path.is_dir() else [path])]
    failed = False
    for path, result in zip(paths, detector.predict_many(paths), strict=True):
        failed |= result.verdict == "error"
        if args.format == "jsonl":
            print(json.dumps({"path": str(path), **asdict(result)}))
        else:
            score = "-" if result.p_synthetic is None else f"{result.p_synthetic:.3f}"
            print(f"{result.verdict:<10} {score:>5}  {printable(result.error or str(path))}")
    return int(failed)
