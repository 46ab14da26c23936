"""The matrix shift: x = (ÂᵀÂ + L)⁻¹Âᵀb, with L = E[ZᵀZ], minimises the expected residual over the noise.

With G = Â⁻¹ it is x = Gy for (I + GᵀLG)y = b, which conjugate gradients solves on the one set-up of Â.
"""

import numpy as np

from sparseshift.errors import ConvergenceError
from sparseshift.operators import as_block, column_norms
from sparseshift.shifts.problem import Fit, Problem
from sparseshift.solvers import conjugate_gradients
from sparseshift.systems import NoiseMoments, NoisySystem

_MOST_ITERATIONS = 2000
_MOST_ROUNDS = 4


def require_moments(system: NoisySystem, purpose: str) -> NoiseMoments:
    moments = system.moments
    if moments is None:
        raise ValueError(
            f"{purpose} needs zero-mean noise with moments in closed form, which this {type(system).__name__} lacks; "
            'use shift="scalar" with estimator="taylor" or "bootstrap"'
        )
    return moments


class MatrixShift(Fit):
    estimator = "analytic"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._moments = require_moments(problem.system, 'shift="matrix"')

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        return self._damped(self._solve(b, True)) if transpose else self._solve(self._damped(b))

    def solution(self) -> np.ndarray:
        b = self.problem.b
        assert b is not None
        if self.problem.system.rhs is not None:  # noise in b adds E[Zᵀδ] to the normal equations
            b = b - self._solve(self._moments.gram(np.zeros_like(b), with_rhs=True), True)
        return self.apply(b)

    def _solve(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        return self.problem.inverse.solve(b, rtol=self.problem.options.rtol, transpose=transpose)

    def _damped(self, b: np.ndarray) -> np.ndarray:
        """(I + GᵀLG)⁻¹b. The inner solves are inexact, so the residual is computed anew and refined."""

        def normal(y: np.ndarray) -> np.ndarray:
            return y + self._solve(as_block(self._moments.gram(self._solve(y))), True)

        rtol, y, residual = self.problem.options.rtol, np.zeros_like(b), b
        goal = rtol * column_norms(b)
        for _ in range(_MOST_ROUNDS):
            wanted = goal / np.maximum(column_norms(residual), goal + (goal == 0))
            y += conjugate_gradients(normal, residual, rtol=wanted / 2, most=_MOST_ITERATIONS).x
            residual = b - normal(y)
            # Each of the two solves inside a product may itself be off by rtol.
            if (column_norms(residual) <= 10 * goal).all():
                return y
        reached = np.max(column_norms(residual) / np.where(goal > 0, goal / rtol, 1))
        raise ConvergenceError(
            f"the matrix shift stalled at a relative residual of {reached:.1e}, above rtol={rtol:g}; "
            'pass a larger rtol, or solver="lu"'
        )
