"""Crews on threads and on a process pool. Workers import no test module, so they run the state's own code."""

import itertools
import multiprocessing
import operator
import os
import pickle
import signal
import threading
import time
from collections import Counter
from concurrent.futures import CancelledError, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sparseshift import gallery, solve
from sparseshift.runtime.executors import Crew, DeadWorkerError, one_call
from sparseshift.runtime.progress import stage
from sparseshift.runtime.threads import current_workers, using_workers


def process_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.fixture(scope="module")
def processes():
    with process_pool() as pool:
        yield pool


class Bare(Executor):
    """An executor that tells nothing about itself, and keeps what it was sent."""

    def __init__(self, inner):
        self.inner, self.sent = inner, []

    def submit(self, function):
        self.sent.append(function)
        return self.inner.submit(function)


@pytest.fixture(params=["inline", "own threads", "threads", "processes", "bare"])
def executor(request, processes):
    with ThreadPoolExecutor(3) as threads, using_workers(1 if request.param == "inline" else 2):
        yield {"threads": threads, "processes": processes, "bare": Bare(processes)}.get(request.param)


def diarist(diary):
    """A state that notes each process that unpickles it or frees it. Being local, it travels with its code."""

    class Diarist:
        def __init__(self):
            self.diary = diary

        def __setstate__(self, state):
            self.__dict__.update(state)
            self.note("arrived")

        def __del__(self):
            self.note("freed")

        def note(self, event):
            with open(self.diary, "a") as file:
                print(event, os.getpid(), file=file)

        def __call__(self, seconds):
            time.sleep(seconds)
            return os.getpid()

    return Diarist()


def test_results_keep_the_order_of_the_tasks(executor):
    def slow_at_first(task):
        time.sleep(0.02 * (task == 0))
        return task**2

    with Crew(slow_at_first, executor) as crew:
        for count in (30, 0, 1):
            assert list(crew.map(operator.call, range(count))) == [task**2 for task in range(count)]


def test_endless_tasks_are_drawn_only_a_little_ahead(executor):
    tasks = itertools.count()
    with Crew(2, executor) as crew:
        assert list(itertools.islice(crew.map(pow, tasks), 5)) == [1, 2, 4, 8, 16]
    assert next(tasks) <= 5 + 16 * os.cpu_count()


def test_an_error_in_a_task_reaches_the_caller(executor):
    with pytest.raises(ZeroDivisionError), Crew(1, executor) as crew:
        list(crew.map(operator.truediv, [1, 2, 0, 3]))


def test_tasks_do_not_multiply_threads(executor):
    def threads(_):
        import threadpoolctl

        blas = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return max(current_workers(), *(library["num_threads"] for library in blas))

    with Crew(threads, executor) as crew:
        assert set(crew.map(operator.call, range(4))) == {1}


def test_each_worker_unpickles_a_state_once_for_all_crews_of_a_call_and_then_frees_it(processes, tmp_path):
    state, workers = diarist(tmp_path / "diary"), set()
    with one_call():
        for shipped in itertools.islice(itertools.cycle([state, state, partial(state)]), 200):
            with Crew(shipped, processes) as crew:
                workers.update(crew.map(operator.call, [0.01] * 10))
            if len(workers) == 2 and shipped is not state:
                break
    expected = [f"{event} {worker}" for event in ("arrived", "freed") for worker in workers]
    assert sorted((tmp_path / "diary").read_text().splitlines()) == sorted(expected)
    assert len(workers) == 2


@pytest.mark.parametrize("shift", ["none", "scalar"])
def test_each_worker_sets_its_solver_up_once(processes, tmp_path, shift):
    class Noted:
        def set_up(self, matrix):
            with open(tmp_path / "diary", "a") as file:
                print(os.getpid(), file=file)
            self.matrix = matrix.toarray()
            return self

        def solve(self, b, *, transpose, rtol):
            return np.linalg.solve(self.matrix.T if transpose else self.matrix, b)

    system, B = gallery.torus(10).system(8), np.eye(100, 80)
    options = {"shift": shift, "prior": "isotropic", "estimator": "taylor", "samples": 64, "rng": 0}
    spread = solve(system, B, solver=Noted(), executor=processes, **options)
    set_ups = Counter((tmp_path / "diary").read_text().split())
    assert (len(set_ups) > 1, set(set_ups.values())) == (True, {1})
    assert_allclose(spread.x, solve(system, B, **options).x, atol=1e-6)


def test_the_state_does_not_travel_with_every_task(processes):
    watched = Bare(processes)
    with Crew(bytes(100_000), watched) as crew:
        assert not any(crew.map(operator.getitem, range(200)))
    assert 1 <= sum(len(pickle.dumps(errand)) > 100_000 for errand in watched.sent) <= 20  # a late worker costs a few


def test_threads_need_no_pickle():
    with ThreadPoolExecutor(2) as threads, Crew([threading.Lock()], threads) as crew:
        assert len(set(crew.map(operator.getitem, [0] * 5))) == 1


def test_a_killed_worker_is_named_as_such():
    with (
        process_pool() as pool,
        pytest.raises(DeadWorkerError, match="memory"),
        Crew(signal.raise_signal, pool) as crew,
    ):
        list(crew.map(operator.call, [signal.SIGKILL] * 3))


def test_ctrl_c_stops_the_running_tasks():
    running, stopped = threading.Barrier(2), threading.Semaphore(0)

    def endless(_, task):
        running.wait(10)
        if task == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            with stage("waiting") as advance:
                for _ in range(20_000):
                    advance(1)
                    time.sleep(0.001)
        except CancelledError:
            stopped.release()

    with pytest.raises(KeyboardInterrupt), using_workers(2), Crew(None) as crew:
        list(crew.map(endless, range(10)))
    assert stopped.acquire(timeout=5)
    assert stopped.acquire(timeout=5)


def test_something_that_is_no_executor_is_refused():
    with pytest.raises(TypeError, match="get_executor"):
        Crew(None, 4)
