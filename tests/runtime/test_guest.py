"""The library as a guest in someone else's process and on someone else's node.

Child processes solve the problem that the parent has just solved, so they find every kernel in the compile cache.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import ThreadpoolController

import sparseshift as ss
from sparseshift import gallery
from sparseshift.runtime import threads
from sparseshift.runtime.threads import granted_cores

# Large enough to take the threaded, iterative path.
PROBLEM = """
import numpy as np
import sparseshift as ss
from sparseshift import gallery

chain = gallery.torus(40, 3, drift=True)
counts = chain.sample(8, rng=0)

def values(**options):
    return ss.estimate_values(counts, chain.rewards, gamma=chain.gamma, **{"rng": 0, "workers": 2} | options).values
"""


@pytest.fixture(scope="module")
def values():
    exec(PROBLEM, namespace := {})
    return namespace["values"]


@pytest.fixture(scope="module")
def expected(values):
    return values()


def printed_by(script):
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    return [float(line) for line in run.stdout.split()]


@pytest.mark.parametrize(
    ("name", "value", "limit"),
    [
        ("SLURM_CPUS_PER_TASK", "1", 1),
        ("OMP_NUM_THREADS", "1,4", 1),
        ("OMP_NUM_THREADS", "", None),
        ("SLURM_CPUS_PER_TASK", "9999", None),
    ],
)
def test_workers_default_to_the_cores_granted(monkeypatch, name, value, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3, 5}, raising=False)
    monkeypatch.setattr(threads, "cpu_limit", lambda: np.inf)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv(name, value)
    assert granted_cores() == (limit or 3)


def test_blas_has_one_thread_inside_a_call_and_its_own_afterwards():
    blas, seen = ThreadpoolController().select(user_api="blas"), set()

    def resample(w, rng):
        seen.update(library["num_threads"] for library in blas.info())
        return w + 0.1 * rng.standard_normal(3)

    with blas.limit(limits=2):
        ss.solve(ss.ParametricSystem(np.ones(3), np.diag, resample), np.ones(3), shift="scalar", samples=8, workers=2)
        assert (seen, {library["num_threads"] for library in blas.info()}) == ({1}, {2})


def test_the_number_of_workers_does_not_change_the_answer(values, expected):
    for workers in (1, 3):
        assert_allclose(values(workers=workers), expected, atol=1e-6 * np.abs(expected).max())


def test_calls_from_several_threads_do_not_disturb_each_other(values, expected):
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: values(), range(3)):
            assert_allclose(found, expected, atol=1e-6 * np.abs(expected).max())


def test_one_shifted_inverse_serves_several_threads():
    inverse = ss.ShiftedInverse(gallery.torus(30).system(8), shift="scalar", solver="krylov", rng=0)
    B = np.random.default_rng(0).standard_normal((16, 900))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(inverse.matvec, B))
    assert_allclose(together, [inverse @ b for b in B], atol=1e-5)


def test_a_read_only_machine_and_a_forked_child_give_the_same_answer(expected):
    # Permissions do not bind root, so a hook refuses each write in their place.
    script = f"""
import os, sys

def refuse_writes(event, arguments):
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        raise OSError(30, "Read-only file system")

sys.addaudithook(refuse_writes)
{PROBLEM}
print(np.linalg.norm(values()), flush=True)
if os.fork() == 0:
    import signal
    signal.alarm(60)  # a child that waits for its parent's threads must not outlive the test
    print(np.linalg.norm(values()), flush=True)
    os._exit(0)
os.wait()
"""
    assert printed_by(script) == pytest.approx([np.linalg.norm(expected)] * 2, rel=1e-6)


@pytest.mark.usefixtures("expected")
def test_ctrl_c_ends_a_long_call_and_its_process():
    script = f"""{PROBLEM}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
values(shift="scalar", estimator="bootstrap", samples=4)
print(flush=True)
values(shift="scalar", estimator="bootstrap", samples=100_000)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            time.sleep(0.3)
            job.send_signal(signal.SIGINT)
            assert job.communicate(timeout=20)[1].endswith(b"KeyboardInterrupt\n")
        finally:
            job.kill()


@pytest.mark.parametrize("solver", ["lu", "krylov", "gmres-amg"])
def test_results_pickle_with_their_error_bars_still_to_be_computed(solver):
    chain = gallery.torus(24)
    estimate = ss.estimate_values(chain.sample(8, rng=0), chain.rewards, gamma=0.9, solver=solver, rng=0)
    solution = ss.solve(chain.system(8), chain.rewards, solver=solver, rng=0)
    estimate_copy, solution_copy = pickle.loads(pickle.dumps((estimate, solution)))
    assert_array_equal(solution_copy.x, solution.x)
    assert str(solution_copy.report) == str(solution.report)
    assert_array_equal(estimate_copy.values, estimate.values)
    assert_allclose(estimate_copy.stderr, estimate.stderr, rtol=1e-4)


@pytest.mark.parametrize("shift", ["none", "scalar", "matrix", "adaptive"])
def test_a_dropped_result_frees_its_solver_without_the_collector(shift):
    chain = gallery.torus(30, drift=True)
    gc.disable()
    try:
        estimate = ss.estimate_values(chain.sample(4, rng=0), chain.rewards, gamma=chain.gamma, shift=shift, rng=0)
        method = weakref.ref(estimate._fit.problem.inverse.set_up())
        del estimate
        assert method() is None
    finally:
        gc.enable()
