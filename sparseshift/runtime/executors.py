"""Many tasks that share one large state, on this process's threads or on any ``concurrent.futures`` executor.

An executor cannot address a worker, so tasks travel light. A worker that lacks the state says so, and the task is
sent again with the state attached. Until every worker holds it, no more tasks are out than there are workers, so the
one that asked is the one that is idle. This also serves workers that join late or are restarted.
"""

import os
import pickle
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import cached_property
from itertools import chain, islice
from typing import Any, Generic, Self, TypeVar

from sparseshift.runtime.progress import silenced
from sparseshift.runtime.threads import current_workers, granted_cores, thread_pool, using_workers

State = TypeVar("State")
Task = TypeVar("Task")
Result = TypeVar("Result")

# With fewer unknowns a task spends its time in Python, and threads only fight for the GIL.
SIZE_FOR_THREADS = 2000
# Results wait their turn behind a slow task: this many a worker at most, which bounds their memory.
LOOKAHEAD = 4
# A worker that misses its release, because the caller was killed, still holds no more states than this.
MOST_STATES_HELD = 4
RELEASE_SECONDS = 1.0


class DeadWorkerError(BrokenExecutor):
    """A worker process died while it had a task."""


class Crew(Generic[State]):
    """Runs ``function(state, task)`` over tasks. Each worker unpickles `state` once and drops it when the crew ends.

    Without an executor the tasks share `state` on the call's threads. A task has one thread, so that workers do not
    oversubscribe their cores; ``SPARSESHIFT_TASK_THREADS`` in a worker process's environment gives it more.

    >>> with Crew(2, None) as crew:
    ...     list(crew.map(pow, range(5)))
    [1, 2, 4, 8, 16]
    """

    def __init__(self, state: State, executor: Executor | None = None) -> None:
        if executor is not None and not isinstance(executor, Executor):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor or None; got {type(executor).__name__}. "
                "For a Dask client, pass client.get_executor()."
            )
        self._state = state
        self._executor = executor
        self._workers: _Threads | _Remote | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        workers, self._workers = self._workers, None
        if workers is not None:
            workers.dismiss(patient=error_type is None or issubclass(error_type, Exception))  # Ctrl-C never waits

    def map(self, function: Callable[[State, Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Yield the results in the order of the tasks. Tasks are drawn as needed, so they may be endless."""
        tasks = iter(tasks)
        first = list(islice(tasks, 2))
        tasks = chain(first, tasks)
        if self._executor is None and (len(first) < 2 or current_workers() == 1):
            return (function(self._state, task) for task in tasks)
        if self._workers is None:
            self._workers = _Threads(self._state) if self._executor is None else _Remote(self._state, self._executor)
        return _in_order(self._workers, (_Job(function, task) for task in tasks))


class _Job:
    """One task, and what has become of it."""

    def __init__(self, function: Callable[[Any, Any], Any], task: Any) -> None:
        self.function, self.task = function, task
        self.refusals = 0
        self.finished = False
        self.result: Any = None


def _in_order(workers: "_Threads | _Remote", jobs: Iterator[_Job]) -> Iterator[Any]:
    line: deque[_Job] = deque()
    while True:
        width = workers.width()
        for job in islice(jobs, max(0, min(width - len(workers.out), LOOKAHEAD * width - len(line)))):
            workers.send(job)
            line.append(job)
        if line and line[0].finished:
            yield line.popleft().result
        elif workers.out:
            # Without a timeout, a Ctrl-C that comes just before the wait is not seen until a task ends.
            for future in wait(workers.out, timeout=0.2, return_when=FIRST_COMPLETED).done:
                workers.receive(future)
        else:
            return


class _Threads:
    """The package's own threads."""

    def __init__(self, state: object) -> None:
        self.out: dict[Future, _Job] = {}
        self._state = state
        self._stop = threading.Event()

    def width(self) -> int:
        return current_workers()

    def send(self, job: _Job) -> None:
        self.out[thread_pool().submit(copy_context().run, self._run, job)] = job

    def _run(self, job: _Job) -> object:
        with using_workers(1), silenced(self._stop):
            return job.function(self._state, job.task)

    def receive(self, future: Future) -> None:
        job = self.out.pop(future)
        job.result, job.finished = future.result(), True

    def dismiss(self, patient: bool) -> None:
        self._stop.set()
        started = [future for future in self.out if not future.cancel()]
        if patient:
            wait(started)


class _Remote:
    """The workers of the user's executor."""

    def __init__(self, state: object, executor: Executor) -> None:
        self.out: dict[Future, _Job] = {}
        self._state, self._executor = state, executor
        self._key = os.urandom(16)
        self._size = _worker_count(executor)
        self._asked: set[str] = set()
        self._holders: set[str] = set()
        _process.own[self._key] = state  # the executor's workers may be threads of this very process

    @cached_property
    def _parcel(self) -> bytes:
        import cloudpickle  # users' models hold lambdas and closures, which pickle refuses

        return cloudpickle.dumps(self._state, protocol=5)

    def width(self) -> int:
        if self._size is None:
            return max(granted_cores(), 2 * len(self._holders))
        return 2 * self._size if len(self._holders) >= self._size else self._size

    def send(self, job: _Job, parcel: bytes | None = None) -> None:
        with _naming_dead_workers():
            self.out[self._executor.submit(_Errand(_work, self._key, parcel, job.function, job.task))] = job

    def receive(self, future: Future) -> None:
        job = self.out.pop(future)
        with _naming_dead_workers():
            worker, job.finished, job.result = future.result()
        if job.finished:
            self._holders.add(worker)
        else:
            # A worker that starts early may refuse several tasks before its state arrives. One copy is enough.
            on_its_way = worker in self._asked and not job.refusals
            self._asked.add(worker)
            job.refusals += 1
            if on_its_way:
                self.send(job)
            else:
                with warnings.catch_warnings():  # Dask advises against repeating large data, which we do not
                    warnings.filterwarnings("ignore", "Sending large graph")
                    self.send(job, self._parcel)

    def dismiss(self, patient: bool) -> None:
        del _process.own[self._key]
        started = [future for future in self.out if not future.cancel()]
        holders = (self._holders | self._asked) - {_process.name}
        deadline = time.monotonic() + (RELEASE_SECONDS if patient else 0.0)
        wait(started, timeout=deadline - time.monotonic())
        with suppress(RuntimeError):  # a broken or closed executor has no workers left to tell
            while holders:
                count = max(self._size or 0, len(holders))
                releases = [self._executor.submit(_Errand(_release, self._key)) for _ in range(count)]
                answered = wait(releases, timeout=deadline - time.monotonic()).done
                holders -= {future.result() for future in answered if future.exception() is None}
                if time.monotonic() >= deadline:
                    break


def _worker_count(executor: Any) -> int | None:
    """``Executor`` has no public size, so ask mpi4py, Dask and the standard library each in its own way."""
    if hasattr(executor, "num_workers"):
        return executor.num_workers or None
    if hasattr(executor, "_client"):
        return sum(executor._client.nthreads().values()) or None
    return getattr(executor, "_max_workers", None)


@contextmanager
def _naming_dead_workers() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, BrokenExecutor) and type(error).__name__ != "KilledWorker":  # Dask's name
            raise
        raise DeadWorkerError(
            "a worker process died, most often because it ran out of memory or was killed. Each worker holds a copy "
            "of the system: start a new executor with fewer workers or more memory for each."
        ) from error


class _Errand:
    """A call whose arguments Dask neither searches for tasks of its own nor takes for a repeat of an earlier call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.__name__ = "sparseshift"
        self._function, self._arguments, self._nonce = function, arguments, os.urandom(16)

    def __call__(self) -> Any:
        return self._function(*self._arguments)


class _Process:
    """The states that this process holds: its own crews', and those that it was sent as a worker."""

    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        self.name = os.urandom(8).hex()
        self.lock = threading.Lock()
        self.own: dict[bytes, object] = {}
        self.received: dict[bytes, object] = {}


_process = _Process()
_ABSENT = object()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.start_afresh)


def _work(key: bytes, parcel: bytes | None, function: Callable[[Any, Any], Any], task: Any) -> tuple[str, bool, Any]:
    """On a worker: its name, whether it could run the task, and the result."""
    state, threads = _process.own.get(key, _ABSENT), 1
    if state is _ABSENT:
        threads = int(os.environ.get("SPARSESHIFT_TASK_THREADS", 1))
        with _process.lock:
            if key not in _process.received:
                if parcel is None:
                    return _process.name, False, None
                if len(_process.received) >= MOST_STATES_HELD:
                    del _process.received[next(iter(_process.received))]
                _process.received[key] = pickle.loads(parcel)
            state = _process.received[key]
    with using_workers(threads), silenced():  # an MPI rank starts inside the command, whose progress is on
        return _process.name, True, function(state, task)


def _release(key: bytes) -> str:
    with _process.lock:
        held = _process.received.pop(key, _ABSENT) is not _ABSENT
    time.sleep(0.001 if held else 0.01)  # stay busy, so that the next release goes to another worker
    return _process.name
