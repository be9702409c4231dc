"""Ordered parallel work in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from itertools import islice


def ordered_map[Item, Output](
    executor: Executor, work: Callable[[Item], Output], items: Iterable[Item], ahead: int
) -> Iterator[Output]:
    """Like `executor.map`, but it takes only `ahead` items more than it has yielded.

    If `items` raises, the work on those before is still yielded first.
    """
    pending: deque[Future[Output]] = deque()
    failures: list[Exception] = []
    try:
        for item in _until_failure(items, failures):
            pending.append(executor.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
    if failures:
        raise failures[0]


def batches[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lists of up to `size` items. If `items` raises, those before are still yielded first."""
    failures: list[Exception] = []
    remaining = _until_failure(items, failures)
    while batch := list(islice(remaining, size)):
        yield batch
    if failures:
        raise failures[0]


def _until_failure[Item](items: Iterable[Item], failures: list[Exception]) -> Iterator[Item]:
    try:
        yield from items
    except Exception as error:
        failures.append(error)
