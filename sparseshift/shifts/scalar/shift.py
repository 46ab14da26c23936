"""Chooses the estimator of β, and applies the shift."""

import numpy as np

from sparseshift.shifts.problem import Fit, Problem
from sparseshift.shifts.scalar.objective import Objective
from sparseshift.shifts.scalar.sampling import Factor, estimate_factor


class ScalarShift(Fit):
    """Â⁻¹ - βBÂ⁻¹C. `estimate` holds β as found, and `beta` as applied: clipped at 0."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._objective = objective = Objective(problem)
        self.estimator, self.estimate = self._estimate(objective)
        self.samples = self.estimate.samples
        self.beta = np.maximum(self.estimate.beta, 0)
        if not self.estimate.defined.all():
            self.notes.append(
                f'the noise is too large for estimator="{self.estimator}", so β is 0; "bootstrap" has no such limit'
            )
        elif (self.estimate.beta < 0).any():
            self.notes.append(f"the estimate of β, {self.estimate.beta.min():.3g}, was clipped at 0")

    def _estimate(self, objective: Objective) -> tuple[str, Factor]:
        system, options = self.problem.system, self.problem.options
        estimator = options.estimator
        if estimator == "auto":
            own = (None, None) if objective.own is None else (objective.own.image, objective.own.x)
            if objective.is_plain and (beta := system.exact_factor(options.norm, *own)) is not None:
                return "closed-form", Factor(beta, np.zeros_like(beta), 0, np.ones(len(beta), bool))
            # The energy bootstrap is the one method of its kind that converges for any law of the noise.
            if system.atoms is not None or options.norm == "energy":
                estimator = "bootstrap"
            else:
                estimator = "taylor" if system.moments is None else "analytic"
        with np.errstate(over="ignore", invalid="ignore"):  # reported as an error once the terms are added up
            return estimator, estimate_factor(objective, estimator)

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        objective = self._objective

        def solve(block: np.ndarray) -> np.ndarray:
            return self.problem.solve(block, transpose)[0]

        if self.problem.options.weight is not None:
            first, last = (objective.left, objective.right) if transpose else (objective.right, objective.left)
            return solve(b) - self.beta * last(solve(first(b)))
        if transpose:
            x = solve(b)
            return x - self.beta * objective.right(x)
        return solve(b - self.beta * objective.right(b))

    def solution(self) -> np.ndarray:
        b, plugin = self.problem.b, self.problem.plugin
        assert b is not None
        assert plugin is not None
        return (1 - self.beta) * plugin if self._objective.is_plain else self.apply(b)

    def factor(self, solution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.beta, self.estimate.stderr
