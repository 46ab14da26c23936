"""The cores that a call may use, and the threads that use them."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from sparseshift.runtime import blas
from sparseshift.runtime.control_groups import cpu_limit

Task = TypeVar("Task")
Result = TypeVar("Result")

# Below this many entries a thread, waking it costs more than it saves.
ENTRIES_PER_THREAD = 100_000

_workers: ContextVar[int | None] = ContextVar("workers", default=None)


def granted_cores() -> int:
    """The least of the CPU affinity, the control groups' quota, ``SLURM_CPUS_PER_TASK`` and ``OMP_NUM_THREADS``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for name in ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS"):
        outermost = os.environ.get(name, "").split(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            cores = min(cores, int(outermost))
    return math.ceil(min(cores, cpu_limit()))


def current_workers() -> int:
    """The threads that the running call may use."""
    return _workers.get() or granted_cores()


class using_workers:
    """Give the enclosed code this many threads (``None``: as many as it has), and keep BLAS from adding its own."""

    def __init__(self, workers: int | None) -> None:
        if workers is not None and (not isinstance(workers, Integral) or workers < 1):
            raise ValueError(f"workers must be a positive integer, or None for every granted core; got {workers!r}")
        self._workers = workers

    def __enter__(self) -> None:
        workers = int(self._workers or current_workers())
        self._limits = blas.hold()
        self._token = _workers.set(workers)

    def __exit__(self, *_: object) -> None:
        _workers.reset(self._token)
        blas.release(self._limits)


def run_all(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Map over short tasks on the call's threads, this one included. Each task itself gets one thread."""
    threads = min(len(tasks), current_workers())
    if threads <= 1:
        return [function(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    pending = enumerate(tasks)

    def drain() -> None:
        token = _workers.set(1)
        try:
            for position, task in pending:
                results[position] = function(task)
        finally:
            _workers.reset(token)
            for _ in pending:  # after an error or Ctrl-C, no thread starts another task
                pass

    helpers = [thread_pool().submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return results


def over_rows(function: Callable[..., Result], rows: int, entries: int, *arguments: Any) -> list[Result]:
    """Call ``function(start, stop, *arguments)`` on ranges that cover the rows, in parallel if `entries` is large.

    The ranges depend on the sizes alone, so sums over them do not change with the number of workers.
    """
    pieces = min(entries // ENTRIES_PER_THREAD, 64)
    if pieces <= 1:
        return [function(0, rows, *arguments)]
    return run_all(lambda k: function(k * rows // pieces, (k + 1) * rows // pieces, *arguments), range(pieces))


@cache
def thread_pool() -> ThreadPoolExecutor:
    """The package's threads. They start when first needed."""
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 4), "sparseshift", blas.hold_in_this_thread)


if hasattr(os, "register_at_fork"):  # a child inherits the pool, but not the threads behind it
    os.register_at_fork(after_in_child=thread_pool.cache_clear)
