"""Chooses the estimator of β, and applies the shift."""

import numpy as np

from sparseshift.errors import option
from sparseshift.shifts.problem import Fit, Problem
from sparseshift.shifts.scalar.factor import Factor
from sparseshift.shifts.scalar.objective import Objective
from sparseshift.shifts.scalar.resampled import SingularDrawError
from sparseshift.shifts.scalar.sampling import estimate_factor


class ScalarShift(Fit):
    """Â⁻¹ - βBÂ⁻¹C. `estimate` holds β as found, and `beta` as applied: clipped at 0."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._objective, asked = Objective(problem), problem.options.estimator
        with np.errstate(over="ignore", invalid="ignore"):  # reported as an error once the terms are added up
            self.estimate = found = self._automatically() if asked == "auto" else self._by(asked)
        self.samples, self.beta = found.samples, np.maximum(found.beta, 0)
        if not found.defined.all():
            self.notes.append(f'{self._too_noisy()}, so β is 0; "bootstrap" has no such limit')
        elif (lowest := found.beta.min()) < 0:
            self.notes.append(f"the estimate of β, {lowest:.3g}, is negative; a solution uses 0 instead")
        if found.defined.all() and found.shortfall > 1 and problem.options.samples is None:
            self.notes.append(f"β had not settled after {found.samples} samples; raise {option('samples')} to go on")

    def _too_noisy(self) -> str:
        return f"the noise is too large for {option('estimator', self.estimator)}"

    def _by(self, estimator: str) -> Factor:
        self.estimator = estimator
        return estimate_factor(self._objective, estimator)

    def _automatically(self) -> Factor:
        objective, system, norm = self._objective, self.problem.system, self.problem.options.norm
        own = (None, None) if objective.own is None else (objective.own.image, objective.own.x)
        if objective.is_plain and (beta := system.exact_factor(norm, *own)) is not None:
            self.estimator = "closed-form"
            return Factor(beta, np.zeros_like(beta), 0, np.ones(len(beta), bool))
        if system.atoms is not None:
            return self._by("bootstrap")
        if norm == "energy" and (system.definite or system.moments is None):
            # Both converge for any law of the noise. The first is exact and cheaper, but needs every draw's inverse.
            try:
                return self._by("bootstrap")
            except SingularDrawError:
                self.notes.append(
                    f"a bootstrap draw was singular, so β is that of {option('estimator', 'accelerated')}"
                )
                return self._by("accelerated")
        series = self._by("taylor" if system.moments is None else "analytic")
        # Past its reach the series has no minimum, or one that turns the solution around.
        if series.defined.all() and not (objective.is_plain and series.beta.max() > 1):
            return series
        self.notes.append(f'{self._too_noisy()}, so β is that of "bootstrap"')
        return self._by("bootstrap")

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
        if b is None or plugin is None:
            raise TypeError("this shift was fitted without a right-hand side; apply it to one")
        return (1 - self.beta) * plugin if self._objective.is_plain else self.apply(b)

    def factor(self, solution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.beta, self.estimate.stderr
