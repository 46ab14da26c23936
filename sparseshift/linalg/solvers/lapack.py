"""LU for dense and tiny matrices."""

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from sparseshift.errors import SingularMatrixError
from sparseshift.linalg.operators import Operator
from sparseshift.linalg.solvers.method import SINGULAR, Correction, Method


class DenseLU(Method):
    columns_at_once, conclusive = 1024, True

    def __init__(self, operator: Operator) -> None:
        # LAPACK reads a C-ordered array as its transpose, which spares a reordering.
        self._factors, self._pivots, zero_pivot = dgetrf(operator.toarray().T)
        if zero_pivot:
            raise SingularMatrixError(f"{SINGULAR} (row {zero_pivot - 1} depends on the rows before it)")

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        # SciPy renumbers the pivots in place for the call, so threads cannot share them.
        return Correction(dgetrs(self._factors, self._pivots.copy(), b, trans=not transpose)[0])
