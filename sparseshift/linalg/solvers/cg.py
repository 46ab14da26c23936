"""Conjugate gradients."""

from collections.abc import Callable

import numpy as np

from sparseshift.errors import NotPositiveDefiniteError
from sparseshift.linalg.operators import Operator, as_block, column_dots
from sparseshift.linalg.solvers.method import INDEFINITE, Correction, Method
from sparseshift.runtime.progress import stage

Map = Callable[[np.ndarray], np.ndarray]


def conjugate_gradients(
    apply: Map, b: np.ndarray, *, rtol: np.ndarray | float, most: int, precondition: Map | None = None
) -> Correction:
    """Solve for each column of the block `b`, in at most `most` iterations."""
    x, residual, direction = np.zeros_like(b), b.copy(), np.zeros_like(b)
    goal, overlap = rtol**2 * column_dots(b, b), np.ones(b.shape[1])
    with stage("conjugate gradients") as advance:
        for iteration in range(most):
            active = column_dots(residual, residual) > goal
            if not active.any():
                return Correction(x, iteration)
            smoothed = residual if precondition is None else precondition(residual)
            previous, overlap = overlap, np.where(active, column_dots(residual, smoothed), 1.0)
            direction *= active * overlap / previous
            direction += smoothed
            image = apply(direction)
            curvature = np.where(active, column_dots(direction, image), np.inf)
            if not (curvature > 0).all():
                raise NotPositiveDefiniteError(INDEFINITE)
            x += overlap / curvature * direction
            residual -= overlap / curvature * image
            advance(1)
    return Correction(x, most, stalled=True)


class PreconditionedCG(Method):
    def __init__(self, operator: Operator, precondition: Map | None, most: int = 500) -> None:
        self._operator, self._most, self.precondition = operator, most, precondition

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        return conjugate_gradients(
            self._operator.__matmul__, as_block(b), rtol=0.5 * rtol, most=self._most, precondition=self.precondition
        )
