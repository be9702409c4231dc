"""Peak memory of `prepare` and `train` as the data grows, by listing the same files many times.

    python benchmarks/memory.py FOLDER --repeats 1 60 600

FOLDER holds real/ and synthetic/. Every repeat is a row and a stored face of its own, but `prepare`
searches identical files only once, and `train` takes a short epoch and then validates in full.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from synthface.training.manifest import CLASSES, read_entries

PREPARE = "--eye-distance 32 --quality 80 --workers 1"
TRAIN = (
    "--recipe paper1 --rgb small_cnn --spectrum small_cnn --size 32 --epochs 1 --epoch-size 4096 "
    "--device cpu"
)


def measure(*arguments: str | Path) -> str:
    """Run the command, and give its peak resident memory and processor time (Linux)."""
    child = subprocess.Popen(
        [sys.executable, "-m", "synthface", *arguments], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"synthface {arguments[0]} failed")
    return f"{usage.ru_maxrss / 1024:.0f} MiB, {usage.ru_utime + usage.ru_stime:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", nargs="+", type=int, default=[1, 60, 600])
    args = parser.parse_args()
    entries = list(read_entries(args.folder))
    print("pictures | prepare | prepare again | train")
    for repeats in args.repeats:
        with tempfile.TemporaryDirectory() as scratch:
            data, faces = Path(scratch), Path(scratch, "faces")
            with (data / "manifest.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.writer(file)
                writer.writerow(["path", "label"])
                for repeat in range(repeats):
                    (data / str(repeat)).symlink_to(args.folder.resolve())
                    writer.writerows([f"{repeat}/{e.name}", CLASSES[e.synthetic]] for e in entries)
            cells = [measure("prepare", data, "--out", faces, *PREPARE.split()) for _ in range(2)]
            cells.append(measure("train", faces, "--out", data / "run", *TRAIN.split()))
        print(repeats * len(entries), *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
