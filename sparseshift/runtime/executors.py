"""Many tasks that share one large state, on this process's threads or on any ``concurrent.futures`` executor.

An executor cannot address a worker, so tasks travel light. A worker that lacks the state says so, and the task is
sent again with the state attached. Until every worker holds it, no more tasks are out than there are workers, so the
one that asked is the one that is idle. This also serves workers that join late or are restarted.
"""

import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from itertools import chain, islice
from typing import Any, Generic, Self, TypeVar

from sparseshift.runtime.progress import silenced
from sparseshift.runtime.threads import current_workers, granted_cores, thread_pool, using_workers
from sparseshift.runtime.worker import Errand, Parcel, forget, pack, this_process, work

State = TypeVar("State")
Task = TypeVar("Task")
Result = TypeVar("Result")

# With fewer unknowns a task spends its time in Python, and threads only fight for the GIL.
SIZE_FOR_THREADS = 2000
# Results wait their turn behind a slow task: this many a worker at most, which bounds their memory.
LOOKAHEAD = 4
RELEASE_SECONDS = 1.0


class DeadWorkerError(BrokenExecutor):
    """A worker process died while it had a task."""


class Crew(Generic[State]):
    """Runs ``function(state, task)`` over tasks. Each worker unpickles `state` once and drops it when the call ends.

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
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._executor is not None:
            self._workers = self._stack.enter_context(one_call()).workers_holding(self._state, self._executor)
        return self

    def __exit__(self, *error: Any) -> None:
        try:
            if self._workers is not None:
                self._workers.recall(_is_patient(error[0]))
        finally:
            self._stack.__exit__(*error)

    def map(self, function: Callable[[State, Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """Yield the results in the order of the tasks. Tasks are drawn as needed, so they may be endless."""
        tasks = iter(tasks)
        first = list(islice(tasks, 2))
        tasks = chain(first, tasks)
        if self._executor is None and (len(first) < 2 or current_workers() == 1):
            return (function(self._state, task) for task in tasks)
        self._workers = self._workers or _Threads(self._state)
        return _in_order(self._workers, (_Job(function, task) for task in tasks))


class _Call:
    """The states that workers hold for one call."""

    def __init__(self) -> None:
        self.remotes: list[_Remote] = []

    def workers_holding(self, state: object, executor: Executor) -> "_Remote":
        for remote in self.remotes:
            if remote.state is state and remote.executor is executor:
                return remote
        self.remotes.append(_Remote(state, executor, self.remotes))
        return self.remotes[-1]

    def __enter__(self) -> Self:
        self._token = _call.set(self)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        _call.reset(self._token)
        for remote in self.remotes:
            remote.release(_is_patient(error_type))


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


def one_call() -> AbstractContextManager[_Call]:
    """Let workers keep what the enclosed crews send them, so that a solver is set up once for all of these.

    A state must not change in between. One that contains an earlier state gets the worker's own copy of that.
    """
    current = _call.get()
    return _Call() if current is None else nullcontext(current)


def _is_patient(error_type: type[BaseException] | None) -> bool:
    """Ctrl-C never waits."""
    return error_type is None or issubclass(error_type, Exception)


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
        _call.set(None)  # a task's calls are its own, and free their states as they end
        with using_workers(1), silenced(self._stop):
            return job.function(self._state, job.task)

    def receive(self, future: Future) -> None:
        job = self.out.pop(future)
        job.result, job.finished = future.result(), True

    def recall(self, patient: bool) -> None:
        self._stop.set()
        started = [future for future in self.out if not future.cancel()]
        if patient:
            wait(started)


class _Remote:
    """The workers of the user's executor, and the one state that they are to hold."""

    def __init__(self, state: object, executor: Executor, earlier: Sequence["_Remote"]) -> None:
        self.out: dict[Future, _Job] = {}
        self.state, self.executor = state, executor
        self._key: bytes = os.urandom(16)
        self._earlier = {remote._key: remote.state for remote in earlier if remote.executor is executor}
        self._size = _worker_count(executor)
        self._asked: set[str] = set()
        self._holders: set[str] = set()
        self._parcel: Parcel | None = None
        this_process.own[self._key] = state  # the executor's workers may be threads of this very process

    def width(self) -> int:
        if self._size is None:
            return max(granted_cores(), 2 * len(self._holders))
        return 2 * self._size if len(self._holders) >= self._size else self._size

    def send(self, job: _Job, parcel: Parcel | None = None) -> None:
        with _naming_dead_workers():
            self.out[self.executor.submit(Errand(work, self._key, parcel, job.function, job.task))] = job

    def receive(self, future: Future) -> None:
        job = self.out.pop(future)
        with _naming_dead_workers():
            worker, job.finished, job.result = future.result()
        if job.finished:
            self._holders.add(worker)
            return
        # A worker that starts early may refuse several tasks before its state arrives. One copy is enough.
        on_its_way = worker in self._asked and not job.refusals
        self._asked.add(worker)
        job.refusals += 1
        if on_its_way:
            self.send(job)
            return
        self._parcel = self._parcel or pack(self._key, self.state, self._earlier)
        with warnings.catch_warnings():  # Dask advises against repeating large data, which we do not
            warnings.filterwarnings("ignore", "Sending large graph")
            self.send(job, self._parcel)

    def recall(self, patient: bool) -> None:
        started = [future for future in self.out if not future.cancel()]
        self.out, self._parcel = {}, None
        wait(started, timeout=RELEASE_SECONDS * patient)

    def release(self, patient: bool) -> None:
        del this_process.own[self._key]
        holders = (self._holders | self._asked) - {this_process.name}
        deadline = time.monotonic() + RELEASE_SECONDS * patient
        with suppress(RuntimeError):  # a broken or closed executor has no workers left to tell
            while holders:
                count = max(self._size or 0, len(holders))
                errands = [self.executor.submit(Errand(forget, [self._key, *self._earlier])) for _ in range(count)]
                answered = wait(errands, timeout=deadline - time.monotonic()).done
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
