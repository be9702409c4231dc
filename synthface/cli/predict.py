"""Tell whether the faces in pictures and videos are synthetic.

  synthface predict photo.jpg --report photo.html
  synthface predict uploads/ --out results.csv --resume
  find . -name '*.jpg' | synthface predict - --format jsonl

Exit codes: 0 every file was judged, whatever the verdicts; 1 some could not be read, and have an
"error" row; 2 the run failed; 130 it was interrupted.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from synthface.cli import options, startup

if TYPE_CHECKING:
    from synthface.records import Record
    from synthface.report import Report

_EXIT_UNREADABLE = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="INPUT", help="files, folders, or - for paths on stdin")
    add("--list", action="append", default=[], metavar="FILE", help="a file with one path a line")
    add(
        "--model",
        action="append",
        help="dual_cmfl (the default), face_crop or a checkpoint; repeat it to use several",
    )
    add(
        "--format",
        choices=("table", "csv", "jsonl"),
        help="default: a table; with --out, csv for a .csv file and else jsonl",
    )
    add("-o", "--out", type=Path, metavar="FILE", help="write the results here, not to stdout")
    add("--report", type=Path, metavar="HTML", help="also write a page that explains the verdicts")
    add(
        "--report-limit",
        type=int,
        default=40,
        metavar="N",
        help="illustrate the N most suspicious files, at about a second a face (default: 40)",
    )
    existing = parser.add_mutually_exclusive_group().add_argument
    existing("--resume", action="store_true", help="add to --out the inputs that it lacks")
    existing("--overwrite", action="store_true", help="replace --out and --report if they exist")
    add("--thorough", action="store_true", help="also look for tiny faces beside large ones")
    add("--float32", action="store_true", help="do without the CPU's 16-bit products")
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    args.model = list(dict.fromkeys(args.model or ["dual_cmfl"]))
    startup.import_torch()
    from synthface import ranks

    if ranks.is_first():
        _check(args)
    from synthface.bulk import screen
    from synthface.detector import Detector
    from synthface.report import Report

    device = ranks.own_device(args.device)
    detectors = [
        Detector.load(model, device, thorough=args.thorough, float32=args.float32)
        for model in args.model
    ]
    work = partial(screen, args.model, detectors)
    if not ranks.is_first():
        ranks.assist(work)
        return 0
    report = Report(dict(zip(args.model, detectors, strict=True)), args.report_limit)
    with ranks.shared(work) as shared_work:
        _write_results(args, shared_work, report)
    verdicts = report.verdicts
    if not verdicts:
        raise ValueError("found no files to judge")
    if args.report:
        report.write(args.report)
    if args.out or verdicts["error"] or (sys.stderr.isatty() and verdicts.total() > 1):
        print(_summary(verdicts), file=sys.stderr)
    return _EXIT_UNREADABLE if verdicts["error"] else 0


def _check(args: argparse.Namespace) -> None:
    from synthface.report_page import is_report

    if not args.inputs and not args.list:
        raise ValueError("name a file or a folder, or give --list")
    if args.resume and not args.out:
        raise ValueError("--resume needs --out, the file to add to")
    if args.report_limit < 0:
        raise ValueError("--report-limit cannot be negative")
    named = [*args.inputs, *args.list, *args.model]
    outputs = [path for path in (args.out, args.report) if path]
    for path in outputs:
        if sum(Path(other).resolve() == path.resolve() for other in (*named, *outputs)) > 1:
            raise ValueError(f"{path} is named twice, and would be written over")
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a file")
    for path in args.list:
        if path != "-" and not Path(path).exists():
            raise ValueError(f"the list {path} does not exist")
    has_results = args.out and args.out.exists() and args.out.stat().st_size
    if has_results and not (args.resume or args.overwrite):
        raise ValueError(f"{args.out} exists: add --resume to go on with it, or --overwrite")
    replaceable = args.overwrite or (args.resume and args.report and is_report(args.report))
    if args.report and args.report.exists() and not replaceable:
        raise ValueError(f"{args.report} exists: choose another name, or add --overwrite")


def _write_results(
    args: argparse.Namespace,
    work: Callable[[Iterable[str]], Iterator["Record"]],
    report: "Report",
) -> None:
    from tqdm import tqdm

    from synthface.records import FORMATS
    from synthface.results_file import Done, open_results, recover

    by_name = "csv" if args.out and args.out.suffix.lower() == ".csv" else "jsonl"
    layout = FORMATS[args.format or (by_name if args.out else "table")](args.model)
    with open_results(args.out) if args.out else nullcontext() as file:
        paths, is_new = _paths(args), True
        if file and args.resume:
            done = Done()
            for record in recover(file, layout, args.model):
                done.add(record["path"])
                report.add(record)
            paths, is_new = done.others(paths), not file.tell()
        # Rows that scroll by on a terminal are progress enough.
        show_bar = sys.stderr.isatty() and (file or not sys.stdout.isatty())
        total = _count(args) if show_bar else None
        start = report.verdicts.total()
        for record in tqdm(
            work(paths), total=total, initial=start, unit="file", leave=False, disable=not show_bar
        ):
            if file and is_new:  # Old results go only once there are new ones.
                file.truncate(0)
            _emit((layout.header if is_new else "") + layout.line(record), file)
            is_new = False
            report.add(record)


def _emit(text: str, file: IO[bytes] | None) -> None:
    from synthface.records import encode

    if file := file or getattr(sys.stdout, "buffer", None):
        file.write(encode(text))
        file.flush()
    else:  # A notebook's standard output takes only text.
        print(text, end="")


def _paths(args: argparse.Namespace) -> Iterator[str]:
    from synthface.bulk import files_in, listed

    def named() -> Iterator[str]:
        for name in args.inputs:
            yield from listed(sys.stdin.buffer) if name == "-" else [name]
        for name in args.list:
            with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
                yield from listed(file)

    return files_in(named(), without=filter(None, (args.out, args.report)))


def _count(args: argparse.Namespace) -> int | None:
    """How many files there are, unless a list comes through a pipe and can be read only once."""
    if "-" in args.inputs or not all(Path(name).is_file() for name in args.list):
        return None
    return sum(1 for _ in _paths(args))


def _summary(verdicts: Counter[str]) -> str:
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts.most_common())
    return f"Judged {verdicts.total():,}: {counts}"
