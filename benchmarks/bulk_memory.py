"""Peak memory of `synthface predict` as a folder grows.

    python benchmarks/bulk_memory.py [--files 1000 100000]

To be brief it uses a tiny model and tiny files, all in one folder: one in a hundred is a portrait,
and the rest are single pixels. So it shows what is kept for each file, not what one photo needs.
"""

import argparse
import tempfile
from pathlib import Path

from pictures import helpers, run_command
from timing import duration, print_table


def row(count: int) -> list[str]:
    face, dot = helpers.encoded(helpers.portrait(64)), helpers.encoded(helpers.faceless(1))
    with tempfile.TemporaryDirectory() as scratch:
        uploads, model, out = (Path(scratch, name) for name in ("uploads", "model.pt", "out.csv"))
        uploads.mkdir()
        for index in range(count):
            (uploads / f"upload-{index:08}.png").write_bytes(dot if index % 100 else face)
        helpers.tiny_checkpoint(model)
        command = "predict", uploads, "--model", model, "--out", out, "--resume"
        runs = [run_command(*command) for _ in range(2)]
    return [f"{count:,}", *(f"{peak:.0f} MiB, {duration(seconds)}" for seconds, peak in runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", nargs="+", type=int, default=[1000, 100_000])
    print_table(
        ["Files", "Run", "`--resume` when all is done"], map(row, parser.parse_args().files)
    )


if __name__ == "__main__":
    main()
