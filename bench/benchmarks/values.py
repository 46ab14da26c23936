"""Whole calls from counts to values. A ratio's two sides are timed in one run."""

import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from timeit import timeit

import numpy as np
import psutil

import sparseshift as ss
from sparseshift.linalg.operators import SparseOperator
from sparseshift.linalg.solvers import Inverse

from .peers import RTOL, assemble, fastest_peer, scipy_lu, seconds
from .workloads import AWKWARD, HEADLINE, LONG, STIFF, absorbed, workload

SHIFTS = {
    "none": {"shift": "none"},
    "paper": {"shift": "scalar", "norm": "residual", "prior": "isotropic"},
    "adaptive": {},
}


def _cases(usual, further):
    return [*usual, *(case for case in further if LONG and case not in usual)]


def _budget(size):
    return min(size / 100_000, 1.0)


class _Warm:
    param_names = ("states", "chain", "shift")

    def setup(self, size, name, shift="none"):
        self.work = workload(name, size)
        self.estimate = lambda: self.work.estimate(**SHIFTS[shift])
        self.estimate()

    def track_time_over_fastest_peer(self, size, *_):
        """The peer solves the plug-in system only, whatever our shift."""
        return seconds(self.estimate, _budget(size)) / fastest_peer(self.work, _budget(size))

    track_time_over_fastest_peer.unit = "ratio"


class Headline(_Warm):
    params = (
        [1000, 1_000_000],
        _cases(["2D 0.9999", "3D 0.9", "random graph"], HEADLINE),
        _cases(["none", "adaptive"], SHIFTS),
    )


class Awkward(_Warm):
    params = (_cases([1000], [100_000]), _cases(["renumbered 2D", "power law", "ring"], HEADLINE | AWKWARD))
    param_names = ("states", "chain")

    def track_auto_over_best_forced_solver(self, size, _):
        solvers = ["krylov", *["lu"] * self.work.factors, *["multigrid"] * self.work.coarsens]
        calls = [partial(self.work.estimate, shift="none", solver=name) for name in solvers]
        for call in calls:
            call()
        return seconds(self.estimate, _budget(size)) / min(seconds(call, _budget(size)) for call in calls)

    track_auto_over_best_forced_solver.unit = "ratio"


class Stiff:
    """The solver alone, from counts, on the system of hitting times or on its transpose, that of long-run shares."""

    params = ([1000, 1_000_000 if LONG else 100_000], _cases(["2D"], STIFF), [False, True])
    param_names = ("states", "chain", "transposed")

    def track_time_over_fastest_peer(self, size, name, transpose):
        work = absorbed(name, size)

        def solve():
            operator = SparseOperator(work.counts, -1 / (work.counts.sum(axis=1) + work.ends), 1.0)
            Inverse(operator).solve(work.rewards, rtol=RTOL, transpose=transpose)

        solve()
        return seconds(solve, _budget(size)) / fastest_peer(work, _budget(size), transpose)

    track_time_over_fastest_peer.unit = "ratio"


class Scale:
    """A 3D chain, sampled beforehand so that the peak is that of the call and its input."""

    params = (_cases([1000, 1_000_000], [10_000_000, 27_000_000]), _cases(["adaptive"], SHIFTS))
    param_names = ("states", "shift")
    number, repeat, warmup_time = 1, (1, 3, 20.0), 0

    def setup(self, size, shift):
        if psutil.virtual_memory().available < 700 * size:
            raise NotImplementedError("too little memory")
        workload("3D 0.9", 1000).estimate(**SHIFTS[shift])
        self.work = _made_elsewhere("3D 0.9", size)

    def time_estimate_values(self, _, shift):
        self.work.estimate(**SHIFTS[shift])

    def peakmem_estimate_values(self, _, shift):
        self.work.estimate(**SHIFTS[shift])


class Memory:
    params = (_cases([1000, 100_000], [1_000_000]), ["3D 0.9", "long rows"])
    param_names = ("states", "chain")

    def track_peak_over_unshifted(self, size, name):
        work = workload(name, size)
        work.estimate()
        return _peak_bytes(work.estimate) / _peak_bytes(partial(work.estimate, shift="none"))

    track_peak_over_unshifted.unit = "ratio"


