"""The general systems and the paper's shift, beside what a SciPy user would write. A ratio's sides share one run."""

import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.sparse.linalg import splu

import sparseshift as ss
from sparseshift import gallery

from .peers import RTOL, assemble, seconds
from .workloads import LONG

PAPER = {"shift": "scalar", "norm": "residual", "prior": "isotropic"}


def _budget(size):
    return min(size / 20_000, 1.0)


def true_system(name, size):
    """A grid's equations under each model of noise. A covariance is dense, so it gets a hundredth of the size."""
    if name == "wishart":
        size = max(size // 100, 10)
        return ss.WishartSystem(np.diag(np.geomspace(1, 100, size)), 4 * size)
    side = round(size**0.5)
    if name == "markov":
        return gallery.torus(side, drift=True).system(12)
    grid = ss.LaplacianSystem(gallery.elliptic_square(side).edges, noise=ss.TwoPointNoise(0.5), diagonal=1)
    if name == "laplacian":
        return grid
    if name == "entry":
        return ss.EntrySystem(grid.matrix, 0.15)
    if name == "discrete":
        noise = [grid.redraw(seed).matrix - grid.matrix for seed in range(4)]
        return ss.DiscreteSystem(grid.matrix, [sign * each for each in noise for sign in (1, -1)])
    return ss.ParametricSystem(grid.matrix, sp.csr_array, _with_other_entries, unbiased=True)


def _with_other_entries(matrix, rng):
    matrix.data *= rng.uniform(0.85, 1.15, matrix.nnz)
    return matrix


def plugin_seconds(matrix, b, definite, budget):
    """The fastest of LAPACK, SuperLU, CHOLMOD and PyAMG that applies and reaches the tolerance."""

    def multigrid():
        return pyamg.ruge_stuben_solver(matrix).solve(b, tol=RTOL, accel="cg" if definite else "bicgstab")

    def cholmod():
        from sksparse import cholmod

        if hasattr(cholmod, "cho_factor"):
            return cholmod.cho_factor(matrix.tocsc()).solve(b)
        return cholmod.cholesky(matrix.tocsc())(b)

    def timed(peer):
        try:
            error = np.linalg.norm(matrix @ peer() - b)
        except ImportError:
            return np.inf
        return seconds(peer, budget) if error <= 3 * RTOL * np.linalg.norm(b) else np.inf

    if not sp.issparse(matrix):
        return timed(lambda: np.linalg.solve(matrix, b))
    return min(map(timed, [multigrid, cholmod if definite else lambda: splu(matrix.tocsc()).solve(b)]))


def equation_68(counts, rewards, gamma, samples=100):
    """The paper's shift as a SciPy loop, with one factorization and the authors' number of samples."""
    rng, size = np.random.default_rng(0), len(rewards)
    solve = splu(assemble(counts, np.zeros(size), gamma).tocsc()).solve
    visits, degrees = counts.sum(axis=1), np.diff(counts.indptr)
    stored = np.arange(degrees.max(), 0, -1) <= degrees[:, None]
    laws = np.zeros(stored.shape)
    laws[stored] = counts.data / np.repeat(visits, degrees)
    sums = np.zeros(3)
    for _ in range(samples):
        change = laws - rng.multinomial(visits.astype(int), laws) / visits[:, None]
        Z = sp.csr_array((gamma * change[stored], counts.indices, counts.indptr), shape=counts.shape)
        q = rng.standard_normal(size)
        Yq = Z @ solve(q)
        sums += q @ q, Yq @ Yq, q @ (Z @ solve(Yq))
    return sums @ [1, 0, 2] / (sums @ [1, 1, 4]) * solve(rewards)


class Systems:
    params = (
        [256, 90_000] if LONG else [2500],
        ["markov", "laplacian", *["entry", "discrete", "parametric", "wishart"] * LONG],
    )
    param_names = ("unknowns", "system")

    def setup(self, size, name):
        self.system = true_system(name, size).redraw(0)
        self.columns = np.random.default_rng(1).standard_normal((self.system.size, 16))
        self.b, self.inverse = self.columns[:, 0], ss.ShiftedInverse(self.system, rng=0, **PAPER)
        self.time_solve()

    def time_solve(self, *_):
        ss.solve(self.system, self.b, rng=0, **PAPER)

    def peakmem_solve(self, *_):
        self.time_solve()

    def time_shift_factor(self, *_):
        ss.shift_factor(self.system, rng=0, **PAPER)

    def time_shifted_inverse_on_16_columns(self, *_):
        self.inverse.matmat(self.columns)

    def time_redraw(self, *_):
        self.system.redraw(0)

    def track_time_over_plugin_peer(self, size, _):
        peer = plugin_seconds(self.system.matrix, self.b, self.system.definite, _budget(size))
        return seconds(self.time_solve, _budget(size)) / peer

    track_time_over_plugin_peer.unit = "ratio"


class Shifts:
    params = ([256, 90_000] if LONG else [2500], ["entry", *["markov", "laplacian"] * LONG], ["scalar", "matrix"])
    param_names = ("unknowns", "system", "shift")

    def setup(self, size, name, shift):
        self.truth = true_system(name, size)
        self.system, self.b = self.truth.redraw(0), np.random.default_rng(1).standard_normal(self.truth.size)
        self.time_solve(size, name, shift)

    def time_solve(self, _size, _name, shift):
        ss.solve(self.system, self.b, shift=shift, norm="residual", rng=0)

    def track_error_over_plugin(self, _size, _name, shift):
        return ss.error_study(self.truth, self.b, ["none", shift], norm="residual", trials=8, rng=0).ratio[1]

    track_error_over_plugin.unit = "ratio"


class Estimators:
    params = ([256, 90_000] if LONG else [2500], ["analytic", "taylor", "bootstrap", "soft", "accelerated"])
    param_names = ("unknowns", "estimator")

    def setup(self, size, estimator):
        self.system = true_system("laplacian", size).redraw(0)
        self.time_shift_factor(size, estimator)

    def time_shift_factor(self, _, estimator):
        ss.shift_factor(self.system, norm="energy", estimator=estimator, rng=0)


class EnergyShift:
    """The five-point Laplacian with each edge off by a half."""

    params = ([32, 1000 if LONG else 300],)
    param_names = ("side",)
    number, repeat, warmup_time, timeout = 1, (1, 3, 20.0), 0, 300

    def setup(self, side):
        self.system, self.b = gallery.elliptic_square(side).redraw(0), np.random.default_rng(1).standard_normal(side**2)
        self.time_solve()

    def time_solve(self, *_):
        ss.solve(self.system, self.b, shift="scalar", norm="energy", rng=0)

    def peakmem_solve(self, _):
        self.time_solve()

    def track_time_over_plugin_peer(self, side):
        budget = max(_budget(side**2), 0.3)
        return seconds(self.time_solve, budget) / plugin_seconds(self.system.matrix, self.b, True, budget)

    track_time_over_plugin_peer.unit = "ratio"


class PaperShift:
    """Whole calls from counts to values."""

    params = ([16, 8**3, *[16**2, 256**2, 24**3] * LONG],)
    param_names = ("states",)
    timeout = 300

    def setup(self, size):
        name, side, self.visits = {
            16: ("ring", 16, 16),
            16**2: ("2d-drift", 16, 12),
            8**3: ("3d-drift", 8, 8),
            256**2: ("2d-drift", 256, 12),
            24**3: ("3d-drift", 24, 8),
        }[size]
        self.chain = gallery.paper_chain(name, side)
        self.counts = self.chain.sample(self.visits, rng=0).counts
        self.time_estimate_values()

    def time_estimate_values(self, *_):
        ss.estimate_values(self.counts, self.chain.rewards, gamma=self.chain.gamma, rng=0, **PAPER)

    def track_speedup_over_scipy_loop(self, size):
        budget = 1.0 if size > 16 else 0.2
        loop = seconds(lambda: equation_68(self.counts, self.chain.rewards, self.chain.gamma), budget)
        return loop / seconds(self.time_estimate_values, budget)

    def track_error_over_100_samples(self, size):
        """What stopping by itself costs in accuracy."""
        methods, trials = {"100": PAPER | {"samples": 100}, "automatic": PAPER}, max(4, 4000 // size)
        truth = self.chain.system(self.visits)
        return ss.error_study(truth, self.chain.rewards, methods, norm="residual", trials=trials, rng=0).ratio[1]

    track_speedup_over_scipy_loop.unit = track_error_over_100_samples.unit = "ratio"


class RepeatedCalls:
    """Memory must not grow from call to call."""

    params = (
        [20, 10_000] if LONG else [200],
        ["scalar", "adaptive", *["none", "matrix"] * LONG],
        ["auto", *["lu"] * LONG],
    )
    param_names = ("calls", "shift", "solver")
    timeout = 600

    def track_memory_growth(self, calls, shift, solver):
        import psutil

        chain = gallery.torus(12, drift=True, gamma=0.9)
        counts, resident = chain.sample(8, rng=0), []
        for repeats in (calls // 10, calls):  # the first fills the allocator's pools
            for seed in range(repeats):
                ss.estimate_values(counts, chain.rewards, gamma=chain.gamma, shift=shift, solver=solver, rng=seed)
            resident.append(psutil.Process().memory_info().rss)
        return resident[1] - resident[0]

    track_memory_growth.unit = "bytes"
