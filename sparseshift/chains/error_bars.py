"""Error bars: to first order the values have covariance G D Gᵀ (Mannor, Simester, Sun and Tsitsiklis, 2007).

G is the anchor's inverse, and D holds the `Doubts` of its equations. How far the shift moved a value is added in full,
since it may all be bias.
"""

from dataclasses import dataclass

import numpy as np

from sparseshift.chains.doubts import Doubts, find_doubts
from sparseshift.chains.fit import Anchored
from sparseshift.linalg.operators import as_block
from sparseshift.linalg.partition import Partition
from sparseshift.linalg.solvers import Inverse
from sparseshift.runtime.caching import cached_property
from sparseshift.runtime.executors import Crew
from sparseshift.runtime.progress import stage
from sparseshift.shifts.problem import Problem

EXACT_SIZE = 1000
# Beyond that size, p probes give each state's standard error to within about 1 / √(2p).
_PROBES = ((300_000, 64), (np.inf, 16))
_PROBES_PER_TASK, _MOST_ENTRIES = 8, 30_000_000
_RTOL = 1e-2


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """The errors of `values`, (n, k), in the units of the `problem`."""

    start: Anchored
    values: np.ndarray
    problem: Problem

    @cached_property
    def doubts(self) -> Doubts:
        return find_doubts(self.start)

    def of_states(self) -> np.ndarray:
        """(n, k) The variance of each value."""
        own = self._by_state(self.doubts.own)
        variances = np.column_stack([self.spread(np.sqrt(column)[:, None]) for column in own.T])
        shared = self.start.question.mix(self.doubts.shared)
        if self.start.question.samples.partition.any(shared):
            shared = self.start.inverse.solve(shared, rtol=_RTOL)
        # A state's own equation counts at least once.
        return np.maximum(variances, own) + shared**2 + np.square(self.values - self.start.values)

    def occupancy(self, weights: np.ndarray) -> np.ndarray:
        """(n,) What an error of 1 in each state's equation moves ``weights @ values`` by."""
        entrywise = self.problem.system.keeps_digits
        return self.start.inverse.solve(
            as_block(weights), rtol=self._tolerance(1e-6), transpose=True, entrywise=entrywise
        )[:, 0]

    def of_mean(self, weights: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
        """(k,) The variance of ``weights @ values``."""
        total, shared = self.start.question.samples.partition.sum, self.start.question.mix(self.doubts.shared)
        moved = total(weights @ (self.values - self.start.values))
        return total(occupancy**2 @ self._by_state(self.doubts.own)) + total(occupancy @ shared) ** 2 + moved**2

    def seen(self, occupancy: np.ndarray) -> np.ndarray:
        """(k,) The part of that variance which the samples themselves show."""
        return self.start.question.samples.partition.sum(occupancy**2 @ self._by_state(self.doubts.seen))

    def spread(self, deviations: np.ndarray) -> np.ndarray:
        """(n,) The variance of each value, from independent errors of the equations with these `deviations`, (n, 1)."""
        problem, inverse, partition = self.problem, self.start.inverse, self.start.question.samples.partition
        if partition.total <= EXACT_SIZE:
            errors = deviations * np.eye(partition.owned, partition.total, partition.first)
            return squared_rows(inverse.solve(errors, rtol=self._tolerance(1e-7)))
        probes = next(count for most, count in _PROBES if partition.total <= most)
        width = _PROBES_PER_TASK if partition.total * _PROBES_PER_TASK <= _MOST_ENTRIES else 2
        tasks = [(int(problem.generator(2, task).integers(2**63)), width) for task in range(probes // width)]
        variances, state = np.zeros(partition.owned), (inverse, partition, deviations)
        with Crew(state, problem.executor) as crew, stage("error bars", len(tasks)) as advance:
            # Without an executor each solve takes every thread, and one block is in memory at a time.
            for part in crew.map(_probe, tasks) if problem.executor else (_probe(state, task) for task in tasks):
                variances += part
                advance(1)
        return variances / (probes - 2)  # as for Student's t, since the estimate is noisy itself

    def _tolerance(self, usual: float) -> float:
        """Rounding may have held the values themselves to a looser one."""
        return min(max(usual, 10 * self.problem.options.rtol), 0.1)

    def _by_state(self, variances: np.ndarray) -> np.ndarray:
        """(n, k) The variance of each state's equation, from those of its rows."""
        question = self.start.question
        if (shares := question.row_shares(self.start.anchor.chain)) is None or question.shares is None:
            return variances
        drawn_on = np.where(question.samples.unsampled, question.shares, shares)
        return question.samples.of_states(np.square(drawn_on)[:, None] * variances)


def _probe(state: tuple[Inverse, Partition, np.ndarray], task: tuple[int, int]) -> np.ndarray:
    (inverse, partition, deviations), (seed, width) = state, task
    errors = partition.signs(width, seed)
    errors *= deviations
    return squared_rows(inverse.solve(errors, rtol=_RTOL))


def squared_rows(block: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", block, block)
