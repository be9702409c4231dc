"""What changes under `torchrun`. In a single process, all of it does nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gathered[Value](value: Value) -> list[Value]:
    """Every process's value, by rank. Each waits here for all the others."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value)
    return values


def on_first(work: Callable[[], object]) -> None:
    """Do `work` in the first process only. The others wait for it, and share its failure."""
    if world_size() == 1:
        work()
        return
    # Preparing data takes far longer than the usual group would wait.
    patient: Any = distributed.new_group(backend="gloo", timeout=timedelta(days=30))
    failure: list[str | None] = [None]
    try:
        if rank() == 0:
            work()
    except Exception as error:
        failure = [str(error)]
        raise
    finally:
        distributed.broadcast_object_list(failure, 0, patient)
        distributed.destroy_process_group(patient)
    if failure[0] is not None:
        raise ValueError(f"the first process failed: {failure[0]}")


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Join the other processes, if `torchrun` started any, and yield this one's device."""
    if "LOCAL_RANK" in os.environ and device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    start = "RANK" in os.environ and not distributed.is_initialized()
    if start:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        if start:
            distributed.destroy_process_group()
