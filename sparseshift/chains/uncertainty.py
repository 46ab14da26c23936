"""Error bars: to first order the values have covariance G diag(noise) Gᵀ (Mannor, Simester, Sun and Tsitsiklis, 2007).

Three things are added. G is that of the chain with its false traps opened. A row's variance allows for outcomes that
it has not shown yet. Steps with no sample are all filled in by one guess, so their errors add up instead of averaging.
"""

from functools import cached_property

import numpy as np

from sparseshift.linalg.operators import as_block
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.executors import Crew
from sparseshift.runtime.progress import stage
from sparseshift.shifts.adaptive.rivalry import Rivalry
from sparseshift.shifts.problem import Problem
from sparseshift.shifts.signs import random_signs
from sparseshift.systems.markov.smoothing import SmoothedChains, doubts

# Beyond this size, probes give each state's standard error to within about 9%.
EXACT_SIZE, _PROBES = 1000, 64
_PROBES_PER_TASK, _MOST_ENTRIES = 8, 30_000_000
_RTOL = 1e-3


class Uncertainty:
    """The errors of one column of `values`, in the problem's units."""

    def __init__(self, problem: Problem, column: int, values: np.ndarray) -> None:
        assert problem.b is not None
        assert problem.plugin is not None
        problem.system.require_noise()
        b, plugin = (as_block(block[:, column]) for block in (problem.b, problem.plugin))
        chains = problem.system.offer(b[:, 0], plugin)
        assert isinstance(chains, SmoothedChains)
        rivalry = Rivalry(problem, chains, b, plugin)
        self._problem, self._inverse = problem, rivalry.anchor
        # Another shift leaves the traps closed, or adds a bias of its own, which is known and counts in full.
        centre = values if problem.options.shift == "adaptive" else rivalry.start[:, 0]
        self._bias = values - centre
        self._noise, self._guessed = doubts(chains, np.ascontiguousarray(centre))

    def of_states(self) -> np.ndarray:
        """(n,) The standard error of each value."""
        size, deviations = len(self._noise), np.sqrt(self._noise)[:, None]
        if size <= EXACT_SIZE:
            variances = _squared_rows(self._inverse.solve(np.diagflat(deviations), rtol=1e-7))
        else:
            width = _PROBES_PER_TASK if size * _PROBES_PER_TASK <= _MOST_ENTRIES else 2
            tasks = [(self._problem.generator(2, task), width) for task in range(_PROBES // width)]
            variances, state = np.zeros(size), (self._inverse, deviations)
            with Crew(state, self._problem.executor) as crew, stage("error bars", len(tasks)) as advance:
                # Without an executor each solve takes every thread, and one block is in memory at a time.
                for part in crew.map(_probe, tasks) if self._problem.executor else (_probe(state, t) for t in tasks):
                    variances += part / _PROBES
                    advance(1)
        # A state's own equation counts at least once.
        return np.sqrt(np.maximum(variances, self._noise) + self._drift**2 + self._bias**2)

    def of_mean(self, weights: np.ndarray) -> float:
        """The standard error of ``weights @ values``."""
        occupancy = self._inverse.solve(as_block(weights), rtol=1e-6, transpose=True)[:, 0]
        variance = occupancy**2 @ self._noise + (occupancy @ self._guessed) ** 2 + (weights @ self._bias) ** 2
        return float(np.sqrt(variance))

    @cached_property
    def _drift(self) -> np.ndarray:
        return self._inverse.solve(as_block(self._guessed), rtol=_RTOL)[:, 0]


def _probe(state: tuple[Inverse, np.ndarray], task: tuple[np.random.Generator, int]) -> np.ndarray:
    (inverse, deviations), (rng, width) = state, task
    signs = random_signs(len(deviations), width, rng)
    return _squared_rows(inverse.solve(deviations * signs, rtol=_RTOL))


def _squared_rows(block: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", block, block)