class ManyRewards:
    params = ([1000, 100_000], _cases(["3D 0.9"], ["2D 0.99", "random graph"]))
    param_names = ("states", "chain")

    def track_100_columns_over_one(self, size, name):
        one = workload(name, size)
        many = replace(one, rewards=one.rewards[:, None] + np.random.default_rng(1).random((len(one.rewards), 100)))
        one.estimate(), many.estimate()
        return seconds(many.estimate, _budget(size)) / seconds(one.estimate, _budget(size))

    track_100_columns_over_one.unit = "ratio"


class Afterwards:
    """What follows an estimate: its error bars, or another estimate once the log has grown by 1%."""

    params = ([1000, 1_000_000], _cases(["3D 0.9"], ["2D 0.99", "random graph"]))
    param_names = ("states", "chain")
    number, repeat, warmup_time = 1, 1, 0

    def setup(self, size, name):
        work, chain = workload(name, size), HEADLINE[name](size)
        log = chain.walk(int(work.counts.sum()) // 100, episode_length=200, rng=1)
        batch = ss.count_transitions(log["state"], log["next_state"], n_states=chain.size)
        self.earlier, self.grown = work.estimate(), replace(work, counts=work.counts + batch.counts)

    def time_stderr(self, *_):
        return self.earlier.stderr

    def track_stderr_over_default_call(self, size, _):
        estimates = [self.grown.estimate() for _ in range(2)]
        stderr = min(timeit(partial(getattr, estimate, "stderr"), number=1) for estimate in estimates)
        return stderr / seconds(self.grown.estimate, _budget(size))

    track_stderr_over_default_call.unit = "ratio"

    def time_value_of(self, *_):
        self.earlier.value_of(0)

    def track_warm_start_speed_up(self, size, _):
        warm = partial(self.grown.estimate, warm_start=self.earlier)
        return seconds(self.grown.estimate, 3 * _budget(size)) / seconds(warm, 3 * _budget(size))

    track_warm_start_speed_up.unit = "ratio"


class TinyCalls:
    """A loop over chains of 16 states."""

    params = (_cases([100], [10_000]), _cases(["none", "adaptive", "SciPy's plug-in"], SHIFTS))
    param_names = ("calls", "method")
    number, repeat, warmup_time = 1, 1, 0

    def setup(self, _, method):
        work = workload("ring", 16)
        if method in SHIFTS:
            self.call = lambda: work.estimate(**SHIFTS[method])
        else:
            self.call = lambda: scipy_lu(assemble(work.counts, work.ends, work.gamma), work.rewards)
        self.call()

    def time_loop(self, calls, _):
        for _ in range(calls):
            self.call()


class Startup:
    number, repeat, warmup_time = 1, 3, 0

    def timeraw_import(self):
        return "import sparseshift"

    def timeraw_first_call_with_a_warm_cache(self):
        return "import sparseshift; sparseshift.estimate_values([[8, 2], [1, 4]], [1, 5], gamma=0.9)"


class Compilation:
    """The first call on an empty compile cache."""

    params = (["none", "adaptive"],)
    param_names = ("shift",)
    number, repeat, warmup_time = 1, 1, 0

    def setup(self, _):
        if not LONG:
            raise NotImplementedError("compiling takes most of a minute")

    def timeraw_first_call(self, shift):
        setup = """
        import os, tempfile
        folder = tempfile.TemporaryDirectory()
        os.environ["NUMBA_CACHE_DIR"] = folder.name
        import sparseshift as ss
        import scipy.sparse as sp
        counts = sp.diags_array([3.0, 2.0, 2.0, 1.0], offsets=[-100, -1, 1, 100], shape=(10_000, 10_000))
        """
        return f"ss.estimate_values(counts, range(10_000), gamma=0.9, shift={shift!r})", setup


def _peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _made_elsewhere(name, size):
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(workload, name, size).result()
