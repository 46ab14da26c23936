"""Error bars: to first order the values have covariance G diag(noise) Gᵀ (Mannor, Simester, Sun and Tsitsiklis)."""

import numpy as np

from sparseshift.operators import as_block
from sparseshift.shifts.problem import Problem


class Uncertainty:
    def __init__(self, problem: Problem, values: np.ndarray) -> None:
        self._problem, x = problem, as_block(values) / problem.units
        self._noise = np.column_stack([problem.system.smoother.doubt(column) for column in x.T])

    def of_states(self) -> np.ndarray:
        problem, size = self._problem, len(self._noise)
        probes = np.eye(size) if size <= 1000 else problem.generator(2).choice([-0.125, 0.125], (size, 64))
        responses = (problem.inverse.solve(np.sqrt(noise)[:, None] * probes, rtol=1e-3) for noise in self._noise.T)
        return problem.units * np.column_stack([np.linalg.norm(each, axis=1) for each in responses])

    def of_mean(self, weights: np.ndarray) -> np.ndarray:
        occupancy = self._problem.inverse.solve(as_block(weights), rtol=1e-5, transpose=True)[:, 0]
        return self._problem.units * np.sqrt(occupancy**2 @ self._noise)
