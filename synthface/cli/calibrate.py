"""Fit the threshold for "synthetic" to a false-alarm rate, on your own real photos.

It writes a checkpoint for `predict --model`. Probabilities stay as they are; only verdicts change.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from synthface.calibration import sigmoid
from synthface.cli import options, outputs, startup
from synthface.results import Result
from synthface.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photos", nargs="+", metavar="REAL", help="files or folders of real photos")
    parser.add_argument(
        "--false-alarms",
        type=share,
        default=0.01,
        metavar="RATE",
        help="the share of real photos to call synthetic, as 0.01 or 1%% (the default)",
    )
    outputs.add_model_and_out(parser, "the checkpoint to write")
    options.add_device(parser)


def share(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def run(args: argparse.Namespace) -> int:
    outputs.check_out(args)
    for path in map(Path, args.photos):
        if not path.exists():
            raise ValueError(f"{path} does not exist")
        for fakes in path / "synthetic", path / "fake":
            if fakes.is_dir():
                raise ValueError(f"every photo must be real, but there is a folder {fakes}")
    startup.import_torch()
    from tqdm import tqdm

    from synthface.bulk import files_in
    from synthface.detector import Detector
    from synthface.training.site_threshold import fit_to_site, require_enough

    paths = list(files_in(args.photos))
    require_enough(len(paths), args.false_alarms)
    detector = Detector.load(args.model, args.device)
    results = tqdm(detector.predict_many(paths), total=len(paths), unit="photo", disable=None)
    fit = fit_to_site(detector.checkpoint, _naming_errors(results), args.false_alarms)
    fit.checkpoint.save(args.out)

    old, new = (
        sigmoid(c.calibration.synthetic_above) for c in (detector.checkpoint, fit.checkpoint)
    )
    print(f"Used {fit.photos:,} of {len(paths):,} files: different photos with a face to judge.")
    print(f"Before: synthetic above {old:.4f}, which flags {fit.alarms_before:,} of them.")
    print(f"After:  synthetic above {new:.4f}, which flags {fit.alarms_after:,} of them.")
    print(f"Wrote {args.out}")
    return 0


def _naming_errors(results: Iterable[Result]) -> Iterator[Result]:
    for result in results:
        if result.error:
            print(f"Skipped {printable(result.error)}", file=sys.stderr)
        yield result
