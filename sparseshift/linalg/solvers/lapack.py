"""LU for dense and tiny matrices."""

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from sparseshift.errors import SingularMatrixError
from sparseshift.linalg.operators import Operator, as_block
from sparseshift.linalg.solvers.method import SINGULAR, Correction, Method
from sparseshift.runtime.jit import kernel


class DenseLU(Method):
    """It factors the transpose. A matrix with dominant rows then needs no exchange of rows, so zeros stay exact."""

    columns_at_once, conclusive = 1024, True

    def __init__(self, operator: Operator) -> None:
        # LAPACK reads a C-ordered array as its transpose, which spares a reordering.
        self._array = operator.toarray()
        self._factors, self._pivots, zero_pivot = dgetrf(self._array.T)
        if zero_pivot:
            raise SingularMatrixError(f"{SINGULAR} (row {zero_pivot - 1} depends on the rows before it)")

    def solve(self, b: np.ndarray, *, transpose: bool, rtol: np.ndarray) -> Correction:
        return Correction(self._substitute(b, transpose))

    def solve_and_measure(self, b: np.ndarray, transpose: bool) -> tuple[np.ndarray, float, float]:
        """The solution, its largest relative residual, and the largest ratio of a row's residual to its ``a_ii x_i``.

        On a tiny matrix this takes a fraction of the time that refinement spends on its bookkeeping.
        """
        if b.shape[0] != len(self._array):
            raise ValueError(f"expected a block of {len(self._array)} rows, got shape {b.shape}")
        x = self._substitute(b, transpose)
        return np.ascontiguousarray(x), *_measure(as_block(self._array), transpose, b, x.T)

    def _substitute(self, b: np.ndarray, transpose: bool) -> np.ndarray:
        # SciPy renumbers the pivots in place for the call, so threads cannot share them.
        return dgetrs(self._factors, self._pivots.copy(), b, not transpose)[0]


@kernel
def _measure(array: np.ndarray, transpose: bool, b: np.ndarray, solutions: np.ndarray) -> tuple[float, float]:
    size, worst, worst_row = len(array), 0.0, 0.0
    residual = np.empty(size)
    for column in range(len(solutions)):
        x, squares, errors, empty = solutions[column], 0.0, 0.0, True
        for i in range(size):
            residual[i] = b[i, column]
        for i in range(size):
            if transpose:
                for j in range(size):
                    residual[j] -= array[i, j] * x[i]
            else:
                total = 0.0
                for j in range(size):
                    total += array[i, j] * x[j]
                residual[i] -= total
        for i in range(size):
            squares, errors = squares + b[i, column] ** 2, errors + residual[i] ** 2
            empty &= b[i, column] == 0 and x[i] == 0
            if residual[i] != 0:
                worst_row = max(worst_row, abs(residual[i] / (array[i, i] * x[i])))
        if empty:
            continue
        if not (1e-250 < squares < 1e250 and errors < 1e250):  # NaN or out of range: leave it to refinement
            return np.inf, np.inf
        worst = max(worst, errors / squares)
    return worst**0.5, worst_row
