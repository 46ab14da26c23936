"""Stop work that runs outside Python.

DuckDB notices a signal on the calling thread, and then waits for its other threads, which nothing has told to stop.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_stoppers: list[Callable[[], None]] = []


@contextmanager
def stopped_by(stopper: Callable[[], None]) -> Iterator[None]:
    """Have `stop_native_work` call this while the enclosed code runs."""
    _stoppers.append(stopper)
    try:
        yield
    finally:
        _stoppers.remove(stopper)


def stop_native_work() -> None:
    """For a signal handler."""
    for stopper in list(_stoppers):
        stopper()
