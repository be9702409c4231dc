"""Options of the subcommands that turn one model into a new file."""

import argparse
from pathlib import Path


def add_model_and_out(parser: argparse.ArgumentParser, out_help: str) -> None:
    parser.add_argument(
        "--model", default="dual_cmfl", help="a shipped model or a checkpoint (default: dual_cmfl)"
    )
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="FILE", help=out_help)
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")


def check_out(args: argparse.Namespace) -> None:
    if args.out.is_dir():
        raise ValueError(f"{args.out} is a folder; --out names a file")
    if args.out.exists() and not args.overwrite:
        raise ValueError(f"{args.out} exists: choose another name, or add --overwrite")
