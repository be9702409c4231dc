"""Sharing a run among `torchrun`'s processes.

The first rank alone lists the inputs and writes the results, so a run's output is the same for
any number of ranks, and can be resumed with any other number.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from synthface.devices import resolve_device
from synthface.parallel import batches

Work = Callable[[Iterable[Any]], Iterator[Any]]

_SHARE = 64
_PATIENCE = timedelta(days=7)  # A share may be all videos. A dead rank is noticed at once anyway.


def _count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def is_first() -> bool:
    return _count() == 1 or os.environ["RANK"] == "0"


def own_device(name: str | None) -> torch.device:
    """The named or best device. Ranks take a machine's GPUs in turn."""
    device = resolve_device(name)
    if device.type == "cuda" and device.index is None and _count() > 1:
        return torch.device(
            "cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        )
    return device


@contextmanager
def shared(work: Work) -> Iterator[Work]:
    """For the first rank: `work`, which maps items to outputs in order, spread over all ranks."""
    if _count() == 1:
        yield work
        return

    def spread(items: Iterable[Any]) -> Iterator[Any]:
        for batch in batches(items, _SHARE * _count()):
            outputs = _take_part(work, batch)
            yield from (outputs[i % _count()][i // _count()] for i in range(len(batch)))

    with _joined():
        yield spread
        _take_part(work, [])


def assist(work: Work) -> None:
    """For the other ranks: work until the first has nothing more."""
    with _joined():
        while _take_part(work, []):
            pass


@contextmanager
def _joined() -> Iterator[None]:
    distributed.init_process_group(backend="gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _take_part(work: Work, batch: list[Any]) -> list[Any]:
    """Do this rank's share of the first rank's batch. Return every rank's outputs, if any."""
    message = [batch]
    distributed.broadcast_object_list(message)
    if not message[0]:
        return []
    outputs: list[Any] = [None] * _count()
    share = message[0][distributed.get_rank() :: _count()]
    distributed.all_gather_object(outputs, list(work(share)))
    return outputs
