"""Worker processes for finding faces, which threads would share out poorly."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import torch
from tqdm import tqdm

from synthface.parallel import ordered_map


def worker_pool(workers: int) -> Executor:
    """Single-threaded processes. One worker is a thread, which need not import torch again."""
    if workers <= 1:
        return ThreadPoolExecutor(1)
    return ProcessPoolExecutor(workers, get_context("spawn"), torch.set_num_threads, (1,))


def in_processes[Item, Output](
    work: Callable[[Item], Output], items: Sequence[Item], label: str
) -> Iterator[Output]:
    """Map in order on all cores, with a progress bar."""
    workers = min(os.cpu_count() or 1, len(items))
    with worker_pool(workers) as pool:
        outputs = ordered_map(pool, work, items, 2 * workers)
        yield from tqdm(outputs, label, len(items), disable=None)
