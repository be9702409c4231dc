"""Ordered parallel work in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

Item = TypeVar("Item")
Output = TypeVar("Output")


def ordered_map(
    executor: Executor, work: Callable[[Item], Output], items: Iterable[Item], ahead: int
) -> Iterator[Output]:
    """Like `executor.map`, but it takes only `ahead` items more than it has yielded."""
    pending: deque[Future[Output]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
