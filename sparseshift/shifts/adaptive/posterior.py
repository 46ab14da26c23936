"""The adaptive shift of a system that offers smoother equations, in the residual norm."""

import numpy as np

from sparseshift.shifts.adaptive.probes import random_solutions
from sparseshift.shifts.matrix import Damping
from sparseshift.shifts.problem import Fit, Problem


class PosteriorShift(Fit):
    """The matrix shift of the pooled equations, which minimises the residual to expect given the data."""

    estimator = "analytic"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        b, plugin = (problem.b, problem.plugin) if problem.prior == "rhs" else (None, random_solutions(problem)[1])
        assert plugin is not None
        # Unknowns are exact only if they are so for every column.
        offer = problem.system.offer(None if b is None else np.abs(b).max(axis=1), plugin)
        operator, gram = offer.posterior()
        self.notes, self.details, self._exact = offer.notes, offer.details, offer.exact[:, None]
        self._offset = 0.0 if offer.offset is None else offer.offset[:, None]
        self._damping = Damping(problem.inverse.nearby(operator), gram, problem.options.rtol)

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        exact = self._exact
        if not exact.any():
            return self._damping.apply(b, transpose)
        if transpose:
            return self._damping.apply(b * ~exact, True) + self.problem.solve(b * exact, True)[0]
        return np.where(exact, self.problem.solve(b)[0], self._damping.apply(b))

    def solution(self) -> np.ndarray:
        assert self.problem.b is not None
        return self.apply(self.problem.b + self._offset)
