"""Find the faces in labelled pictures and store them for training.

DATA is a manifest, or a folder with real/ and synthetic/ (or fake/) in it.
Run the command again to resume, or to add pictures.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, required=True, help="folder for the prepared data")
    parser.add_argument("--task", help="use only the manifest rows with this task")
    parser.add_argument(
        "--eye-distance", type=int, default=96, help="reduce larger faces to this (default: 96)"
    )
    parser.add_argument("--quality", type=int, help="store JPEG of this quality, not lossless PNG")
    parser.add_argument("--workers", type=int, help="processes (default: one for each core)")
    parser.add_argument(
        "--skip-unreadable", action="store_true", help="list unreadable files, but succeed"
    )


def run(args: argparse.Namespace) -> int:
    from synthface.training.manifest import read_entries
    from synthface.training.prepare import Storage, prepare

    entries = (entry for entry in read_entries(args.data) if args.task in (None, entry.task))
    storage = Storage(args.eye_distance, args.quality)
    prepare(entries, args.out, storage, workers=args.workers, skip_unreadable=args.skip_unreadable)
    return 0
