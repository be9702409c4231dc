"""Running torch in the calling thread without changing its global settings."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_LARGE_BLOCK = 31 * 2**20


@contextmanager
def inference(device_type: str = "cpu") -> Iterator[None]:
    """No gradients and no autocast, whatever the caller has switched on."""
    with torch.inference_mode(), torch.autocast(device_type, enabled=False):
        yield


def start_worker() -> None:
    """Prepare a thread to work on pictures beside others."""
    use_one_core()
    # Once glibc has seen a block this large freed, it keeps smaller ones for reuse. Otherwise a
    # tenth of a worker's time goes into faulting the same pages in again.
    torch.empty(_LARGE_BLOCK, dtype=torch.uint8, device="cpu")


def use_one_core() -> None:
    """Stop torch from spreading this thread's work over the cores that its siblings are using.

    `torch.set_num_threads` would also change every thread that the program starts later. Where
    torch has no OpenMP or MKL to tell, this does nothing, which only costs speed.
    """
    torch.get_num_threads()  # A thread's first call applies the global setting.
    library = ctypes.CDLL(torch._C.__file__)
    for name in "omp_set_num_threads", "MKL_Set_Num_Threads_Local":
        if hasattr(library, name):
            getattr(library, name)(1)
