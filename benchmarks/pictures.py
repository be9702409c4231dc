"""Inputs for the benchmarks of prediction, made from public-domain portraits."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import helpers

__all__ = ["helpers", "run_command", "save_photo"]

# The child reads its own peak, since the one that `wait4` gives starts from the parent's size.
_MEASURED = """
import atexit, sys
from synthface.cli import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
sys.exit(main())
"""


def save_photo(path: Path, size: tuple[int, int], seed: int = 0) -> Path:
    """A head shot, with grain so that its JPEG is as large as a camera's."""
    random = np.random.default_rng(seed)
    left, top = random.integers(20, 50, 2)
    box = left, top, left + 440, top + 440 * size[1] / size[0]
    pixels = np.asarray(helpers.grace_hopper().resize(size, Image.Resampling.BICUBIC, box))
    grain = random.integers(-6, 7, (size[1], size[0], 1), np.int16)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(path, quality=92)
    return path


def run_command(*arguments: object) -> tuple[float, float]:
    """Run `synthface`, and return its seconds and its peak resident MiB (Linux)."""
    start = time.perf_counter()
    command = [sys.executable, "-c", _MEASURED, *map(str, arguments)]
    child = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if child.returncode:
        sys.exit(child.stderr)
    peak = child.stderr.split("VmHWM:")[1].split()[0]
    return time.perf_counter() - start, int(peak) / 1024
