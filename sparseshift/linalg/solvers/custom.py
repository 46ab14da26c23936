"""A solver of the user's own."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from sparseshift.linalg.operators import Operator
from sparseshift.linalg.solvers.method import Correction, Method


class PreparedSolver(Protocol):
    def solve(self, b: np.ndarray, *, transpose: bool, rtol: float) -> np.ndarray:
        """Solve with the matrix or its transpose for `b` of shape (n, k), to about this relative residual."""


@runtime_checkable
class Solver(Protocol):
    """What ``solver=`` takes besides a name. Its answers are checked, and refined if they fall short."""

    def set_up(self, matrix: Any) -> PreparedSolver:
        """Factor or precondition a CSR array, a dense array or a ``LinearOperator``."""


class Custom(Method):
    columns_at_once = 64

    def __init__(self, solver: Solver, operator: Operator) -> None:
        self._prepared = solver.set_up(operator.explicit())
        self.precondition = lambda b: self.solve(b, transpose=False, rtol=np.full(1, 1e-10)).x

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        x = np.array(self._prepared.solve(b.copy(), transpose=transpose, rtol=float(rtol.min())), dtype=np.float64)
        if x.shape != b.shape:
            raise ValueError(f"solver.solve must return the shape of its right-hand side, {b.shape}; got {x.shape}")
        return Correction(x)
