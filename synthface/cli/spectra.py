"""Draw the mean high-pass spectrum of each folder's faces, side by side.

A generator's upsampling shows as a grid of peaks. So does JPEG, at multiples of 1/8.
"""

import argparse
import os
from pathlib import Path

from synthface.cli.data_options import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--out", type=Path, default=Path("spectra.png"), help="PNG, PDF or SVG (%(default)s)"
    )
    parser.add_argument(
        "--count", type=positive, default=1000, help="pictures from each folder (default: 1000)"
    )
    parser.add_argument("--size", type=int, default=224, help="side of a crop (default: 224)")
    parser.add_argument(
        "--native",
        action="store_true",
        help="take each picture's middle, unresampled, in place of its aligned face",
    )


def run(args: argparse.Namespace) -> int:
    from synthface.extras import require
    from synthface.text import printable
    from synthface.training.spectra import plot_spectra, spectrum_of_folder

    require("matplotlib", "plot", "drawing spectra")
    if args.out.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--out must end in .png, .pdf or .svg, got {args.out}")
    for folder in args.folders:
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder")
    paths = [os.path.abspath(folder) for folder in args.folders]
    shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [os.path.relpath(path, shared) for path in paths]
    spectra = {
        printable(name): spectrum_of_folder(folder, args.count, args.size, native=args.native)
        for name, folder in zip(names, args.folders, strict=True)
    }
    plot_spectra(spectra, args.out)
    print(args.out)
    return 0
