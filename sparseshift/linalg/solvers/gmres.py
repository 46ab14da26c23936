"""Restarted GMRES from SciPy, for matrix-free operators and for AMG."""

from collections.abc import Callable

import numpy as np

from sparseshift.linalg.operators import Operator, as_block
from sparseshift.linalg.solvers.cg import Map
from sparseshift.linalg.solvers.method import Correction, Method
from sparseshift.runtime.progress import stage

_BASIS_ENTRIES = 50_000_000


class Gmres(Method):
    columns_at_once = 1

    def __init__(self, operator: Operator, preconditioner: Callable[[bool], Map] | None = None) -> None:
        """``preconditioner(transpose)`` approximates the inverse, or its transpose."""
        self._operator, self._preconditioner = operator, preconditioner
        self._restart = int(np.clip(_BASIS_ENTRIES // operator.size, 15, 50 if preconditioner else 200))

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        from scipy.sparse.linalg import LinearOperator, gmres

        operator = self._operator.T if transpose else self._operator
        precondition = self._preconditioner(transpose) if self._preconditioner else as_block
        products = 0
        with stage("GMRES") as advance:
            # Preconditioning on the right leaves the true residual as the one that GMRES minimises.
            def product(y: np.ndarray) -> np.ndarray:
                nonlocal products
                products += 1
                advance(1)
                return operator @ precondition(as_block(y))

            action = LinearOperator((len(b), len(b)), product, dtype=np.float64)
            cycles = 2 if self._preconditioner else 10
            y, _ = gmres(action, b[:, 0], rtol=max(0.5 * rtol[0], 1e-12), restart=self._restart, maxiter=cycles)
        return Correction(precondition(as_block(y)), products)
