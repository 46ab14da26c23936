"""The matrix shift: x = (ÂᵀÂ + L)⁻¹Âᵀb, with L = E[ZᵀZ], minimises the expected residual over the noise.

With G = Â⁻¹ it is x = Gy for (I + GᵀLG)y = b, which conjugate gradients solves on the one set-up of Â.
"""

from collections.abc import Callable

import numpy as np

from sparseshift.errors import ConvergenceError, option
from sparseshift.linalg.operators import as_block, column_norms, column_units
from sparseshift.linalg.solvers import Inverse, conjugate_gradients
from sparseshift.shifts.problem import Fit, Problem
from sparseshift.systems import NoiseMoments, NoisySystem

_MOST_ITERATIONS = 2000
_MOST_ROUNDS = 6
_LOOSEST = 1e-3
_SMALL = 1e-2  # of a solution's largest entry
_SAFE_SCALES = (1e-140, 1e140)  # the noise's variances are squares of the entries


def require_moments(system: NoisySystem, purpose: str) -> NoiseMoments:
    moments = system.moments
    if moments is None:
        raise ValueError(
            f"{purpose} needs zero-mean noise with moments in closed form, which this {type(system).__name__} lacks; "
            f'use {option("shift", "scalar")} with {option("estimator", "taylor")} or "bootstrap"'
        )
    return moments


class MatrixShift(Fit):
    estimator = "analytic"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        system = problem.system
        scale = np.abs(system.operator @ np.cos(np.arange(system.size, dtype=float))[:, None]).max()
        if not _SAFE_SCALES[0] < scale < _SAFE_SCALES[1]:
            raise ValueError(f"the matrix has entries near {scale:.0e}, too far from 1 to square; rescale it")
        self._moments = require_moments(system, option("shift", "matrix"))
        self._damping = Damping(problem.inverse, self._moments.gram, problem.options.rtol)

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        return self._damping.apply(b, transpose)

    def solution(self) -> np.ndarray:
        b, _ = self.problem.solved
        if self.problem.system.rhs is not None:  # noise in b adds E[Zᵀδ] to the normal equations
            b = b - self.problem.solve(self._moments.gram(np.zeros_like(b), with_rhs=True), transpose=True)[0]
        return sparing_small_entries(self.problem, self.apply(b))


def sparing_small_entries(problem: Problem, x: np.ndarray) -> np.ndarray:
    """The damped solution `x`, with its tiny entries put back on their own equations if the system keeps digits.

    A residual hardly feels those entries, so minimising it would bury them under what it moves from the large ones.
    """
    b, plugin = problem.b, problem.plugin
    if not problem.system.keeps_digits or b is None or plugin is None:
        return x
    small = abs(plugin) < _SMALL * abs(plugin).max(axis=0)
    small &= ((b >= 0).all(axis=0) | (b <= 0).all(axis=0)) & (small & (plugin != 0)).any(axis=0)
    if not small.any():
        return x
    sides = np.where(small, b, problem.inverse.operator @ as_block(x))
    gained, lost = (problem.solve(np.maximum(sign * sides, 0))[0] for sign in (1, -1))
    return np.where(small.any(axis=0), gained - lost, x)


class Damping:
    """(ÂᵀÂ + L)⁻¹Âᵀ, given Â's `inverse` and the product with L. It gives up after `most` iterations in one round."""

    def __init__(
        self, inverse: Inverse, gram: Callable[[np.ndarray], np.ndarray], rtol: float, most: int = _MOST_ITERATIONS
    ) -> None:
        self._inverse, self._gram, self._rtol, self._most = inverse, gram, rtol, most

    def apply(self, b: np.ndarray, transpose: bool = False) -> np.ndarray:
        return self._damped(self._solve(b, True))[1] if transpose else self._damped(b)[0]

    def _solve(self, b: np.ndarray, transpose: bool = False, rtol: float = 0.0) -> np.ndarray:
        return self._inverse.solve(b, rtol=max(rtol, self._rtol), transpose=transpose)

    def _damped(self, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """x and y. The inner solves are inexact, so the residual is found anew, from products, and refined."""
        units = column_units(b)
        b, rtol = b / units, self._rtol
        sizes = column_norms(b)
        sizes[sizes == 0] = 1

        def normal(direction: np.ndarray) -> np.ndarray:
            # Late directions are short, and their errors count for as little.
            length = (column_norms(direction) / sizes).max()
            loose = 0.1 * rtol / max(length, 0.1 * rtol / _LOOSEST)
            return direction + self._solve(as_block(self._gram(self._solve(direction, rtol=loose))), True, loose)

        x, y, residual = np.zeros_like(b), np.zeros_like(b), b
        for _ in range(_MOST_ROUNDS):
            wanted = rtol / np.maximum(column_norms(residual) / sizes, rtol)
            step, _, stalled = conjugate_gradients(normal, residual, rtol=wanted / 2, most=self._most)
            x, y = x + self._solve(step), y + step
            residual = self._solve(self._inverse.operator.T @ (b - y) - self._gram(x), True, _LOOSEST)
            # The residual bounds the error of y. It can overstate it vastly, and the next step then shows as much.
            if (reached := np.max(np.minimum(column_norms(residual), column_norms(step)) / sizes)) <= 3 * rtol:
                return x * units, y * units
            if stalled:
                break
        raise ConvergenceError(
            f"the matrix shift stalled at a relative error of {reached:.1e}, above rtol={rtol:g}; "
            f"pass a larger rtol, {option('solver', 'lu')}, or {option('shift', 'scalar')}"
        )
