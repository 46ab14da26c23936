"""Solving Markov decision processes, beside QuantEcon and mdpsolver. A ratio's two sides are timed in one run."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np
import scipy.sparse as sp

import sparseshift as ss

from .peers import seconds
from .workloads import LONG

PEER_TOLERANCE = 1e-6  # in the values; our default rtol gives that at γ = 0.99


def _rows(chances, columns, size):
    pointers = np.arange(0, chances.size + 1, chances.shape[-1], dtype=np.int32)
    matrix = sp.csr_array((chances.ravel(), columns.ravel().astype(np.int32), pointers), (len(pointers) - 1, size))
    matrix.sum_duplicates()
    return matrix


def random_process(size, actions=8, branches=5):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.ones(branches), size * actions)
    return _rows(chances, rng.integers(size, size=chances.shape), size), rng.random((size, actions)), 0.99


def maze(size):
    """A fifth of the cells are walls, a fifth of the moves slip, and one cell in 10,000 pays."""
    rng, side = np.random.default_rng(0), round(size**0.5)
    cells, wall = np.arange(side**2), rng.random(side**2) < 0.2
    x, y = np.divmod(cells, side)
    aims = [(x + i).clip(0, side - 1) * side + (y + j).clip(0, side - 1) for i, j in ((0, 1), (1, 0), (0, -1), (-1, 0))]
    moves = np.transpose([np.where(wall[aim], cells, aim) for aim in aims]).repeat(4, axis=0)
    rewards = np.zeros((side**2, 4))
    rewards[rng.choice(cells[~wall], max(size // 10_000, 1), replace=False)] = 1
    return _rows(np.tile(0.8 * np.eye(4) + 0.05, (side**2, 1)), moves, side**2), rewards, 0.999


PROBLEMS = {"random": (random_process, 100_000), "maze": (maze, 160_000)}


def sampled(chances, samples=20):
    """Counts with about so many samples of each row."""
    counts = chances.copy()
    counts.data = np.random.default_rng(1).poisson(samples * counts.data).astype(float)
    counts.eliminate_zeros()
    return counts


def quantecon(chances, rewards, gamma):
    """Calls that give the values. Building the peer's model is not timed."""
    from quantecon.markov import DiscreteDP

    state, action = np.divmod(np.arange(rewards.size), rewards.shape[1])
    model = DiscreteDP(rewards.ravel(), sp.csr_matrix(chances), gamma, state, action)
    # Its other methods, value iteration and policy iteration by LU, take minutes at full size.
    return [lambda: model.solve("mpi", epsilon=PEER_TOLERANCE, max_iter=10**6).v]


def mdpsolver(chances, rewards, gamma):
    from mdpsolver import model

    def nested(entries):
        rows, actions = [row.tolist() for row in np.split(entries, chances.indptr[1:-1])], rewards.shape[1]
        return [rows[first : first + actions] for first in range(0, len(rows), actions)]

    table = {
        "rewards": rewards.tolist(),
        "tranMatProbs": nested(chances.data),
        "tranMatColumns": nested(chances.indices),
    }

    def once(update):
        peer = model()  # one that has solved would start from its answer
        peer.mdp(discount=gamma, **table)

        def call():
            peer.solve(tolerance=PEER_TOLERANCE, update=update, parallel=update == "standard")
            return peer.getValueVector()

        return call

    return map(once, ("standard", "gs"))


class Exact:
    params = (["small", "full"], list(PROBLEMS))
    param_names = ("size", "problem")
    number, repeat, warmup_time, timeout = 1, 3, 0, 900

    def setup(self, size, name):
        build, states = PROBLEMS[name]
        self.problem = chances, rewards, gamma = build(states if size == "full" else 900)
        self.solve = partial(ss.improve_policy, chances, rewards, gamma=gamma, shift="none")
        self.values, self.budget = self.solve().values, 1.0 if size == "full" else 0.01

    def time_improve_policy(self, *_):
        self.solve()

    def track_time_over_quantecon(self, *_):
        quantecon(*random_process(50))[0]()  # it compiles on first use
        return self._over(quantecon, self.budget)

    def track_default_over_exact(self, *_):
        chances, rewards, gamma = self.problem
        call = partial(ss.improve_policy, sampled(chances), rewards, gamma=gamma)
        call()
        return seconds(call, self.budget) / seconds(partial(call, shift="none"), self.budget)

    track_time_over_quantecon.unit = track_default_over_exact.unit = "ratio"

    def _over(self, peer, budget):
        times = []
        for call in peer(*self.problem):
            found = []
            times.append(seconds(lambda call=call, found=found: found.append(call()), budget))
            np.testing.assert_allclose(found[0], self.values, atol=1e-4)
        return seconds(self.solve, self.budget) / min(times)


class BesideMdpsolver:
    """It takes its model as Python lists, and minutes for the maze."""

    params = (["small", *["full"] * LONG], [name for name in PROBLEMS if LONG or name != "maze"])
    param_names, timeout = Exact.param_names, 900

    def setup(self, size, name):
        if not find_spec("mdpsolver"):
            raise NotImplementedError("mdpsolver is not installed")
        self.exact = Exact()
        self.exact.setup(size, name)

    def track_time_over_mdpsolver(self, *_):
        return self.exact._over(mdpsolver, 1e-9)

    track_time_over_mdpsolver.unit = "ratio"


def _sampled_process(size):
    chances, rewards, gamma = random_process(size, actions=10)
    return sampled(chances), rewards, gamma


class Memory:
    """Ten actions. The counts are made in another process, so that the peak is that of the call and its input."""

    params = ([1000, 1_000_000], ["adaptive", *["none"] * LONG])
    param_names, timeout = ("states", "shift"), 300

    def setup(self, size, _):
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            self.counts, self.rewards, self.gamma = pool.submit(_sampled_process, size).result()

    def peakmem_improve_policy(self, _, shift):
        return ss.improve_policy(self.counts, self.rewards, gamma=self.gamma, shift=shift).policy
