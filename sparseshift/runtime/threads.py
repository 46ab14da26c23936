"""The cores that a call may use, and the threads that use them."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

# Below this many entries a thread, waking it costs more than it saves.
ENTRIES_PER_THREAD = 100_000

_workers: ContextVar[int | None] = ContextVar("workers", default=None)


def granted_cores() -> int:
    """The least of the process's CPU affinity, ``SLURM_CPUS_PER_TASK`` and ``OMP_NUM_THREADS``."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for name in ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS"):
        outermost = os.environ.get(name, "").split(",")[0].strip()
        if outermost.isdecimal() and int(outermost) > 0:
            cores = min(cores, int(outermost))
    return cores


def current_workers() -> int:
    """The threads that the running call may use."""
    return _workers.get() or granted_cores()


@contextmanager
def using_workers(workers: int | None) -> Iterator[None]:
    """Give the enclosed code this many threads (``None``: as many as it has), and keep BLAS from adding its own."""
    if workers is not None and (not isinstance(workers, Integral) or workers < 1):
        raise ValueError(f"workers must be a positive integer, or None for every granted core; got {workers!r}")
    token = _workers.set(int(workers or current_workers()))
    try:
        with _serial_blas:
            yield
    finally:
        _workers.reset(token)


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
    return ThreadPoolExecutor(max(os.cpu_count() or 1, 4), thread_name_prefix="sparseshift")


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread while any call runs. The setting is process-wide, so the last call out restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._saved: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._calls == 0:
                libraries = _blas().lib_controllers
                self._saved = [library.get_num_threads() for library in libraries]
                for library in libraries:
                    library.set_num_threads(1)
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if self._calls == 0:
                for library, threads in zip(_blas().lib_controllers, self._saved, strict=True):
                    library.set_num_threads(threads)

    def after_fork(self) -> None:
        self._lock = threading.Lock()


_serial_blas = _SerialBlas()

if hasattr(os, "register_at_fork"):  # a child inherits the pool and the lock, but not the threads behind them
    os.register_at_fork(after_in_child=thread_pool.cache_clear)
    os.register_at_fork(after_in_child=_serial_blas.after_fork)
