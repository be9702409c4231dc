"""Timing and Markdown tables for the benchmarks."""

from __future__ import annotations

import argparse
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import torch


def parse_options(description: str | None) -> tuple[str, float]:
    """Read the device, and the seconds to spend on each figure, from the command line."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seconds", type=float, default=0.3, help="time to spend on each figure")
    options = parser.parse_args()
    return options.device, options.seconds


def graphed(call: Callable[[], object]) -> Callable[[], None]:
    """Capture a call as a CUDA graph, whose replays have almost no host overhead."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def measure(
    candidates: Mapping[str, Callable[[], object]],
    device: str | torch.device = "cpu",
    seconds: float = 0.5,
    rounds: int = 5,
) -> dict[str, float]:
    """Return each candidate's median seconds a call, after about `seconds` of calls to each.

    The candidates take turns, so that a change in the machine's load touches them all. A round
    is a burst of calls that ends when the device has finished, so it includes Python's overhead.
    """

    def burst(call: Callable[[], object], repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        if torch.device(device).type == "cuda":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / repeats

    repeats = {}
    for name, call in candidates.items():
        burst(call, 2)
        repeats[name] = max(1, round(seconds / rounds / burst(call, 2)))
    times: dict[str, list[float]] = {name: [] for name in candidates}
    for _ in range(rounds):
        for name, call in candidates.items():
            times[name].append(burst(call, repeats[name]))
    return {name: statistics.median(values) for name, values in times.items()}


def duration(seconds: float) -> str:
    """Format a time to three figures."""
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def versus(seconds: float, ours: float) -> str:
    """Format a rival's time, and how many times longer than ours it is."""
    return f"{duration(seconds)} ({seconds / ours:.1f}x)"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is ready."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def hardware(device: str | torch.device = "cpu") -> str:
    """Name the device and the torch release."""
    if torch.device(device).type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    name = model[1] if model else platform.machine()
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"
